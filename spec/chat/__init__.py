"""Conversations: prompts from users' files, tool-call formats, and the parsing of replies."""
