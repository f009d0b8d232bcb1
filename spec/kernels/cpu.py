"""The native back end. A row's result is bit-identical whatever else shares its pass."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from spec.kernels.backend import Backend, Convolution, Forward, Mlp, Pass, Span
from spec.kernels.native import native
from spec.kernels.operations import (
    CACHE_BITS,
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
from spec.kernels.stored import Bytes, Floats, StoredTensor, empty_matrix
from spec.support.errors import SettingError, SpecError

# Few enough that a chunk is still in the processor's cache when it is repacked.
_VALUES_PER_READ = 1 << 21
# From this many bits for each weight, a draft model's head is worth a 4-bit copy.
_WIDE_HEAD_BITS = 6
_LEAST_AMX_ROWS = 16


def _norm(norm: Norm | None) -> native.Norm | None:
    return None if norm is None else native.Norm(norm)


def _listed(values: Floats | None) -> list[float]:
    return [] if values is None else list(values.ravel().tolist())


class CpuBackend(Backend):
    maps_weights = True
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

    def __init__(
        self,
        threads: int,
        instruction_set: str | None = None,
        nodes: Sequence[Sequence[int]] = (),
        amx: bool = False,
    ) -> None:
        """Each of the `nodes`, a list of processors, holds a slice of every matrix and has threads for it."""
        usable = native.instruction_sets()
        instruction_set = instruction_set or os.environ.get("SPEC_ISA") or usable[0]
        if instruction_set not in usable:
            raise SpecError(
                f"this processor cannot run {instruction_set!r}; set SPEC_ISA to {' or '.join(usable)}"
            )
        extras = [*["amx"] * amx, *[f"{len(nodes)} NUMA nodes"] * (len(nodes) > 1)]
        self.name = f"cpu ({', '.join([instruction_set, *extras])})"
        self.threads, self._nodes, self._amx = threads, len(nodes), amx
        self._device = native.Device(instruction_set, threads, nodes)
        if amx and not self._device.has_matrix_unit:
            raise SettingError(
                "amx", "needs Linux on a Xeon with AMX (Sapphire Rapids or later); leave it out"
            )

    @contextlib.contextmanager
    def reading(self, prompt_rows: int) -> Iterator[None]:
        """For one pass. AMX rounds differently, so it never serves one that only decodes or verifies."""
        if used := self._amx and prompt_rows >= _LEAST_AMX_ROWS:
            self._device.use_matrix_unit(True)
        try:
            yield
        finally:
            if used:
                self._device.use_matrix_unit(False)

    def run_pass(self, forward: Forward, work: Pass) -> list[native.Rows]:
        with self.reading(work.prompt_rows):
            return super().run_pass(forward, work)

    def hold_experts(self, size: int) -> None:
        self._device.expert_room = size

    def time_jobs(self, from_now_on: bool) -> list[tuple[int, float]]:
        """The tasks and the seconds of each job since the last call. Each ends in a barrier."""
        return self._device.time_jobs(from_now_on)

    def memory_for(self, tensor: StoredTensor) -> int:
        return (
            native.packed_bytes(tensor.type, tensor.rows, tensor.shape[-1])
            if tensor.rows > 1
            else tensor.nbytes
        )

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> native.Matrix:
        matrix = empty_matrix(self._device, tensor.type, tensor.rows, tensor.shape[-1])
        if mapped and tensor.map:
            matrix.borrow(tensor.map())
            return matrix
        for chunk in tensor.chunks(_VALUES_PER_READ, native.PANEL_ROWS):
            matrix.append(chunk)
        return matrix

    def matrix_rows(self, matrix: native.Matrix, first: int, end: int) -> native.Matrix:
        return matrix.part(first, end)

    def borrowed(self, type_name: str, data: Bytes, columns: int) -> native.Matrix:
        """A matrix over `data`, [rows, row bytes], with no memory of its own."""
        matrix = empty_matrix(self._device, type_name, len(data), columns)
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

    def normalisation(self, norm: Norm) -> native.Normalisation:
        return native.Normalisation(self._device, native.Norm(norm))

    def scaling(self, spec: ScalingSpec) -> native.Scaling:
        return native.Scaling(self._device, spec.factor, spec.soft_cap)

    def layer_input(self, spec: LayerInputSpec) -> native.LayerInput:
        return native.LayerInput(self._device, native.Norm(spec.norm), spec.first_column, spec.table_scale)

    def gated_mlp(
        self, spec: MlpSpec, gate: native.Matrix, up: native.Matrix, down: native.Matrix
    ) -> native.GatedMlp:
        return native.GatedMlp(self._device, native.MlpSpec(spec), gate, up, down)

    def experts(
        self, spec: ExpertsSpec, router: native.Matrix | None, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> native.Experts:
        """Without a router, they can only `mix` by another device's choices."""
        return native.Experts(self._device, native.ExpertsSpec(spec), router, routed, shared)

    def head_projection(self, heads: Sequence[native.Matrix], passed: int = 0) -> native.HeadProjection:
        return native.HeadProjection(self._device, heads, passed)

    def convolution(self, spec: ConvolutionSpec) -> Convolution:
        return native.Convolution(_listed(spec.base), spec.base.shape[1], spec.group_size, spec.first_column)

    def attention(self, layer: int, spec: AttentionSpec) -> native.Attention:
        return native.Attention(self._device, layer, native.AttentionSpec(spec))

    def latent_attention(self, layer: int, spec: LatentSpec) -> native.LatentAttention:
        norm, rope = native.Norm(spec.norm), native.Rope(spec.rope)
        return native.LatentAttention(self._device, layer, spec.heads, norm, rope, spec.scale)

    def delta_net(self, layer: int, spec: DeltaSpec) -> native.DeltaNet:
        weights = _listed(spec.convolution), _listed(spec.decay_rates), _listed(spec.decay_biases)
        return native.DeltaNet(
            self._device, layer, native.DeltaShape(*spec.shape), *weights, _norm(spec.norm)
        )

    def recurrent_state(self, layers: int, shape: DeltaShape) -> native.RecurrentState:
        return native.RecurrentState(self._device, layers, native.DeltaShape(*shape))

    def cache(self, shapes: Sequence[CacheShape], types: CacheTypes = F16_CACHE) -> native.KvCache:
        keys, values = CACHE_BITS[types.keys], CACHE_BITS[types.values]
        # The kernels keep a latent as a value that has no key.
        layers = [
            (heads, size, 0, keys, False) if latent_rank else (heads, size, keys, values, window > 0)
            for heads, size, latent_rank, window in shapes
        ]
        return native.KvCache(self._device, layers)

    def read_bandwidth(self, size: int, repeats: int = 5) -> float:
        return native.read_bandwidth(self._device, size, repeats)

    def node_bandwidths(self, size: int, repeats: int = 5) -> list[float]:
        return native.node_bandwidths(self._device, size, repeats) if self._nodes > 1 else []

    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> native.Batch:
        return native.Batch(spans)

    def take(self, source: native.Matrix | native.Rows, indices: Sequence[int]) -> native.Rows:
        return source.take(indices)

    def from_numpy(self, values: Floats) -> native.Rows:
        return native.Rows.from_numpy(values)

    def to_numpy(self, rows: native.Rows) -> Floats:
        return rows.numpy()
