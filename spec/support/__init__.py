"""Helpers that know of no model: errors, atomic files, progress, and reading users' files."""
