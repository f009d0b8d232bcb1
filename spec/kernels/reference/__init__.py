"""The operations in plain float32 torch: slow, readable, and the judge of the other back ends."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spec.kernels.backend import Backend, Convolution, Mlp, Projection, Span
from spec.kernels.native import native as native
from spec.kernels.operations import CACHE_BITS as CACHE_BITS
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
    Rope,
    ScalingSpec,
)
from spec.kernels.operations import Heads as Heads
from spec.kernels.operations import Routing as Routing
from spec.kernels.operations import options_of as options_of
from spec.kernels.reference.attention import Attention, LatentAttention, ReferenceCache, SequenceRows
from spec.kernels.reference.convolution import convolve
from spec.kernels.reference.delta_net import DeltaNet, ReferenceRecurrent
from spec.kernels.reference.rowwise import gated, mlp, rms_norm, route
from spec.kernels.stored import Floats, StoredTensor


class ReferenceBackend(Backend):
    name = "reference"
    runs = {  # noqa: RUF012 (never changed)
        AttentionSpec: (
            "rope", "query_norm", "key_norm", "scale", "soft_cap", "sinks", "window", "sees_later", "gated",
            "value_norm", "norms_span_heads", "query_growth", "reads_only", "text_only",
        ),
        LatentSpec: (),
        DeltaSpec: (),
        MlpSpec: ("activation=gelu", "output_norm", "no_residual"),
        ExpertsSpec: (
            "shared_gate", "activation=gelu", "activation=clamped", "router_norm", "router_bias",
            "expert_scales", "biases", "no_residual",
        ),
        ConvolutionSpec: (),
        ScalingSpec: ("soft_cap",),
        LayerInputSpec: (),
    }  # fmt: skip

    def __init__(self, threads: int) -> None:
        self.threads = threads
        torch.set_num_threads(threads)

    def memory_for(self, tensor: StoredTensor) -> int:
        return 4 * tensor.size

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Tensor:
        return torch.tensor(tensor.floats())

    def matrix_rows(self, matrix: Tensor, first: int, end: int) -> Tensor:
        return matrix[first:end]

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

    def normalisation(self, norm: Norm) -> Projection:
        def normalise(x: Tensor, residual: Tensor | None = None) -> Tensor:
            return rms_norm(x, norm) if residual is None else residual + rms_norm(x, norm)

        return normalise

    def scaling(self, spec: ScalingSpec) -> Projection:
        def scale(x: Tensor, residual: Tensor | None = None) -> Tensor:
            out = (
                spec.soft_cap * (spec.factor * x / spec.soft_cap).tanh() if spec.soft_cap else spec.factor * x
            )
            return out if residual is None else residual + out

        return scale

    def layer_input(self, spec: LayerInputSpec) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        own = slice(spec.first_column, spec.first_column + len(spec.norm.weight))
        return lambda gates, projected, looked_up: gated(
            gates, rms_norm(projected[:, own], spec.norm) + spec.table_scale * looked_up[:, own], "gelu"
        )

    def gated_mlp(self, spec: MlpSpec, gate: Tensor, up: Tensor, down: Tensor) -> Callable[[Tensor], Tensor]:
        def add(x: Tensor) -> Tensor:
            out = rms_norm(mlp(rms_norm(x, spec.norm), (gate, up, down), spec.activation), spec.output_norm)
            return out if spec.no_residual else x + out

        return add

    def experts(
        self, spec: ExpertsSpec, router: Tensor, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> Callable[[Tensor], Tensor]:
        def mix(x: Tensor) -> Tensor:
            normed, out = rms_norm(x, spec.norm), torch.zeros_like(x) if spec.no_residual else x.clone()
            logits = rms_norm(x, spec.router_norm or spec.norm) @ router.T
            if spec.router_bias is not None:
                logits += torch.tensor(spec.router_bias)
            chosen, weights = route(logits, spec.routing)
            if spec.expert_scales is not None:
                weights *= torch.tensor(spec.expert_scales)[chosen]
            for expert in sorted(set(chosen.flatten().tolist())):
                rows, places = torch.where(chosen == expert)
                biases = spec.biases and [each[expert] for each in spec.biases]
                out[rows] += weights[rows, places, None] * mlp(
                    normed[rows], routed[expert], spec.activation, biases
                )
            gate = spec.shared_gate
            weight = 1 if gate is None else (normed @ torch.tensor(gate)).sigmoid()[:, None]
            for matrices in shared:
                out += weight * mlp(normed, matrices, spec.activation)
            return out

        return mix

    def head_projection(self, heads: Sequence[Tensor], passed: int = 0) -> Callable[[Tensor], Tensor]:
        stacked = torch.stack(list(heads))

        def project(x: Tensor) -> Tensor:
            inputs, rest = torch.split(x.reshape(len(x), len(stacked), -1), [stacked.shape[2], passed], dim=2)
            return torch.cat([torch.einsum("rhi,hoi->rho", inputs, stacked), rest], dim=2).flatten(1)

        return project

    def convolution(self, spec: ConvolutionSpec) -> Convolution:
        return functools.partial(convolve, spec)

    def attention(self, layer: int, spec: AttentionSpec) -> Attention:
        return Attention(layer, spec)

    def latent_attention(self, layer: int, spec: LatentSpec) -> LatentAttention:
        return LatentAttention(layer, spec)

    def delta_net(self, layer: int, spec: DeltaSpec) -> DeltaNet:
        convolution, rates, biases = map(
            torch.tensor, (spec.convolution, spec.decay_rates, spec.decay_biases)
        )
        return DeltaNet(layer, spec.shape, convolution, rates, biases, spec.norm)

    def recurrent_state(self, layers: int, shape: DeltaShape) -> ReferenceRecurrent:
        return ReferenceRecurrent(torch.zeros(layers, shape.state_size))

    def cache(self, shapes: Sequence[CacheShape], types: CacheTypes = F16_CACHE) -> ReferenceCache:
        return ReferenceCache(shapes, types)

    def cache_format(self, types: CacheTypes) -> str:
        return "f32" if types == F16_CACHE else f"f32 from {super().cache_format(types)}"

    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> list[SequenceRows]:
        return [SequenceRows.of(span) for span in spans]

    def take(self, source: Tensor, indices: Sequence[int]) -> Tensor:
        return source[list(indices)]

    def from_numpy(self, values: Floats) -> Tensor:
        return torch.tensor(values)

    def to_numpy(self, rows: Tensor) -> Floats:
        return rows.numpy()
