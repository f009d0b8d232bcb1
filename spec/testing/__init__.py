"""Checks of plug-ins. Call them from your own tests."""

from spec.testing.drafters import check_drafter
from spec.testing.rules import check_lossless

__all__ = ["check_drafter", "check_lossless"]
