"""EAGLE-3's part in `spec train`: its network in torch, its loss and its export."""
