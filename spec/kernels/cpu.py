"""The native back end. A row's result is bit-identical whatever else shares its pass."""

import os
from collections.abc import Sequence

from spec.errors import SpecError
from spec.kernels.backend import Backend, Heads, Norm, Rope, Span
from spec.kernels.native import native
from spec.kernels.stored import Floats, StoredTensor

# Few enough that a chunk is still in the processor's cache when it is repacked.
_VALUES_PER_READ = 1 << 21


def _norm(norm: Norm | None) -> native.Norm | None:
    return None if norm is None else native.Norm(norm.weight, norm.epsilon)


class CpuBackend(Backend):
    cache_type, cache_bits = "f16", "<u2"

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
        return tensor.nbytes

    def matrix(self, tensor: StoredTensor) -> native.Matrix:
        matrix = native.Matrix(self._device, tensor.type, tensor.rows, tensor.shape[-1])
        for chunk in tensor.chunks(_VALUES_PER_READ, native.PANEL_ROWS):
            matrix.append(chunk)
        return matrix

    def projection(
        self, parts: Sequence[native.Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> native.Projection:
        return native.Projection(self._device, parts, _norm(norm), [] if bias is None else bias.tolist())

    def gated_mlp(
        self, norm: Norm, gate: native.Matrix, up: native.Matrix, down: native.Matrix
    ) -> native.GatedMlp:
        return native.GatedMlp(self._device, _norm(norm), gate, up, down)

    def attention(
        self, layer: int, heads: Heads, adjacent_pairs: bool, query_norm: Norm | None, key_norm: Norm | None
    ) -> native.Attention:
        shape = heads.query, heads.key_value, heads.size
        return native.Attention(
            self._device, layer, *shape, adjacent_pairs, _norm(query_norm), _norm(key_norm)
        )

    def cache(self, layers: int, heads: Heads) -> native.KvCache:
        return native.KvCache(self._device, layers, heads.key_value, heads.size)

    def batch(self, spans: Sequence[Span], rope: Rope) -> native.Batch:
        return native.Batch(spans, rope.frequencies, rope.magnitude)

    def take(self, source: native.Matrix | native.Rows, indices: Sequence[int]) -> native.Rows:
        return source.take(indices)

    def from_numpy(self, values: Floats) -> native.Rows:
        return native.Rows.from_numpy(values)

    def to_numpy(self, rows: native.Rows) -> Floats:
        return rows.numpy()
