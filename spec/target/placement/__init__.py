"""Decides which device each tensor goes to, and predicts the speed that follows."""
