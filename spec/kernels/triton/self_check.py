"""Runs each kernel that a model needs on a few rows, beside the reference back end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from spec.kernels.backend import Backend, RecurrentSpan, Span
from spec.kernels.native import native
from spec.kernels.operations import (
    AttentionSpec,
    CacheShape,
    CacheTypes,
    ConvolutionSpec,
    DeltaShape,
    DeltaSpec,
    ExpertBiases,
    ExpertsSpec,
    Heads,
    LatentSpec,
    LayerInputSpec,
    MlpSpec,
    Norm,
    Operation,
    Rope,
    Routing,
    ScalingSpec,
    options_of,
)
from spec.kernels.reference import ReferenceBackend
from spec.kernels.stored import Floats, StoredTensor
from spec.kernels.triton.batch import SPLIT_POSITIONS
from spec.kernels.triton.device import INTERPRETED
from spec.support.errors import first_line

# Of the largest output. Float16 inputs stay under a tenth of this.
TOLERANCE = 0.02
_CONTEXT = 5 if INTERPRETED else SPLIT_POSITIONS + 5
_TREE = [-1, 0, 0, 1, 2, 4]
_FREQUENCIES = tuple((0.5 ** np.arange(8)).tolist())

Spec = TypeVar("Spec", AttentionSpec, MlpSpec)
Case = Callable[[Backend], Sequence[Floats]]


def _values(*shape: int, seed: int = 0, mean: float = 0.0, spread: float = 1.0) -> Floats:
    return np.random.default_rng([seed, *shape]).normal(mean, spread, shape).astype(np.float32)


def _norm(size: int) -> Norm:
    return Norm(_values(size, mean=1, spread=0.2), 1e-6)


def _matrices(backend: Backend, count: int, rows: int, columns: int, seed: int = 0) -> list[Any]:
    return backend.matrices(
        StoredTensor.from_floats(_values(count * rows, columns, seed=seed, spread=columns**-0.5)), count
    )


def product_case(tensor: StoredTensor, rows: Sequence[int] = (3, 70)) -> Case:
    """Products with the first rows of a tensor."""
    count, columns = min(tensor.rows, 2 * native.PANEL_ROWS), tensor.shape[-1]
    sample = StoredTensor.from_bytes(tensor.type, (count, columns), tensor.read(0, count))

    def run(backend: Backend) -> list[Floats]:
        project = backend.projection([matrix := backend.matrix(sample)], _norm(columns))
        outputs = [project(backend.from_numpy(_values(each, columns))) for each in rows]
        return [*map(backend.to_numpy, [*outputs, backend.take(matrix, [count - 1, 0])])]

    return run


def mlp_case(spec: MlpSpec) -> Case:
    def run(backend: Backend) -> list[Floats]:
        norm = spec.norm or _norm(64)
        width = len(norm.weight)
        mlp = backend.gated_mlp(spec, *_matrices(backend, 3, width, width))
        x = backend.from_numpy(_values(3, width))
        return [backend.to_numpy(mlp(x)), backend.to_numpy(backend.normalisation(norm)(x))]

    return run


def experts_case(routing: Routing, count: int = 8, rows: int = 3, like: ExpertsSpec | None = None) -> Case:
    """With the options of `like`, or else with a shared gate."""
    samples: dict[str, Any] = {
        "shared_gate": _values(32, spread=0.2),
        "router_norm": Norm(_values(32), 1e-6),
        "router_bias": _values(count),
        "expert_scales": _values(count, mean=1, spread=0.2),
        "biases": ExpertBiases(*(_values(count, 32, seed=seed, spread=4) for seed in range(3))),
    }
    wanted = [name for name in samples if getattr(like, name) is not None] if like else ["shared_gate"]
    spec = replace(
        like or ExpertsSpec(_norm(32), routing),
        norm=_norm(32),
        routing=routing,
        **{name: samples[name] for name in wanted},
    )

    def run(backend: Backend) -> list[Floats]:
        routed = list(zip(*(_matrices(backend, count, 32, 32, seed) for seed in range(3)), strict=True))
        router, shared = _matrices(backend, 1, count, 32)[0], [_matrices(backend, 3, 32, 32)]
        mix = backend.experts(spec, router, routed, [] if spec.biases else shared)
        return [backend.to_numpy(mix(backend.from_numpy(_values(rows, 32))))]

    return run


def scaling_case(spec: ScalingSpec) -> Case:
    def run(backend: Backend) -> list[Floats]:
        x, added = (backend.from_numpy(_values(3, 70, seed=seed, spread=30)) for seed in (1, 2))
        scale = backend.scaling(spec)
        return [backend.to_numpy(scale(x)), backend.to_numpy(scale(x, added))]

    return run


def layer_input_case(size: int) -> Case:
    def run(backend: Backend) -> list[Floats]:
        given = (backend.from_numpy(_values(3, size * layers)) for layers in (1, 3, 2))
        return [backend.to_numpy(backend.layer_input(LayerInputSpec(_norm(size), size, 2.0))(*given))]

    return run


def convolution_case(filter_size: int, group_size: int) -> Case:
    """Of three sequences, one of which may be shorter than the filter."""

    def run(backend: Backend) -> list[Floats]:
        width, caches = 3 * group_size, (backend.cache([CacheShape(1, 32)]) for _ in range(3))
        convolve = backend.convolution(ConvolutionSpec(_values(filter_size, width), group_size, 2))
        spans = [Span(next(caches), 0, [*range(-1, rows - 1)], rows) for rows in (4, 1, 3)]
        x, added = (backend.from_numpy(_values(8, width, seed=seed)) for seed in (1, 2))
        given = x, backend.from_numpy(_values(8, 3 * filter_size + 5)), backend.batch(spans, [])
        return [backend.to_numpy(convolve(*given)), backend.to_numpy(convolve(*given, added))]

    return run


def _passes(
    backend: Backend,
    layer: Callable[[Any, Any], Any],
    width: int,
    span: Span,
    context: int,
    rope: Rope | None = None,
    chains_only: bool = False,
) -> Iterator[Floats]:
    """A prompt, a draft, and then a row after one of the draft's paths."""
    draft = ([-1, 0, 1, 2], [0, 1]) if chains_only else (_TREE, [0, 2, 4])
    for parents, path in ([*range(-1, context - 1)], range(context)), draft, ([-1], [0]):
        certain = parents is not draft[0]
        recurrent = span.recurrent and span.recurrent._replace(certain=certain)
        span = span._replace(parents=parents, fresh=len(parents), recurrent=recurrent)
        batch = backend.batch([span], [rope] if rope else [])
        yield backend.to_numpy(layer(backend.from_numpy(_values(len(parents), width)), batch))
        if recurrent and not certain:
            recurrent.state.keep(path, ())
        span.cache.keep(span.committed, path)
        span = span._replace(committed=span.committed + len(path))


def attention_case(spec: AttentionSpec, types: CacheTypes, context: int = 5) -> Case:
    def run(backend: Backend) -> list[Floats]:
        heads = spec.heads
        width = ((1 + spec.gated) * heads.query + 2 * heads.key_value) * heads.size
        # A layer of another shape comes first, so that this one has an offset in the pages.
        shape = CacheShape(heads.key_value, heads.size, window=spec.window)
        cache = backend.cache([CacheShape(1, 32, window=spec.window), shape], types)
        attend = backend.attention(1, replace(spec, reads_only=False, text_only=False))
        read, span = backend.attention(1, spec), Span(cache, 0, [], 0)
        reading = iter([not spec.text_only, True, True])  # no text comes before the prompt

        def layer(x: Any, batch: Any) -> Any:
            return read(attend(x, batch), batch) if spec.reads_only and next(reading) else attend(x, batch)

        return [*_passes(backend, layer, width, span, context, spec.rope, spec.sees_later)]

    return run


def latent_case(types: CacheTypes, rank: int = 32, heads: int = 2, context: int = 5) -> Case:
    def run(backend: Backend) -> list[Floats]:
        into_latent = backend.head_projection(_matrices(backend, heads, rank, 32), 16)
        entries = backend.projection(_matrices(backend, 1, rank + 16, heads * 48))
        rope = Rope(_FREQUENCIES, adjacent_pairs=True, first_channel=rank)
        attend = backend.latent_attention(0, LatentSpec(heads, _norm(rank), rope, 0.1))
        span = Span(backend.cache([CacheShape(1, rank + 16, rank)], types), 0, [], 0)

        def layer(x: Any, batch: Any) -> Any:
            return attend(into_latent(x), entries(x), batch)

        return [*_passes(backend, layer, heads * 48, span, context, rope)]

    return run


def delta_case(shape: DeltaShape, context: int = 5) -> Case:
    def run(backend: Backend) -> list[Floats]:
        heads, convolution = shape.value_heads, _values(shape.channels, shape.filter_size)
        rates = _values(heads, mean=-0.3, spread=0.05)
        recur = backend.delta_net(
            0, DeltaSpec(shape, convolution, rates, _values(heads), _norm(shape.value_size))
        )
        state, width = backend.recurrent_state(1, shape), shape.channels + heads * (shape.value_size + 2)
        span = Span(backend.cache([]), 0, [], 0, recurrent=RecurrentSpan(state))
        return [*_passes(backend, recur, width, span, context)]

    return run


def _with_sample_weights(spec: Spec, norm_size: int, heads: int = 0) -> Spec:
    """A model's own weights could make float16's rounding look like a fault."""
    fields = vars(spec).items()
    samples: dict[str, Any] = {name: _norm(norm_size) for name, value in fields if isinstance(value, Norm)}
    samples |= {name: _values(heads) for name, value in fields if isinstance(value, np.ndarray)}
    return replace(spec, **samples)


def case_for(operation: Operation, types: CacheTypes) -> tuple[str, Case]:
    """A small case with the same options as one of a model's operations, and its name."""
    types = CacheTypes(*("q8_0" if name == "q4_0" else name for name in types))
    options = f" ({', '.join(options_of(operation))})" if options_of(operation) else ""
    match operation:
        case AttentionSpec(heads=Heads(size=size)):
            small = _with_sample_weights(replace(operation, heads=Heads(4, 2, size)), size, 4)
            if operation.norms_span_heads:
                small = replace(small, query_norm=_norm(4 * size), key_norm=_norm(2 * size))
            if growth := operation.query_growth:
                small = replace(small, query_growth=growth._replace(period=3))
            if operation.query_norm:  # a scale that suits the model's own norms may not suit these
                small = replace(small, scale=operation.scale and min(operation.scale, 2 * size**-0.5))
            name = f"attention with heads of {size} over {'/'.join(types)}{options}"
            return name, attention_case(small, types, _CONTEXT)
        case LatentSpec():
            return f"latent attention over {types.keys}", latent_case(types, context=_CONTEXT)
        case DeltaSpec(shape=shape):
            return "the gated delta rule", delta_case(
                shape._replace(key_heads=1 + shape.grouped, value_heads=2 + 2 * shape.grouped)
            )
        case MlpSpec():
            return f"gated MLPs{options}", mlp_case(_with_sample_weights(operation, 64))
        case ExpertsSpec(routing=routing):
            return f"experts{options}", experts_case(Routing(2, routing.sigmoid, groups=2), like=operation)
        case ScalingSpec():
            return f"scaling{options}", scaling_case(operation)
        case LayerInputSpec(norm=norm):
            return "a layer's own input", layer_input_case(len(norm.weight))
        case ConvolutionSpec(base=base, group_size=size):
            return f"convolutions of {len(base)} rows in groups of {size}", convolution_case(len(base), size)


def error_of(case: Case, backend: Backend) -> float:
    """A case's largest error, as a share of its output's largest value."""
    pairs = zip(case(backend), case(ReferenceBackend(torch.get_num_threads())), strict=True)
    return float(np.max([abs(ours - right).max() / (abs(right).max() + 1e-30) for ours, right in pairs]))


def first_failure(backend: Backend, cases: Mapping[str, Case]) -> str | None:
    for kernel, case in cases.items():
        try:
            if not (error := error_of(case, backend)) < TOLERANCE:
                return f"the kernel for {kernel} is off by {error:.0%}"
        except Exception as fault:  # of the compiler or the driver, which may raise anything
            return f"the kernel for {kernel} failed ({first_line(fault)})"
    return None
