"""Measures the target's passes, as llama-bench and llama-sweep-bench do."""
