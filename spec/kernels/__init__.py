"""The operations that a model is written in, and the back ends that carry them out."""

import ctypes
import importlib.util
import os
import sys
from typing import TYPE_CHECKING

from spec.kernels.backend import Backend
from spec.support.errors import SpecError, unknown_choice
from spec.support.host import default_threads

if TYPE_CHECKING:
    from spec.kernels.cpu import CpuBackend
    from spec.kernels.triton import TritonBackend

BACKENDS = ("auto", "cpu", "reference", "triton")
MAX_THREADS = 1024
_LEAST_CAPABILITY = (8, 0)


def check_backend(name: str, threads: int | None) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise SpecError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    if name not in BACKENDS:
        raise unknown_choice("back end", name, BACKENDS)


def create_backend(name: str = "auto", threads: int | None = None) -> Backend:
    """One device's back end; for "auto", the CPU's. Models that take turns should share it."""
    check_backend(name, threads)
    threads = threads or default_threads()
    if name == "reference":
        # Imported here because torch takes longer to import than most models take to load.
        from spec.kernels.reference import ReferenceBackend

        return ReferenceBackend(threads)
    from spec.kernels.cpu import CpuBackend

    host = CpuBackend(threads)
    return gpu_backends(name, host)["CUDA0"] if name == "triton" else host


def _has_cuda_driver() -> bool:
    """Asked first, since it spares a machine without one the import of torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "y", "yes")


def why_no_gpu(name: str) -> str | None:
    """Triton's interpreter stands in for a GPU only when the back end is asked for by `name`."""
    if name not in ("auto", "triton"):
        return f"the back end is {name}"
    if _interpreting() and name == "auto":
        return "TRITON_INTERPRET is set, which takes --backend triton"
    if not _interpreting() and not _has_cuda_driver():
        return "no NVIDIA GPU was found"
    if not importlib.util.find_spec("triton"):
        return 'Triton is not installed (pip install ".[gpu]")'
    if _interpreting():
        return None
    import torch

    if not torch.cuda.is_available():
        return "torch finds no GPU; install a build of it for CUDA"
    old = [
        n for n in range(torch.cuda.device_count()) if torch.cuda.get_device_capability(n) < _LEAST_CAPABILITY
    ]
    return f"CUDA{old[0]} is older than Ampere; CUDA_VISIBLE_DEVICES can hide it" if old else None


def gpu_backends(name: str, host: "CpuBackend") -> "dict[str, TritonBackend]":
    """The GPUs' back ends, by llama.cpp's names for them."""
    if reason := why_no_gpu(name):
        if name == "triton":
            raise SpecError(
                f"--backend triton cannot run: {reason}; use --backend cpu, or TRITON_INTERPRET=1 to test"
            )
        return {}
    import torch

    from spec.kernels.triton import TritonBackend
    from spec.kernels.triton.device import Gpu

    count = 1 if _interpreting() else torch.cuda.device_count()
    return {f"CUDA{index}": TritonBackend(Gpu(index), host) for index in range(count)}
