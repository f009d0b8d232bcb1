"""Opens the card, and measures it."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gpu_checks.findings import Finding, Setup
from spec.kernels import gpu_backend
from spec.kernels.cpu import CpuBackend
from spec.support.host import default_threads
from spec.support.text import byte_size
from spec.target.placement.measuring import MeasuredGpu

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend


def _steady_the_interpreter() -> None:
    """It multiplies with BLAS, whose float32 sums depend on a tile's shape, as a GPU's do not."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def in_float64(_builder: Any, left: Any, right: Any, start: Any, *_: Any) -> Any:
        exact = np.matmul(left.data, right.data, dtype=np.float64)
        return TensorHandle(start.data + exact.astype(start.data.dtype), start.dtype.scalar)

    InterpreterBuilder.create_dot = in_float64


@functools.cache
def backend_of(setup: Setup) -> "TritonBackend":
    backend = gpu_backend(setup.card, CpuBackend(default_threads()))
    if not backend.gpu.real:
        _steady_the_interpreter()
    return backend


@functools.cache
def measured(setup: Setup) -> MeasuredGpu:
    return MeasuredGpu(backend_of(setup))


def measure_card(setup: Setup) -> Iterator[Finding]:
    card = measured(setup)
    if backend_of(setup).gpu.real:
        major, minor = torch.cuda.get_device_capability(setup.card.number)
        yield Finding("Compute capability", "measured", f"{major}.{minor}, with CUDA {torch.version.cuda}")
    yield Finding("Free memory", "measured", f"{byte_size(card.memory)} of {byte_size(setup.card.memory)}")
    yield Finding("Reading its memory", "measured", f"{card.bandwidth / 1e9:,.0f} GB/s")
    yield Finding("Copying from the host", "measured", f"{card.link / 1e9:.1f} GB/s")
    yield Finding("A launch in a graph", "measured", f"{card.launch * 1e6:.1f} microseconds")
    yield Finding("A round trip to the host", "measured", f"{card.round_trip * 1e6:.0f} microseconds")
