"""The operations as Triton kernels. Weights stay quantized, and products and attention take float16."""

import copy
import functools
import logging
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from spec.kernels.backend import Backend, Mlp, Passes, Resident, Span
from spec.kernels.cpu import CpuBackend
from spec.kernels.gpu_formats import PANEL, matrix_bytes
from spec.kernels.native import native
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
from spec.kernels.scores import Scores
from spec.kernels.stored import Floats, StoredTensor
from spec.kernels.triton.attention import Attention, LatentAttention
from spec.kernels.triton.batch import Batch, Sizes
from spec.kernels.triton.cache import PagedCache
from spec.kernels.triton.compiling import show_progress
from spec.kernels.triton.convolution import DynamicConvolution
from spec.kernels.triton.delta_net import DeltaNet, RecurrentState
from spec.kernels.triton.device import Gpu, pieces
from spec.kernels.triton.elementwise import LayerInput, Scaling
from spec.kernels.triton.experts import Experts, SharedExperts
from spec.kernels.triton.graphs import GraphedPasses, table_of
from spec.kernels.triton.products import GatedMlp, HeadProjection, Projection
from spec.kernels.triton.rowwise import DeviceNorm as DeviceNorm
from spec.kernels.triton.rowwise import Normalisation, Rows, indices_on
from spec.kernels.triton.rowwise import prepare as prepare
from spec.kernels.triton.scores import DeviceScores, PassLogits
from spec.kernels.triton.weights import Matrix, Stack, embed

log = logging.getLogger(__name__)

_BYTES_PER_UPLOAD = 32 << 20


@functools.cache
def _note_q4_cache() -> None:
    log.warning("a GPU has no q4_0 cache, so its layers use q8_0")


class TritonBackend(Backend):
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

    def __init__(self, gpu: Gpu, host: CpuBackend) -> None:
        """The `host` repacks the weights."""
        self.gpu, self.host = gpu, host
        self.name, self.threads = f"triton ({gpu.name})", host.threads
        self.torch_device = str(gpu.where)
        show_progress()

    def memory_for(self, tensor: StoredTensor) -> int:
        return matrix_bytes(tensor.type, tensor.rows, tensor.shape[-1]) if tensor.rows > 1 else tensor.nbytes

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        return 0

    def read_bandwidth(self, size: int, repeats: int = 5) -> float | None:
        if not self.gpu.real:
            return None
        values = self.gpu.empty(min(size, self.gpu.free_memory() // 2) // 4).zero_()
        return values.nbytes / self.gpu.seconds(values.sum, repeats)

    def passes(self) -> Passes:
        return GraphedPasses(self.gpu)

    def scores(self, logits: Rows, tokens: int) -> Scores:
        return DeviceScores(PassLogits(self.gpu, logits.settled()[:, :tokens]), range(len(logits)))

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Matrix:
        return self.matrices(tensor, 1)[0]

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Matrix]:
        columns = tensor.shape[-1]
        stack = Stack(self.gpu, tensor.type, count, tensor.rows // count, columns)
        stack.data, first = stack.room(count), 0
        for part in tensor.split(count):
            for chunk in part.chunks(_BYTES_PER_UPLOAD * part.size // part.nbytes, PANEL):
                panels = self.gpu.empty(
                    native.packed_bytes(tensor.type, len(chunk), columns), dtype=torch.uint8
                )
                self.gpu.fill(panels, self.host.borrowed(tensor.type, chunk, columns).read_panels)
                stack.repack(panels, stack.data[first:])
                first += pieces(len(chunk), PANEL) * stack.panel_bytes
        self.gpu.wait()  # or pinned memory could pile up
        return [Matrix(stack, place) for place in range(count)]

    def matrix_rows(self, matrix: Matrix, first: int, end: int) -> Matrix:
        whole = matrix.stack
        stack = Stack(self.gpu, whole.type, 1, end - first, whole.columns)
        if whole.data is None:
            stack.lent = [whole.lent[matrix.place].part(first, end)]
        else:
            stack.data = matrix.data[first // PANEL * whole.panel_bytes :]
        return Matrix(stack)

    def lent(self, tensor: StoredTensor, matrices: Sequence[native.Matrix]) -> list[Matrix]:
        """Matrices that stay with the host, and are copied over each time that they are used."""
        stack = Stack(self.gpu, tensor.type, len(matrices), tensor.rows // len(matrices), tensor.shape[-1])
        stack.lent = matrices
        return [Matrix(stack, place) for place in range(len(matrices))]

    def visiting(self, matrix: Matrix) -> Matrix:
        """Another GPU's matrix, which is copied over each time that it is used."""
        stack = copy.copy(matrix.stack)
        stack.gpu = self.gpu
        return Matrix(stack, matrix.place)

    def projection(
        self, parts: Sequence[Matrix], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        return Projection(self.gpu, parts, norm, bias)

    def normalisation(self, norm: Norm) -> Normalisation:
        return Normalisation(self.gpu, norm)

    def scaling(self, spec: ScalingSpec) -> Scaling:
        return Scaling(self.gpu, spec)

    def layer_input(self, spec: LayerInputSpec) -> LayerInput:
        return LayerInput(self.gpu, spec)

    def gated_mlp(self, spec: MlpSpec, gate: Matrix, up: Matrix, down: Matrix) -> GatedMlp:
        return GatedMlp(self.gpu, spec, gate, up, down)

    def shared_experts(self, spec: ExpertsSpec, shared: Sequence[Mlp]) -> SharedExperts:
        gate = (
            None
            if spec.shared_gate is None
            else self.matrix(StoredTensor.from_floats(spec.shared_gate[None]))
        )
        return SharedExperts(self.gpu, spec, shared, gate)

    def experts(
        self, spec: ExpertsSpec, router: Matrix, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> Experts:
        return Experts(self.gpu, spec, router, routed, self.shared_experts(spec, shared))

    def head_projection(self, heads: Sequence[Matrix], passed: int = 0) -> HeadProjection:
        return HeadProjection(self.gpu, heads, passed)

    def convolution(self, spec: ConvolutionSpec) -> DynamicConvolution:
        return DynamicConvolution(self.gpu, spec)

    def attention(self, layer: int, spec: AttentionSpec) -> Attention:
        return Attention(self.gpu, layer, spec)

    def latent_attention(self, layer: int, spec: LatentSpec) -> LatentAttention:
        return LatentAttention(self.gpu, layer, spec)

    def delta_net(self, layer: int, spec: DeltaSpec) -> DeltaNet:
        return DeltaNet(self.gpu, layer, spec)

    def recurrent_state(self, layers: int, shape: DeltaShape) -> RecurrentState:
        return RecurrentState.zeros(self.gpu, layers, shape)

    def cache(self, shapes: Sequence[CacheShape], types: CacheTypes = F16_CACHE) -> PagedCache:
        if "q4_0" in types:
            _note_q4_cache()
        return PagedCache(self.gpu, shapes, types)

    def cache_format(self, types: CacheTypes) -> str:
        return f"triton {super().cache_format(types)}"

    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> Batch:
        table = table_of(spans, Sizes.of(spans, ropes))
        return Batch(self.gpu.send(table.words()), table, cast(PagedCache, spans[0].cache).layers)

    def take(self, source: Matrix | Rows, indices: Sequence[int] | Tensor) -> Rows:
        if isinstance(source, Rows):
            return source.take(indices)
        return Rows(self.gpu, embed(source, indices_on(self.gpu, indices, source.stack.rows)))

    def resident(self, rows: Rows) -> Rows:
        return rows

    def holds(self, rows: Resident) -> bool:
        return cast(Rows, rows).gpu is self.gpu

    def from_resident(self, rows: Resident) -> Rows:
        return Rows(self.gpu, cast(Rows, rows).settled().to(self.gpu.where))

    def from_numpy(self, values: Floats) -> Rows:
        return Rows(self.gpu, self.gpu.send(values))

    def to_numpy(self, rows: Rows) -> Floats:
        return rows.numpy()

    def from_torch(self, values: Tensor) -> Rows:
        return Rows(self.gpu, values.detach().to(self.gpu.where).float().contiguous())

    def to_torch(self, rows: Rows) -> Tensor:
        return rows.settled()

    def all_to_numpy(self, several: Sequence[Rows]) -> list[Floats]:
        return self.gpu.fetch([rows.settled() for rows in several])
