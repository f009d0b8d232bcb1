"""A server that stands in for llama-server."""
