"""The multi-token prediction head that a model ships with."""
