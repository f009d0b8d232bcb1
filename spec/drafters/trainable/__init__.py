"""Parts in torch that the kinds of drafter share for training."""
