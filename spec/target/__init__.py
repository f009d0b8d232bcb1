"""A language model: its files, weights, tokenizer, chat template and sequence state."""
