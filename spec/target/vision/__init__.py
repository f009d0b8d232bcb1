"""Images as input to Qwen3.5."""
