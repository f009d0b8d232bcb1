"""Times this machine's devices on made-up weights, each figure when it is first asked for."""

import functools
import itertools
import statistics
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from spec.kernels.backend import Backend, Span
from spec.kernels.operations import AttentionSpec, CacheShape, Heads, MlpSpec, Norm, Rope
from spec.kernels.stored import StoredTensor, block_size
from spec.support.host import available_memory, processor_name
from spec.target.placement.hardware import USUAL_LAUNCH_US, USUAL_ROUND_TRIP_US, Rate, Work

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend

_PROBE_BYTES = 512 << 20  # well past any cache
_MOST_WEIGHTS = 1 << 25  # in a matrix
_SECONDS = 0.6  # for each figure
_PROMPT_ROWS = 512
_LINK_BYTES = 32 << 20
_LAUNCHES = 512  # in the graph that is timed, so that starting it hardly counts


class _Mlps:
    """Enough MLPs to fill `size` bytes."""

    def __init__(self, backend: Backend, work: Work, size: int) -> None:
        unit = max(block_size(work.type)[0], 32)
        self._width, inner = (
            -(-each // unit) * unit for each in (work.width, min(work.inner, _MOST_WEIGHTS // work.width))
        )
        tensors = [StoredTensor.zeros(work.type, (inner, self._width))] * 2 + [
            StoredTensor.zeros(work.type, (self._width, inner))
        ]
        self._backend, self.weights, self.nbytes = (
            backend,
            3 * inner * self._width,
            sum(map(backend.memory_for, tensors)),
        )
        spec = MlpSpec(Norm(np.ones(self._width, np.float32), 1e-6))
        self._turns = itertools.cycle(
            [backend.gated_mlp(spec, *map(backend.matrix, tensors)) for _ in range(size // self.nbytes or 1)]
        )

    def seconds(self, rows: int) -> float:
        """Time the one whose turn it is."""
        backend, mlp = self._backend, next(self._turns)
        x, start = backend.from_numpy(np.ones((rows, self._width), np.float32)), time.perf_counter()
        backend.to_numpy(backend.take(mlp(x), [0]))
        return time.perf_counter() - start


class MeasuredCpu:
    def __init__(self, backend: Backend) -> None:
        self._backend, self.memory = backend, available_memory()
        self.label = f"{processor_name()}, {backend.threads} threads"
        self._size, self._rates = min(_PROBE_BYTES, self.memory // 4), dict[Work, Rate]()
        self._attention_rates: dict[Heads, float] = {}

    @functools.cached_property
    def bandwidth(self) -> float:
        return self._backend.read_bandwidth(2 * self._size) or 0.0

    def rate(self, work: Work) -> Rate:
        if work not in self._rates:
            self._rates[work] = self._timed(work)
        return self._rates[work]

    def attention_rate(self, heads: Heads) -> float:
        if heads not in self._attention_rates:
            self._attention_rates[heads] = self._timed_attention(heads)
        return self._attention_rates[heads]

    def _timed_attention(self, heads: Heads) -> float:
        """Time attention over a prompt, with no more heads than keep it quick."""
        backend, rows = self._backend, _PROMPT_ROWS
        key_value, group = min(heads.key_value, 8), min(heads.query // heads.key_value, 16)
        heads = Heads(key_value * group, key_value, heads.size)
        rope = Rope((1.0,) * (heads.size // 2))
        attend = backend.attention(0, AttentionSpec(heads, rope))
        x = backend.from_numpy(np.ones((rows, (group + 2) * key_value * heads.size), np.float32))
        span = Span(backend.cache([CacheShape(key_value, heads.size)]), 0, [*range(-1, rows - 1)], rows)
        batch, times = backend.batch([span], [rope]), list[float]()
        attend(x, batch)  # which touches the cache's pages for the first time
        while sum(times) < _SECONDS:
            start = time.perf_counter()
            attend(x, batch)
            times.append(time.perf_counter() - start)
        return 2 * heads.query * heads.size * rows**2 / statistics.fmean(times)

    def _timed(self, work: Work) -> Rate:
        """One row and many take turns, so that both see the machine's speed vary."""
        mlps, random = _Mlps(self._backend, work, self._size), np.random.default_rng(0)
        mlps.seconds(work.rows)
        reading, reads, multiplying, rows = 0.0, 0, 0.0, 0
        while multiplying < _SECONDS:
            # An expert's rows vary, and seldom fill the kernels' tiles.
            count = max(int(random.poisson(work.rows)), 1)
            multiplying, rows = multiplying + mlps.seconds(count), rows + count
            until = min(multiplying, _SECONDS)
            while reading < until:
                reading, reads = reading + mlps.seconds(1), reads + 1
        return Rate(mlps.nbytes * reads / reading, 2 * mlps.weights * rows / multiplying)


class MeasuredGpu:
    def __init__(self, backend: "TritonBackend") -> None:
        self._backend, self._rates = backend, dict[Work, Rate]()
        self.label, self.memory = backend.gpu.name, backend.gpu.free_memory()

    @functools.cached_property
    def bandwidth(self) -> float:
        return self._backend.read_bandwidth(2 * _PROBE_BYTES) or self.link

    @functools.cached_property
    def link(self) -> float:
        gpu, size = self._backend.gpu, _LINK_BYTES // 4
        source = gpu.pinned(size).zero_()
        return _LINK_BYTES / gpu.seconds(functools.partial(gpu.copy, gpu.empty(size), source))

    @functools.cached_property
    def launch(self) -> float:
        backend, gpu = self._backend, self._backend.gpu
        if not gpu.real:
            return USUAL_LAUNCH_US / 1e6
        normalise = backend.normalisation(Norm(np.ones(32, np.float32), 1e-6))
        row = normalise(backend.from_numpy(np.ones((1, 32), np.float32)))  # a recording cannot compile

        def launches() -> list[Any]:
            return [normalise(row) for _ in range(_LAUNCHES)]

        try:
            _outputs, replay = gpu.capture(launches, None)
        except Exception:  # the driver may raise anything, and passes then launch one by one too
            return gpu.seconds(launches) / _LAUNCHES
        return gpu.seconds(replay) / _LAUNCHES

    @functools.cached_property
    def round_trip(self) -> float:
        backend, row = self._backend, np.ones((1, 32), np.float32)
        if not backend.gpu.real:
            return USUAL_ROUND_TRIP_US / 1e6
        return backend.gpu.seconds(lambda: backend.to_numpy(backend.from_numpy(row)), 20)

    def rate(self, work: Work) -> Rate:
        if not self._backend.gpu.real:  # the interpreter would take minutes
            work = Work(work.type, 256, 256, min(work.rows, 64))
        if work not in self._rates:
            mlps = _Mlps(self._backend, work, 0)
            seconds = min(mlps.seconds(work.rows) for _ in range(6))  # the first compiles
            self._rates[work] = Rate(self.bandwidth, 2 * mlps.weights * work.rows / seconds)
        return self._rates[work]

    def attention_rate(self, heads: Heads) -> float:
        """It runs on the tensor cores, as products do."""
        return self.rate(Work("F16", 2048, 2048, _PROMPT_ROWS)).operations
