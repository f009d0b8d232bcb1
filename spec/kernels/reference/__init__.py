"""The operations in plain float32 torch: slow, readable, and the judge of the other back ends."""

from collections.abc import Callable, Sequence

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
    Projection,
    Rope,
    Routing,
    Span,
)
from spec.kernels.native import native
from spec.kernels.reference.attention import Attention, LatentAttention, ReferenceCache, SequenceRows
from spec.kernels.reference.delta_net import DeltaNet, ReferenceRecurrent
from spec.kernels.reference.rowwise import mlp, rms_norm, route
from spec.kernels.stored import Floats, StoredTensor


class ReferenceBackend(Backend):
    name = "reference"
    weight_types = native.weight_types()

    def __init__(self, threads: int) -> None:
        self.threads = threads
        torch.set_num_threads(threads)

    def memory_for(self, tensor: StoredTensor) -> int:
        return 4 * tensor.size

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Tensor:
        return torch.tensor(tensor.floats())

    def projection(
        self, parts: Sequence[Tensor], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        def project(x: Tensor, residual: Tensor | None = None) -> Tensor:
            normed = rms_norm(x, norm)
            out = torch.cat([normed @ part.T for part in parts], dim=1)
            if bias is not None:
                out += torch.tensor(bias)
            return out if residual is None else residual + out

        return project

    def gated_mlp(self, norm: Norm, gate: Tensor, up: Tensor, down: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda x: x + mlp(rms_norm(x, norm), (gate, up, down))

    def experts(
        self,
        norm: Norm,
        router: Tensor,
        routing: Routing,
        routed: Sequence[Sequence[Tensor]],
        shared: Sequence[Sequence[Tensor]],
        shared_gate: Floats | None,
    ) -> Callable[[Tensor], Tensor]:
        def mix(x: Tensor) -> Tensor:
            normed, out = rms_norm(x, norm), x.clone()
            chosen, weights = route(normed @ router.T, routing)
            for expert in sorted(set(chosen.flatten().tolist())):
                rows, places = torch.where(chosen == expert)
                out[rows] += weights[rows, places, None] * mlp(normed[rows], routed[expert])
            weight = 1 if shared_gate is None else (normed @ torch.tensor(shared_gate)).sigmoid()[:, None]
            for matrices in shared:
                out += weight * mlp(normed, matrices)
            return out

        return mix

    def head_projection(self, heads: Sequence[Tensor], passed: int = 0) -> Callable[[Tensor], Tensor]:
        stacked = torch.stack(list(heads))

        def project(x: Tensor) -> Tensor:
            inputs, rest = torch.split(x.reshape(len(x), len(stacked), -1), [stacked.shape[2], passed], dim=2)
            return torch.cat([torch.einsum("rhi,hoi->rho", inputs, stacked), rest], dim=2).flatten(1)

        return project

    def latent_attention(self, layer: int, heads: int, norm: Norm, scale: float) -> LatentAttention:
        return LatentAttention(layer, heads, norm, scale)

    def delta_net(
        self,
        layer: int,
        shape: DeltaShape,
        convolution: Floats,
        decay_rates: Floats,
        decay_biases: Floats,
        norm: Norm,
    ) -> DeltaNet:
        weights = torch.tensor(convolution), torch.tensor(decay_rates), torch.tensor(decay_biases)
        return DeltaNet(layer, shape, *weights, norm)

    def recurrent_state(self, layers: int, shape: DeltaShape) -> ReferenceRecurrent:
        return ReferenceRecurrent(torch.zeros(layers, shape.state_size))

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
        return Attention(layer, heads, adjacent_pairs, query_norm, key_norm, mask, gated)

    def cache(
        self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE, latent: bool = False
    ) -> ReferenceCache:
        return ReferenceCache(layers, heads, types, latent)

    def cache_format(self, types: CacheTypes) -> str:
        return "f32" if types == F16_CACHE else f"f32 from {super().cache_format(types)}"

    def batch(self, spans: Sequence[Span], rope: Rope) -> list[SequenceRows]:
        return [SequenceRows.of(span, rope) for span in spans]

    def take(self, source: Tensor, indices: Sequence[int]) -> Tensor:
        return source[list(indices)]

    def from_numpy(self, values: Floats) -> Tensor:
        return torch.tensor(values)

    def to_numpy(self, rows: Tensor) -> Floats:
        return rows.numpy()
