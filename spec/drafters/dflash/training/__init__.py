"""DFlash's part in `spec train`: its network in torch, its loss and its export."""
