"""Converts models: from a Hugging Face folder to GGUF's layout, and from floats to a quantized type."""
