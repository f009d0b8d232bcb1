"""Trains a drafter on the target's own replies. The drafter's kind supplies its network and its loss."""
