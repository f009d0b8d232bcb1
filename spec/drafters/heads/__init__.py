"""What MTP and EAGLE-3 share: one layer that goes on from the target's hidden states."""
