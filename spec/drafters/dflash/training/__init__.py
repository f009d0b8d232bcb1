"""Trains a DFlash drafter with torch, on replies and taps that the caller supplies."""
