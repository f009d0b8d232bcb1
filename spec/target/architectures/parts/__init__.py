"""What the architectures are built from. Nothing here knows any of them."""
