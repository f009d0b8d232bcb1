"""Finds out whether a drafter suits its target, and if not, why."""
