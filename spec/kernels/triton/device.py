"""One GPU, or Triton's interpreter in its place. All of a pass's work goes through `launch`."""

import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from spec.kernels.stored import Bytes
from spec.support.errors import SpecError
from spec.support.host import available_memory

# What kernels take.
Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor

Result = TypeVar("Result")

INTERPRETED = bool(triton.knobs.runtime.interpret)
# Left to the compiler, a sum could be fused with a product in one kernel and not in its sibling.
OPTIONS = {"enable_fp_fusion": False}


class Tiles(NamedTuple):
    """What one program works on."""

    outputs: int = 128  # of a product
    inputs: int = 64  # of one with weights that are not quantized
    repacked: int = 32  # outputs
    values: int = 1024  # of an operation that goes row by row
    positions: int = 64  # of attention
    state: int = 2048  # values of a recurrent head


# The interpreter's time goes by operations, whatever their size.
WIDE_TILES = Tiles(outputs=512, inputs=256, repacked=1024, values=1 << 14, positions=64, state=1 << 14)


if INTERPRETED:
    # It computes checks for integer overflow that only its debug mode looks at, in a third of its time.
    with contextlib.suppress(AttributeError, ImportError, TypeError):
        from triton.runtime.interpreter import interpreter_builder as _builder

        _builder.options = dataclasses.replace(_builder.options, sanitize_overflow=_builder.options.debug)


class Gpu:
    uses_ptx = not INTERPRETED  # else the snippets' plain twins run

    def __init__(self, index: int = 0, tiles: Tiles | None = None) -> None:
        self.index, self.tiles = index, tiles or (WIDE_TILES if INTERPRETED else Tiles())
        self.real = not INTERPRETED
        self.where = torch.device("cuda", index) if self.real else torch.device("cpu")
        self.waits = 0  # how often the host has waited for it

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.index) if self.real else "interpreter"

    @functools.cached_property
    def shared_bytes(self) -> int:
        """What a program may have. Every supported chip gives it 99 KiB."""
        if not self.real:
            return 99 << 10
        return int(triton.runtime.driver.active.utils.get_device_properties(self.index)["max_shared_mem"])

    def free_memory(self) -> int:
        if not self.real:
            return available_memory()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.index)[0]

    def current(self) -> contextlib.AbstractContextManager[Any]:
        # Masked lanes may hold anything, which numpy would warn of.
        return torch.cuda.device(self.index) if self.real else np.errstate(all="ignore")

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        if math.prod(grid):
            with self.current():
                kernel[grid](*arguments, **OPTIONS, **constants)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        try:
            return torch.empty(shape, dtype=dtype, device=self.where)
        except torch.cuda.OutOfMemoryError as error:
            raise SpecError(
                f"CUDA{self.index} is out of memory; close other programs, lower -c, or raise --fit-target"
            ) from error

    def send(self, values: NDArray[Any], into: Tensor | None = None) -> Tensor:
        """The host does not wait: it goes by way of pinned memory, which torch keeps until it has gone."""
        staged = torch.from_numpy(np.array(values, order="C"))
        into = self.empty(*values.shape, dtype=staged.dtype) if into is None else into
        return into.copy_(staged.pin_memory() if self.real else staged, non_blocking=True)

    def fill(self, into: Tensor, write: Callable[[Bytes], None]) -> None:
        """Like `send`, for bytes that `write` makes, which spares a copy."""
        staged = self.pinned(len(into), dtype=torch.uint8)
        write(staged.numpy())
        into.copy_(staged, non_blocking=True)

    def pinned(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Memory on the host that the GPU can copy to and from by itself."""
        return torch.empty(shape, dtype=dtype, pin_memory=self.real)

    def copy(self, into: Tensor, source: Tensor) -> Tensor:
        """A copy that a graph can hold, if the host's side is pinned."""
        return into.copy_(source, non_blocking=True)

    def download(self, into: Tensor, source: Tensor) -> Tensor:
        """Every copy to the host goes this way. It is there after the next wait."""
        return self.copy(into, source)

    def mark(self) -> Any:
        """The point that the launches have come to, to `wait` for."""
        return torch.cuda.current_stream(self.index).record_event() if self.real else None

    def wait(self, mark: Any = None) -> None:
        self.waits += 1
        if self.real:
            (torch.cuda.current_stream(self.index) if mark is None else mark).synchronize()

    @functools.cached_property
    def _side_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.index)

    def beside(self, copies: Callable[[], None]) -> Callable[[], None]:
        """Start copies that later launches do not wait for, until the result is called."""
        if not self.real:
            copies()
            return lambda: None
        main = torch.cuda.current_stream(self.index)
        self._side_stream.wait_stream(main)  # earlier launches may still be using the memory
        with torch.cuda.stream(self._side_stream):
            copies()
        done = self._side_stream.record_event()
        return lambda: main.wait_event(done)

    def fetch(self, tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
        """Copy tensors to the host, with one wait for them all."""
        copies = [self.download(self.pinned(*each.shape, dtype=each.dtype), each) for each in tensors]
        self.wait()
        return [copy.numpy() for copy in copies]

    def seconds(self, work: Callable[[], object], repeats: int = 3) -> float:
        """The time of the quickest of several runs."""

        def times() -> Iterator[float]:
            for _ in range(repeats):
                self.wait()
                start = time.perf_counter()
                work()
                self.wait()
                yield time.perf_counter() - start

        return min(times())

    @property
    def captures(self) -> bool:
        return self.real

    def new_pool(self) -> Any:
        """Memory for graphs that never run at once. It lasts as long as one of them does."""
        return torch.cuda.graph_pool_handle() if self.real else None

    @functools.cached_property
    def _recording_stream(self) -> torch.cuda.Stream:
        """Always the same, since a pool's memory is reused only within a stream."""
        return torch.cuda.Stream(self.index)

    def capture(self, work: Callable[[], Result], pool: Any) -> tuple[Result, Callable[[], None]]:
        """Record the launches of `work` without running them. Returns its outputs, and what fills them."""
        # `torch.cuda.graph` would wait and empty torch's caches, for each of a split model's many graphs.
        with self.current(), torch.cuda.stream(self._recording_stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = work()
            finally:
                graph.capture_end()

        def replay() -> None:
            with self.current():
                graph.replay()

        return outputs, replay


def power_of_two(size: int, least: int = 1) -> int:
    return max(1 << max(size - 1, 0).bit_length(), least)


def pieces(size: int, piece: int) -> int:
    return -(-size // piece)
