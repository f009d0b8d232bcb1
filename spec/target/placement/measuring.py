"""Times this machine's devices on made-up weights, each figure when it is first asked for."""

import functools
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from spec.host import available_memory, processor_name
from spec.kernels.backend import Backend, Norm
from spec.kernels.cpu import CpuBackend
from spec.kernels.stored import StoredTensor, block_size, row_bytes
from spec.target.placement.hardware import Hardware, Rate, Work

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend

_PROBE_BYTES = 512 << 20  # well past any cache
_MOST_WEIGHTS = 1 << 25  # in a matrix
_LEAST_SECONDS = 0.25


def _blank(type_name: str, rows: int, columns: int) -> StoredTensor:
    size = row_bytes(type_name, columns)
    return StoredTensor(type_name, (rows, columns), lambda _, count: np.zeros((count, size), np.uint8))


class _Mlps:
    """Enough of them to fill `size` bytes."""

    def __init__(self, backend: Backend, work: Work, size: int) -> None:
        unit = max(block_size(work.type)[0], 32)
        self._width, inner = (
            -(-each // unit) * unit for each in (work.width, min(work.inner, _MOST_WEIGHTS // work.width))
        )
        tensors = [_blank(work.type, inner, self._width)] * 2 + [_blank(work.type, self._width, inner)]
        self._backend, self.weights, self.nbytes = (
            backend,
            3 * inner * self._width,
            sum(map(backend.memory_for, tensors)),
        )
        norm = Norm(np.ones(self._width, np.float32), 1e-6)
        self._mlps = [
            backend.gated_mlp(norm, *map(backend.matrix, tensors)) for _ in range(size // self.nbytes or 1)
        ]

    def seconds(self, rows: int) -> float:
        """The median for one."""
        backend, times = self._backend, list[float]()
        x = backend.from_numpy(np.ones((rows, self._width), np.float32))
        backend.take(self._mlps[-1](x), [0])
        while len(times) < 3 or sum(times) < _LEAST_SECONDS:
            start, out = time.perf_counter(), self._mlps[len(times) % len(self._mlps)](x)
            backend.to_numpy(backend.take(out, [0]))
            times.append(time.perf_counter() - start)
        return float(np.median(times))


class MeasuredCpu:
    def __init__(self, backend: Backend) -> None:
        self._backend, self.memory = backend, available_memory()
        self.label = f"{processor_name()}, {backend.threads} threads"
        self._size, self._rates = min(_PROBE_BYTES, self.memory // 4), dict[Work, Rate]()

    @functools.cached_property
    def bandwidth(self) -> float:
        return self._backend.read_bandwidth(2 * self._size) or 0.0

    @property
    def link(self) -> float:
        return self.bandwidth

    def rate(self, work: Work) -> Rate:
        if work not in self._rates:
            mlps = _Mlps(self._backend, work, self._size)
            self._rates[work] = Rate(
                mlps.nbytes / mlps.seconds(1), 2 * mlps.weights * work.rows / mlps.seconds(work.rows)
            )
        return self._rates[work]


class MeasuredGpu:
    def __init__(self, backend: "TritonBackend", host: CpuBackend) -> None:
        self._backend, self._host, self._rates = backend, host, dict[Work, Rate]()
        self.label, self.memory = backend.gpu.name, backend.gpu.free_memory()

    @functools.cached_property
    def bandwidth(self) -> float:
        return self._backend.read_bandwidth(2 * _PROBE_BYTES) or self.link

    @functools.cached_property
    def link(self) -> float:
        """By the path that experts take."""
        tensor = _blank("Q8_0", 8 * 2048, 4096)
        stack = self._backend.lent(tensor, self._host.matrices(tensor, 8))[0].stack
        return stack.count * stack.matrix_bytes / self._backend.gpu.seconds(lambda: stack.upload(stack.lent))

    def rate(self, work: Work) -> Rate:
        if not self._backend.gpu.real:  # the interpreter would take minutes
            work = Work(work.type, 256, 256, min(work.rows, 64))
        if work not in self._rates:
            mlps = _Mlps(self._backend, work, 0)
            self._rates[work] = Rate(self.bandwidth, 2 * mlps.weights * work.rows / mlps.seconds(work.rows))
        return self._rates[work]


def measured(host: CpuBackend, gpus: "Mapping[str, TritonBackend]") -> Hardware:
    return Hardware(MeasuredCpu(host), [MeasuredGpu(each, host) for each in gpus.values()])
