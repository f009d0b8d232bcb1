"""What a back end provides. Model files use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from spec.errors import SettingError
from spec.kernels.stored import Bytes, Floats, StoredTensor

# Each back end has its own types for these, and callers only pass them on.
Rows: TypeAlias = Any  # activations, [rows, width]
Matrix: TypeAlias = Any
Batch: TypeAlias = Any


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

    @property
    def slot_bytes(self) -> int:
        """In one layer: every head's key, and then every head's value."""

    # Entries are [slots, slot_bytes].
    def read_layer(self, layer: int, out: Bytes, /) -> None: ...

    def write_layer(self, layer: int, entries: Bytes, /) -> None: ...


class Span(NamedTuple):
    """One sequence's part of a pass. Uncommitted row i has slot `committed + i`."""

    cache: Cache
    committed: int
    parents: list[int]  # of every uncommitted row; -1 stands for the committed text
    fresh: int  # how many of those rows, counted from the last, are in this pass


class Projection(Protocol):
    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows: ...


class Attention(Protocol):
    def __call__(self, qkv: Rows, batch: Batch, /) -> Rows:
        """Takes queries, keys and values side by side, and writes the last two to the rows' slots."""

    def inject(self, keys_and_values: Rows, batch: Batch, /) -> None:
        """Only writes, by the same path."""


class Backend(ABC):
    """Builds fused operations from weights. An operation never changes its inputs."""

    name: str
    threads: int
    weight_types: Sequence[str]
    maps_weights = False  # it can run a tensor from its `map`

    @abstractmethod
    def memory_for(self, tensor: StoredTensor) -> int:
        """About how many bytes the tensor takes once loaded."""

    @abstractmethod
    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Matrix: ...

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
    def attention(
        self,
        layer: int,
        heads: Heads,
        adjacent_pairs: bool,
        query_norm: Norm | None,
        key_norm: Norm | None,
        mask: Mask = CAUSAL,
    ) -> Attention:
        """A row sees the committed text, its ancestors and itself, as far as the `mask` agrees.

        Rope pairs each channel with its neighbour if `adjacent_pairs`, or else with its match in the other
        half.
        """

    @abstractmethod
    def cache(self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE) -> Cache: ...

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
