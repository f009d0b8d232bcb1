"""The native back end. A row's result is bit-identical whatever else shares its pass."""

import functools
import os
from collections.abc import Callable, Sequence

import gguf
import numpy as np

from spec.kernels.backend import (
    CACHE_BITS,
    CAUSAL,
    F16_CACHE,
    Backend,
    CacheTypes,
    DeltaShape,
    Heads,
    Mask,
    Norm,
    Rope,
    Routing,
    Span,
)
from spec.kernels.native import native
from spec.kernels.stored import Bytes, Floats, StoredTensor
from spec.support.errors import SpecError

# Few enough that a chunk is still in the processor's cache when it is repacked.
_VALUES_PER_READ = 1 << 21
# From this many bits for each weight, a draft model's head is worth a 4-bit copy.
_WIDE_HEAD_BITS = 6

_GRID_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
# These have no tile format of their own size. They are widened, exactly, to one that holds their values.
WIDENED_TYPES = (*_GRID_TYPES, "TQ1_0", "TQ2_0", "NVFP4")


@functools.cache
def _grid(type_name: str) -> list[int]:
    """Each weight of the type's grid, as its rank among the grid's values."""
    if type_name not in _GRID_TYPES:
        return []
    kind = getattr(gguf.quants, type_name)
    kind.init_grid()
    return [int(rank) for rank in np.searchsorted(kind.grid_map, kind.grid.ravel())]


def _norm(norm: Norm | None) -> native.Norm | None:
    return None if norm is None else native.Norm(norm.weight, norm.epsilon)


def _listed(values: Floats | None) -> list[float]:
    return [] if values is None else list(values.ravel().tolist())


class CpuBackend(Backend):
    maps_weights = True

    def __init__(self, threads: int, instruction_set: str | None = None) -> None:
        usable = native.instruction_sets()
        instruction_set = instruction_set or os.environ.get("SPEC_ISA") or usable[0]
        if instruction_set not in usable:
            raise SpecError(
                f"this processor cannot run {instruction_set!r}; set SPEC_ISA to {' or '.join(usable)}"
            )
        self.name = f"cpu ({instruction_set})"
        self.threads = threads
        self.weight_types = native.weight_types()
        self._device = native.Device(instruction_set, threads)

    def memory_for(self, tensor: StoredTensor) -> int:
        return (
            native.packed_bytes(tensor.type, tensor.rows, tensor.shape[-1])
            if tensor.rows > 1
            else tensor.nbytes
        )

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> native.Matrix:
        matrix = native.Matrix(self._device, tensor.type, tensor.rows, tensor.shape[-1], _grid(tensor.type))
        if mapped and tensor.map:
            matrix.borrow(tensor.map())
            return matrix
        for chunk in tensor.chunks(_VALUES_PER_READ, native.PANEL_ROWS):
            matrix.append(chunk)
        return matrix

    def borrowed(self, type_name: str, data: Bytes, columns: int) -> native.Matrix:
        """Over `data`, [rows, row bytes], with no memory of its own."""
        matrix = native.Matrix(self._device, type_name, len(data), columns, _grid(type_name))
        matrix.borrow(np.ascontiguousarray(data))
        return matrix

    def projection(
        self, parts: Sequence[native.Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> native.Projection:
        return native.Projection(self._device, parts, _norm(norm), _listed(bias))

    def draft_head(
        self, head: native.Matrix, stored: StoredTensor, norm: Norm
    ) -> Callable[[native.Rows], native.Rows]:
        if stored.shape[-1] % 32 or 8 * self.memory_for(stored) < _WIDE_HEAD_BITS * stored.size:
            return self.projection([head], norm)
        return native.DraftHead(self._device, head, _norm(norm))

    def gated_mlp(
        self, norm: Norm, gate: native.Matrix, up: native.Matrix, down: native.Matrix
    ) -> native.GatedMlp:
        return native.GatedMlp(self._device, _norm(norm), gate, up, down)

    def experts(
        self,
        norm: Norm,
        router: native.Matrix,
        routing: Routing,
        routed: Sequence[Sequence[native.Matrix]],
        shared: Sequence[Sequence[native.Matrix]],
        shared_gate: Floats | None,
    ) -> native.Experts:
        scoring = routing.used, routing.sigmoid, routing.normalised, routing.scale
        rule = native.Routing(*scoring, routing.groups, routing.groups_used, _listed(routing.bias))
        return native.Experts(self._device, _norm(norm), router, rule, routed, shared, _listed(shared_gate))

    def head_projection(self, heads: Sequence[native.Matrix], passed: int = 0) -> native.HeadProjection:
        return native.HeadProjection(self._device, heads, passed)

    def latent_attention(self, layer: int, heads: int, norm: Norm, scale: float) -> native.LatentAttention:
        return native.LatentAttention(self._device, layer, heads, _norm(norm), scale)

    def delta_net(
        self,
        layer: int,
        shape: DeltaShape,
        convolution: Floats,
        decay_rates: Floats,
        decay_biases: Floats,
        norm: Norm,
    ) -> native.DeltaNet:
        weights = _listed(convolution), _listed(decay_rates), _listed(decay_biases)
        return native.DeltaNet(self._device, layer, native.DeltaShape(*shape), *weights, _norm(norm))

    def recurrent_state(self, layers: int, shape: DeltaShape) -> native.RecurrentState:
        return native.RecurrentState(self._device, layers, native.DeltaShape(*shape))

    def attention(
        self,
        layer: int,
        heads: Heads,
        adjacent_pairs: bool,
        query_norm: Norm | None,
        key_norm: Norm | None,
        mask: Mask = CAUSAL,
        gated: bool = False,
    ) -> native.Attention:
        shape = heads.query, heads.key_value, heads.size
        return native.Attention(
            self._device,
            layer,
            *shape,
            adjacent_pairs,
            _norm(query_norm),
            _norm(key_norm),
            native.Mask(mask.window, mask.sees_later),
            gated,
        )

    def cache(
        self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE, latent: bool = False
    ) -> native.KvCache:
        keys, values = CACHE_BITS[types.keys], CACHE_BITS[types.values]
        bits = (0, keys) if latent else (keys, values)
        return native.KvCache(self._device, layers, heads.key_value, heads.size, *bits)

    def read_bandwidth(self, size: int, repeats: int = 5) -> float:
        return native.read_bandwidth(self._device, size, repeats)

    def batch(self, spans: Sequence[Span], rope: Rope) -> native.Batch:
        return native.Batch(spans, rope.frequencies, rope.magnitude, rope.axes)

    def take(self, source: native.Matrix | native.Rows, indices: Sequence[int]) -> native.Rows:
        return source.take(indices)

    def from_numpy(self, values: Floats) -> native.Rows:
        return native.Rows.from_numpy(values)

    def to_numpy(self, rows: native.Rows) -> Floats:
        return rows.numpy()
