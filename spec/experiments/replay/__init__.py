"""Evaluates controllers on recorded proposals, with no model loaded."""
