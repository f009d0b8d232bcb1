"""What a back end provides. Model files use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

from spec.kernels.operations import (
    F16_CACHE,
    AttentionSpec,
    CacheShape,
    CacheTypes,
    ConvolutionSpec,
    DeltaShape,
    DeltaSpec,
    ExpertsSpec,
    LatentSpec,
    LayerInputSpec,
    MlpSpec,
    Norm,
    Operation,
    Rope,
    ScalingSpec,
    options_of,
)
from spec.kernels.scores import HostScores, Scores
from spec.kernels.stored import Bytes, Floats, StoredTensor

if TYPE_CHECKING:
    from torch import Tensor

# Each back end has its own types for these, and callers only pass them on.
Rows: TypeAlias = Any  # activations, [rows, width]
Matrix: TypeAlias = Any
Batch: TypeAlias = Any
Mlp: TypeAlias = Sequence[Matrix]  # gate, up and down

CPU = "CPU"  # as a device's name
PANEL_ROWS = 32  # of a matrix, which lie together in every layout


class Cache(Protocol):
    """One sequence's keys and values, by seat."""

    def keep(self, first: int, path: Sequence[int], /) -> None:
        """Move seat `first + path[i]` to `first + i`. Later seats are no longer needed."""

    def release(self, first: int, end: int, /) -> None:
        """The layers that have a window will not read these seats again, unless they are written again."""

    def fork(self, seats: int, /) -> "Cache":
        """An independent cache that starts with this one's first `seats`, which must be committed."""

    def drop(self, first: int, count: int, seats: int, ropes: Sequence[Rope | None], /) -> None:
        """Remove `count` of the first `seats`, and turn each layer's later keys back by its rope."""

    @property
    def seat_bytes(self) -> Sequence[int]:
        """The size of an entry in each layer: every head's key, and then every head's value."""

    # Entries are [seats, seat_bytes], from the seat `first` on. A layer's are written in order.
    def read_layer(self, layer: int, out: Bytes, first: int = 0, /) -> None: ...

    def write_layer(self, layer: int, entries: Bytes, first: int = 0, /) -> None: ...


# Each is to be filled with the state after so many rows.
Snapshots = Sequence[tuple[int, "Recurrent"]]


class Recurrent(Protocol):
    """One sequence's recurrent state, and what it needs to apply each pending row."""

    def keep(self, path: Sequence[int], snapshots: Snapshots, /) -> None:
        """Apply these pending rows, and forget them all. No weights are read."""

    def copy(self) -> "Recurrent":
        """A copy of the committed state."""

    def blank(self) -> "Recurrent":
        """A state of this size, to be filled."""

    @property
    def nbytes(self) -> int: ...

    def numpy(self) -> Floats:
        """The committed state, flat and writable until its next use. Its layout is the back end's."""


class RecurrentSpan(NamedTuple):
    state: Recurrent
    certain: bool = False  # the rows are a chain that the pass applies at once
    snapshots: Snapshots = ()  # of certain rows


class Span(NamedTuple):
    """One sequence's part of a pass. Uncommitted row i has seat `committed + i`."""

    cache: Cache
    committed: int
    parents: list[int]  # of every uncommitted row; -1 stands for the committed text
    fresh: int  # how many of those rows, counted from the last, are in this pass
    positions: Sequence[
        tuple[int, int, int]
    ] = ()  # of the fresh rows, unless those are their places in the text
    recurrent: RecurrentSpan | None = None


class Resident(Protocol):
    """Rows on a GPU, which can go from one model's back end to another's without visiting the host."""

    def __len__(self) -> int: ...

    @property
    def width(self) -> int: ...

    def numpy(self) -> Floats: ...

    def take(self, indices: Sequence[int]) -> Self: ...

    def columns(self, first: int, end: int) -> Self: ...

    def joined(self, others: Sequence[Self], axis: int) -> Self: ...


class Projection(Protocol):
    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows: ...


class Attention(Protocol):
    def __call__(self, qkv: Rows, batch: Batch, /) -> Rows:
        """Takes queries, keys and values side by side, and writes the last two to the rows' seats."""

    def inject(self, keys_and_values: Rows, batch: Batch, /) -> None:
        """Write keys and values by the same path, and attend to nothing."""


class Convolution(Protocol):
    def __call__(self, x: Rows, changes: Rows, batch: Batch, residual: Rows | None = None, /) -> Rows: ...


class Pass(NamedTuple):
    tokens: Sequence[int]
    spans: Sequence[Span]
    ropes: Sequence[Rope]  # all that its layers use
    scored: Sequence[int]  # rows
    taps: tuple[int, ...] = ()
    repeatable: bool = True  # its operations follow from its sizes and taps, and none visits the host
    inputs: Sequence[Rows] = ()  # each has a row for each token

    @property
    def prompt_rows(self) -> int:
        """Every row of a draft is scored."""
        return len(self.tokens) - len(self.scored)


# (batch, tokens, scored rows, *inputs) -> nothing; or the scored rows' logits, then outputs for every row.
# It hands the indices to `take`.
Forward = Callable[..., list[Rows]]
Passes = Callable[[Forward, Pass], list[Rows]]


class Backend(ABC):
    """Builds fused operations from weights. An operation never changes its inputs."""

    name: str
    threads: int
    torch_device = "cpu"
    maps_weights = False  # it can run a tensor from its `map`
    runs: Mapping[type[Operation], Collection[str]]  # the records that it has kernels for, and their options

    def lacks(self, operation: Operation) -> str | None:
        """The name of whatever keeps it from running an operation."""
        record = type(operation)
        if record not in self.runs:
            return record.__name__
        missing = (option for option in options_of(operation) if option not in self.runs[record])
        return next((f"{record.__name__}.{option}" for option in missing), None)

    @abstractmethod
    def memory_for(self, tensor: StoredTensor) -> int:
        """About how many bytes the tensor takes once loaded."""

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        """How many of a loaded tensor's bytes are in the machine's own memory."""
        return self.memory_for(tensor)

    def read_bandwidth(self, size: int, repeats: int = 5) -> float | None:
        """Time the reading of `size` bytes, in bytes a second, if one memory holds all the weights."""
        return None

    def node_bandwidths(self, size: int, repeats: int = 5) -> list[float]:
        """The same for each NUMA node alone, if the weights are spread over several."""
        return []

    def hold_experts(self, size: int) -> None:  # noqa: B027 (only those that map weights need it)
        """Of the experts that stay in their file, keep the most used ones in `size` bytes of memory."""

    def passes(self) -> Passes:
        """What runs one model's passes. It may record and replay them, but their outputs are the caller's."""
        return self.run_pass

    def run_pass(self, forward: Forward, work: Pass) -> list[Rows]:
        return forward(self.batch(work.spans, work.ropes), work.tokens, work.scored, *work.inputs)

    def scores(self, logits: Rows, tokens: int) -> Scores:
        """A handle on the first `tokens` columns. When this returns, the pass that made them has ended."""
        return HostScores(self.to_numpy(logits)[:, :tokens])

    @abstractmethod
    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Matrix: ...

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Matrix]:
        """A tensor's rows as so many matrices."""
        return [self.matrix(part, mapped) for part in tensor.split(count)]

    @abstractmethod
    def matrix_rows(self, matrix: Matrix, first: int, end: int) -> Matrix:
        """Some of a matrix's rows, in its own memory. `first` is a multiple of `PANEL_ROWS`."""

    @abstractmethod
    def projection(
        self, parts: Sequence[Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        """`norm(x)` times each part, side by side, plus the bias and the residual."""

    def draft_head(self, head: Matrix, stored: StoredTensor, norm: Norm) -> Callable[[Rows], Rows]:
        """Like a projection, but all except a row's few largest outputs may be rough."""
        return self.projection([head], norm)

    @abstractmethod
    def normalisation(self, norm: Norm) -> Projection:
        """`norm(x)`, plus the residual."""

    @abstractmethod
    def scaling(self, spec: ScalingSpec) -> Projection: ...

    @abstractmethod
    def layer_input(self, spec: LayerInputSpec) -> Callable[[Rows, Rows, Rows], Rows]: ...

    @abstractmethod
    def gated_mlp(self, spec: MlpSpec, gate: Matrix, up: Matrix, down: Matrix) -> Callable[[Rows], Rows]: ...

    @abstractmethod
    def experts(
        self, spec: ExpertsSpec, router: Matrix, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> Callable[[Rows], Rows]: ...

    @abstractmethod
    def head_projection(self, heads: Sequence[Matrix], passed: int = 0) -> Callable[[Rows], Rows]:
        """Each head times a matrix of its own, but its last `passed` values follow as they are."""

    @abstractmethod
    def convolution(self, spec: ConvolutionSpec) -> Convolution: ...

    # In the next three, `layer` counts among the layers that keep the same kind of state.

    @abstractmethod
    def attention(self, layer: int, spec: AttentionSpec) -> Attention: ...

    @abstractmethod
    def latent_attention(self, layer: int, spec: LatentSpec) -> Callable[[Rows, Rows, Batch], Rows]:
        """The operation takes queries and each row's entry, and gives each head a blend of latents."""

    @abstractmethod
    def delta_net(self, layer: int, spec: DeltaSpec) -> Callable[[Rows, Batch], Rows]:
        """A row is the queries, keys, values and output gates, and then each value head's a, and its b."""

    @abstractmethod
    def recurrent_state(self, layers: int, shape: DeltaShape) -> Recurrent: ...

    @abstractmethod
    def cache(self, shapes: Sequence[CacheShape], types: CacheTypes = F16_CACHE) -> Cache:
        """An empty cache, with a layer of each shape. A latent takes the keys' type."""

    def cache_format(self, types: CacheTypes) -> str:
        """Names the bytes of a cache's entries."""
        return types.keys if types.keys == types.values else "/".join(types)

    @abstractmethod
    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> Batch: ...

    @abstractmethod
    def take(self, source: Matrix | Rows, indices: Sequence[int]) -> Rows:
        """Some rows of a matrix (an embedding look-up) or of activations."""

    def resident(self, rows: Rows) -> Resident | None:
        """None unless they are on a GPU."""
        return None

    def from_resident(self, rows: Resident) -> Rows:
        return self.from_numpy(rows.numpy())

    @abstractmethod
    def from_numpy(self, values: Floats) -> Rows: ...

    @abstractmethod
    def to_numpy(self, rows: Rows) -> Floats: ...

    def from_torch(self, values: "Tensor") -> Rows:
        return self.from_numpy(values.float().contiguous().numpy(force=True))

    def to_torch(self, rows: Rows) -> "Tensor":
        """On `torch_device`."""
        import torch

        return torch.from_numpy(self.to_numpy(rows))

    def all_to_numpy(self, several: Sequence[Rows]) -> list[Floats]:
        """Like `to_numpy` for each, but a device waits only once."""
        return list(map(self.to_numpy, several))
