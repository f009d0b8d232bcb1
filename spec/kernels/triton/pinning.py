"""Locks the CPU's weights in memory, so that a GPU can copy them by itself while it computes."""

import ctypes
import functools
import logging
import sys
import weakref

from spec.kernels.stored import Bytes

log = logging.getLogger(__name__)

_FOR_EVERY_GPU = 1  # CU_MEMHOSTREGISTER_PORTABLE


@functools.cache
def _driver() -> ctypes.CDLL:
    """A failed call to the runtime would leave an error for torch to find. One to the driver does not."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def _note_refusal(code: int) -> None:
    log.warning(
        "CUDA would not pin the CPU's weights (error %d), so prompts copy them more slowly; "
        "--no-op-offload reads prompts on the CPU instead",
        code,
    )


def _unpin(region: Bytes) -> None:
    _driver().cuMemHostUnregister(ctypes.c_void_p(region.ctypes.data))


class Pin:
    """A region is pinned, and kept alive, as long as this lasts. A refusal only costs speed."""

    def __init__(self, region: Bytes) -> None:
        start, size = ctypes.c_void_p(region.ctypes.data), ctypes.c_size_t(len(region))
        if code := _driver().cuMemHostRegister_v2(start, size, _FOR_EVERY_GPU):
            _note_refusal(code)
        else:
            weakref.finalize(self, _unpin, region).atexit = False


_pins = weakref.WeakValueDictionary[int, Pin]()


def pin(region: Bytes) -> Pin:
    """Matrices that share a region share its pin. A GPU's context must be current."""
    if (found := _pins.get(region.ctypes.data)) is None:
        found = _pins[region.ctypes.data] = Pin(region)
    return found
