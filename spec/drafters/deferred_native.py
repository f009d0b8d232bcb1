"""The compiled kernels, imported at first use, so that naming a controller does not import gguf."""

from typing import TYPE_CHECKING, Any


class _Deferred:
    def __getattr__(self, name: str) -> Any:
        from spec.kernels.native import native

        setattr(self, name, found := getattr(native, name))
        return found


if TYPE_CHECKING:
    from spec.kernels.native import native
else:
    native = _Deferred()

__all__ = ["native"]
