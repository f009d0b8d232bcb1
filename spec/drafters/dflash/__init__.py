"""DFlash: a block drafter that reads the target's hidden states."""
