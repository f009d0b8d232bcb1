"""Work that runs the engine over files of prompts."""
