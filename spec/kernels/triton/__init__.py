"""The operations as Triton kernels. Weights stay quantized, and products and attention take float16."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from spec.kernels.backend import (
    CAUSAL,
    F16_CACHE,
    Backend,
    CacheTypes,
    DeltaShape,
    Heads,
    Mask,
    Norm,
    Passes,
    Rope,
    Routing,
    Span,
)
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.stored import Floats, StoredTensor
from spec.kernels.triton.attention import Attention, LatentAttention
from spec.kernels.triton.batch import Batch, Sizes
from spec.kernels.triton.cache import PagedCache
from spec.kernels.triton.delta_net import DeltaNet, RecurrentState
from spec.kernels.triton.device import Gpu
from spec.kernels.triton.experts import Experts, SharedExperts
from spec.kernels.triton.graphs import GraphedPasses, table_of
from spec.kernels.triton.products import HeadProjection, Projection, add_mlp
from spec.kernels.triton.rowwise import DeviceNorm, copy_rows, prepare
from spec.kernels.triton.weights import Matrix, Stack, embed

log = logging.getLogger(__name__)

_BYTES_PER_UPLOAD = 32 << 20


@functools.cache
def _note_q4_cache() -> None:
    log.warning("a GPU has no q4_0 cache, so its layers use q8_0")


class TritonBackend(Backend):
    def __init__(self, gpu: Gpu, host: CpuBackend) -> None:
        """The `host` repacks the weights."""
        self.gpu, self._host = gpu, host
        self.name, self.threads, self.weight_types = f"triton ({gpu.name})", host.threads, host.weight_types

    def memory_for(self, tensor: StoredTensor) -> int:
        return self._host.memory_for(tensor)

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        return 0

    def read_bandwidth(self, size: int, repeats: int = 5) -> float | None:
        if not self.gpu.real:
            return None
        values = self.gpu.empty(min(size, self.gpu.free_memory() // 2) // 4).zero_()
        return values.nbytes / self.gpu.seconds(values.sum, repeats)

    def passes(self) -> Passes:
        return GraphedPasses(self.gpu)

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Matrix:
        return self.matrices(tensor, 1)[0]

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Matrix]:
        columns = tensor.shape[-1]
        stack = Stack(self.gpu, tensor.type, count, tensor.rows // count, columns)
        stack.data = self.gpu.empty(count, stack.matrix_bytes, dtype=torch.uint8)
        for data, part in zip(stack.data, tensor.split(count), strict=True):
            first = 0
            for chunk in part.chunks(_BYTES_PER_UPLOAD * part.size // part.nbytes, native.PANEL_ROWS):
                size = native.packed_bytes(tensor.type, len(chunk), columns)
                self.gpu.fill(
                    data[first : first + size], self._host.borrowed(tensor.type, chunk, columns).read_panels
                )
                first += size
        self.gpu.wait()  # or pinned memory could pile up
        return [Matrix(stack, place) for place in range(count)]

    def lent(self, tensor: StoredTensor, matrices: Sequence[native.Matrix]) -> list[Matrix]:
        """Matrices that stay with the host, and are copied over each time that they are used."""
        stack = Stack(self.gpu, tensor.type, len(matrices), tensor.rows // len(matrices), tensor.shape[-1])
        stack.lent = matrices
        return [Matrix(stack, place) for place in range(len(matrices))]

    def projection(
        self, parts: Sequence[Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        return Projection(self.gpu, parts, norm, bias)

    def gated_mlp(self, norm: Norm, gate: Matrix, up: Matrix, down: Matrix) -> Callable[[Tensor], Tensor]:
        gpu, weight = self.gpu, DeviceNorm.of(self.gpu, norm)
        return lambda x: add_mlp(gpu, (gate, up, down), prepare(gpu, x, weight), x)

    def shared_experts(
        self, norm: Norm, shared: Sequence[Sequence[Matrix]], gate: Floats | None
    ) -> SharedExperts:
        row = None if gate is None else self.matrix(StoredTensor.from_floats(gate[None]))
        return SharedExperts(self.gpu, norm, shared, row)

    def experts(
        self,
        norm: Norm,
        router: Matrix,
        routing: Routing,
        routed: Sequence[Sequence[Matrix]],
        shared: Sequence[Sequence[Matrix]],
        shared_gate: Floats | None,
    ) -> Experts:
        return Experts(self.gpu, router, routing, routed, self.shared_experts(norm, shared, shared_gate))

    def head_projection(self, heads: Sequence[Matrix], passed: int = 0) -> HeadProjection:
        return HeadProjection(self.gpu, heads, passed)

    def latent_attention(self, layer: int, heads: int, norm: Norm, scale: float) -> LatentAttention:
        return LatentAttention(self.gpu, layer, heads, norm, scale)

    def delta_net(
        self,
        layer: int,
        shape: DeltaShape,
        convolution: Floats,
        decay_rates: Floats,
        decay_biases: Floats,
        norm: Norm,
    ) -> DeltaNet:
        return DeltaNet(self.gpu, layer, shape, (convolution, decay_rates, decay_biases), norm)

    def recurrent_state(self, layers: int, shape: DeltaShape) -> RecurrentState:
        return RecurrentState.zeros(self.gpu, layers, shape)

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
        return Attention(self.gpu, layer, heads, adjacent_pairs, (query_norm, key_norm), mask, gated)

    def cache(
        self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE, latent: bool = False
    ) -> PagedCache:
        if "q4_0" in types:
            _note_q4_cache()
        return PagedCache(self.gpu, layers, heads, types, latent)

    def cache_format(self, types: CacheTypes) -> str:
        return f"triton {super().cache_format(types)}"

    def batch(self, spans: Sequence[Span], rope: Rope) -> Batch:
        table = table_of(spans, rope, Sizes.of(spans, rope, 0))
        return Batch(self.gpu.send(table.words()), table, cast(PagedCache, spans[0].cache))

    def take(self, source: Matrix | Tensor, indices: Sequence[int] | Tensor) -> Tensor:
        """Indices that are on the GPU already have been checked."""
        if not isinstance(indices, Tensor):
            size = source.stack.rows if isinstance(source, Matrix) else len(source)
            if not all(0 <= index < size for index in indices):
                raise ValueError("an index is out of range")
            indices = self.gpu.send(np.array(indices, np.int64))
        if isinstance(source, Matrix):
            return embed(source, indices)
        return copy_rows(self.gpu, source, indices, self.gpu.empty(len(indices), source.shape[1]))

    def from_numpy(self, values: Floats) -> Tensor:
        return self.gpu.send(values)

    def to_numpy(self, rows: Tensor) -> Floats:
        return self.gpu.fetch([rows])[0]
