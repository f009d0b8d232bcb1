"""What a back end provides. Model files use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from spec.kernels.stored import Bytes, Floats, StoredTensor
from spec.support.errors import SettingError

# Each back end has its own types for these, and callers only pass them on.
Rows: TypeAlias = Any  # activations, [rows, width]
Matrix: TypeAlias = Any
Batch: TypeAlias = Any

CPU = "CPU"  # as a device's name


@dataclass(frozen=True)
class Norm:
    """RMS normalisation."""

    weight: Floats
    epsilon: float


@dataclass(frozen=True)
class Heads:
    query: int
    key_value: int
    size: int


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]  # radians per position, for each pair of channels
    magnitude: float = 1.0
    axes: tuple[int, ...] = ()  # if rows have three positions: the one that turns each pair


@dataclass(frozen=True)
class Routing:
    """How a router's logits choose a row's experts, and weigh them."""

    used: int
    sigmoid: bool = False  # else scores are a softmax
    normalised: bool = True  # the chosen scores are made to add up to 1, before the scale
    scale: float = 1.0
    # Only the best groups are chosen from. They rank by their best score, or with `sigmoid` their best two.
    groups: int = 1
    groups_used: int = 1
    bias: Floats | None = None  # added to the scores for the choice, but not for the weights


class DeltaShape(NamedTuple):
    """A gated delta net's sizes. Value head j uses key head j % key_heads."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    taps: int  # of the convolution

    @property
    def channels(self) -> int:
        """Of the queries, keys and values."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    @property
    def state_size(self) -> int:
        return self.value_heads * self.key_size * self.value_size + (self.taps - 1) * self.channels


@dataclass(frozen=True)
class Mask:
    """What a row sees. Unless it is `CAUSAL`, a sequence's rows must be a chain."""

    window: int = 0  # only this many positions up to its own; 0 for all
    sees_later: bool = False  # also the rows after it in the pass


CAUSAL = Mask()
CACHE_BITS = {"f16": 16, "q8_0": 8, "q4_0": 4}


class CacheTypes(NamedTuple):
    """Among `CACHE_BITS`."""

    keys: str = "f16"
    values: str = "f16"

    def check(self, setting: str = "cache_type") -> "CacheTypes":
        for suffix, name in zip("kv", self, strict=True):
            if name not in CACHE_BITS:
                raise SettingError(
                    f"{setting}_{suffix}", f"must be {', '.join(CACHE_BITS)}, not {name!r:.40}"
                )
        return self


F16_CACHE = CacheTypes()


class Cache(Protocol):
    """One sequence's keys and values, by slot."""

    def keep(self, first: int, path: Sequence[int], /) -> None:
        """Move slot `first + path[i]` to `first + i`. Later slots are no longer needed."""

    def fork(self, slots: int, /) -> "Cache":
        """An independent cache that starts with this one's first `slots`, which must be committed."""

    def drop(
        self,
        first: int,
        count: int,
        slots: int,
        frequencies: Sequence[float],
        channel: int,
        adjacent_pairs: bool,
        /,
    ) -> None:
        """Remove `count` of the first `slots`, and turn the later keys back, from `channel` on."""

    @property
    def slot_bytes(self) -> int:
        """In one layer: every head's key, and then every head's value."""

    # Entries are [slots, slot_bytes].
    def read_layer(self, layer: int, out: Bytes, /) -> None: ...

    def write_layer(self, layer: int, entries: Bytes, /) -> None: ...


# Each is to be filled with the state after so many rows.
Snapshots = Sequence[tuple[int, "Recurrent"]]


class Recurrent(Protocol):
    """One sequence's recurrent state, and what it needs to apply each pending row."""

    def keep(self, path: Sequence[int], snapshots: Snapshots, /) -> None:
        """Apply these pending rows, and forget them all. No weights are read."""

    def copy(self) -> "Recurrent":
        """Of the committed state."""

    def blank(self) -> "Recurrent":
        """One of this size, to be filled."""

    @property
    def nbytes(self) -> int: ...

    def numpy(self) -> Floats:
        """The committed state, flat and writable until its next use. Its layout is the back end's."""


class RecurrentSpan(NamedTuple):
    state: Recurrent
    certain: bool = False  # the rows are a chain that the pass applies at once
    snapshots: Snapshots = ()  # of certain rows


class Span(NamedTuple):
    """One sequence's part of a pass. Uncommitted row i has slot `committed + i`."""

    cache: Cache
    committed: int
    parents: list[int]  # of every uncommitted row; -1 stands for the committed text
    fresh: int  # how many of those rows, counted from the last, are in this pass
    positions: Sequence[
        tuple[int, int, int]
    ] = ()  # of the fresh rows, unless those are their places in the text
    recurrent: RecurrentSpan | None = None


class Projection(Protocol):
    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows: ...


class Attention(Protocol):
    def __call__(self, qkv: Rows, batch: Batch, /) -> Rows:
        """Takes queries, keys and values side by side, and writes the last two to the rows' slots."""

    def inject(self, keys_and_values: Rows, batch: Batch, /) -> None:
        """Only writes, by the same path."""


class Pass(NamedTuple):
    tokens: Sequence[int]
    spans: Sequence[Span]
    rope: Rope
    scored: Sequence[int]  # rows
    taps: tuple[int, ...] = ()
    repeatable: bool = True  # its operations follow from its sizes and taps, and none visits the host


# (batch, tokens, scored rows) -> the scored rows' logits, and then each tap. It hands the indices to `take`.
Forward = Callable[[Batch, Any, Any], list[Rows]]
Passes = Callable[[Forward, Pass], list[Floats]]


class Backend(ABC):
    """Builds fused operations from weights. An operation never changes its inputs."""

    name: str
    threads: int
    weight_types: Sequence[str]
    maps_weights = False  # it can run a tensor from its `map`

    @abstractmethod
    def memory_for(self, tensor: StoredTensor) -> int:
        """About how many bytes the tensor takes once loaded."""

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        """How much of that is in the machine's own memory."""
        return self.memory_for(tensor)

    def read_bandwidth(self, size: int, repeats: int = 5) -> float | None:
        """Bytes a second, over `size` bytes of the memory that holds the weights, if that is one memory."""
        return None

    def passes(self) -> Passes:
        """Runs one model's passes. A back end may record and replay them."""
        return self.run_pass

    def run_pass(self, forward: Forward, work: Pass) -> list[Floats]:
        outputs = forward(self.batch(work.spans, work.rope), work.tokens, work.scored)
        return [self.to_numpy(rows) for rows in outputs]

    @abstractmethod
    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Matrix: ...

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Matrix]:
        """A tensor's rows as so many matrices."""
        return [self.matrix(part, mapped) for part in tensor.split(count)]

    @abstractmethod
    def projection(
        self, parts: Sequence[Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        """`norm(x)` times each part, side by side, plus the bias and the residual."""

    def draft_head(self, head: Matrix, stored: StoredTensor, norm: Norm) -> Callable[[Rows], Rows]:
        """Like a projection, but all except a row's few largest outputs may be rough."""
        return self.projection([head], norm)

    @abstractmethod
    def gated_mlp(self, norm: Norm, gate: Matrix, up: Matrix, down: Matrix) -> Callable[[Rows], Rows]:
        """`x + down(silu(gate(norm(x))) * up(norm(x)))`."""

    @abstractmethod
    def experts(
        self,
        norm: Norm,
        router: Matrix,
        routing: Routing,
        routed: Sequence[Sequence[Matrix]],
        shared: Sequence[Sequence[Matrix]],
        shared_gate: Floats | None,
    ) -> Callable[[Rows], Rows]:
        """`x` plus a weighted sum of gated MLPs of `norm(x)`. Each is its gate, up and down.

        The `shared` ones serve every row, with the weight `sigmoid(shared_gate . norm(x))` or else 1.
        """

    @abstractmethod
    def head_projection(self, heads: Sequence[Matrix], passed: int = 0) -> Callable[[Rows], Rows]:
        """Each head times a matrix of its own, but its last `passed` values follow as they are."""

    @abstractmethod
    def latent_attention(
        self, layer: int, heads: int, norm: Norm, scale: float
    ) -> Callable[[Rows, Rows, Batch], Rows]:
        """Takes queries and each row's one entry, and gives each head a blend of latents.

        Both are a latent, which in an entry gets the `norm`, and then rope's channels in adjacent pairs.
        """

    @abstractmethod
    def delta_net(
        self,
        layer: int,
        shape: DeltaShape,
        convolution: Floats,
        decay_rates: Floats,
        decay_biases: Floats,
        norm: Norm,
    ) -> Callable[[Rows, Batch], Rows]:
        """A row is the queries, keys, values and output gates, and then each value head's a, and its b.

        The first three are convolved by [channels, taps], and pass through SiLU. A head's matrix decays by
        `exp(rate * softplus(a + bias))`, and moves `sigmoid(b)` of the way to giving the value for the key.
        """

    @abstractmethod
    def recurrent_state(self, layers: int, shape: DeltaShape) -> Recurrent: ...

    @abstractmethod
    def attention(
        self,
        layer: int,
        heads: Heads,
        adjacent_pairs: bool,
        query_norm: Norm | None,
        key_norm: Norm | None,
        mask: Mask = CAUSAL,
        gated: bool = False,
    ) -> Attention:
        """A row sees the committed text, its ancestors and itself, as far as the `mask` agrees.

        Rope pairs each channel with its neighbour if `adjacent_pairs`, or else with its match in the other
        half. If `gated`, each query is followed by a sigmoid gate for its head's output.
        """

    @abstractmethod
    def cache(self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE, latent: bool = False) -> Cache:
        """A `latent` one has no values apart from its keys."""

    def cache_format(self, types: CacheTypes) -> str:
        """Names the bytes of a cache's entries."""
        return types.keys if types.keys == types.values else "/".join(types)

    @abstractmethod
    def batch(self, spans: Sequence[Span], rope: Rope) -> Batch: ...

    @abstractmethod
    def take(self, source: Matrix | Rows, indices: Sequence[int]) -> Rows:
        """Some rows of a matrix (an embedding look-up) or of activations."""

    @abstractmethod
    def from_numpy(self, values: Floats) -> Rows: ...

    @abstractmethod
    def to_numpy(self, rows: Rows) -> Floats: ...
