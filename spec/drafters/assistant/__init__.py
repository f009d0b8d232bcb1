"""A narrow decoder that reads its target's keys and values, as Gemma 4's assistant does."""
