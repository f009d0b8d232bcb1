"""Conversations with reasoning and tool calls: from messages to a prompt, and from a reply to its parts."""
