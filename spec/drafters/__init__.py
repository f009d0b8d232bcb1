"""Drafters guess the target's next tokens."""
