"""Finds the compiled kernels."""

import sys
from pathlib import Path

from spec.support.errors import SpecError

# In a source checkout this package hides the installed one, which is where the binary is.
_installed = (Path(entry, "spec", "kernels") for entry in sys.path)
_package = sys.modules["spec.kernels"]
_package.__path__ = [*_package.__path__, *(str(folder) for folder in _installed if folder.is_dir())]

try:
    from spec.kernels import _native as native
except ImportError as error:
    raise SpecError(
        f"the native kernels cannot be imported ({error}); install spec again with pip"
    ) from error

__all__ = ["native"]
