"""Runs a grid of comparisons, each paired with plain decoding."""
