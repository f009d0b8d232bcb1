"""Runs each kernel that a model needs on a few rows, beside the reference back end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from spec.kernels.backend import (
    Backend,
    CacheTypes,
    DeltaShape,
    Heads,
    Norm,
    RecurrentSpan,
    Rope,
    Routing,
    Span,
)
from spec.kernels.native import native
from spec.kernels.reference import ReferenceBackend
from spec.kernels.stored import Floats, StoredTensor
from spec.support.errors import first_line

# Of the largest output. Float16 inputs stay under a tenth of this.
TOLERANCE = 0.02
_TREE = [-1, 0, 0, 1, 2, 4]
_ROPE = Rope(tuple(0.5 ** np.arange(8)))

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
    """On the first rows of a tensor."""
    count, columns = min(tensor.rows, 2 * native.PANEL_ROWS), tensor.shape[-1]
    sample = StoredTensor.from_bytes(tensor.type, (count, columns), tensor.read(0, count))

    def run(backend: Backend) -> list[Floats]:
        project = backend.projection([matrix := backend.matrix(sample)], _norm(columns))
        outputs = [project(backend.from_numpy(_values(each, columns))) for each in rows]
        return [*map(backend.to_numpy, [*outputs, backend.take(matrix, [count - 1, 0])])]

    return run


def mlp_case(backend: Backend) -> list[Floats]:
    mlp = backend.gated_mlp(_norm(64), *_matrices(backend, 3, 64, 64))
    return [backend.to_numpy(mlp(backend.from_numpy(_values(3, 64))))]


def experts_case(routing: Routing, count: int = 8, rows: int = 3) -> Case:
    def run(backend: Backend) -> list[Floats]:
        routed = list(zip(*(_matrices(backend, count, 32, 32, seed) for seed in range(3)), strict=True))
        router, shared = _matrices(backend, 1, count, 32)[0], [_matrices(backend, 3, 32, 32)]
        mix = backend.experts(_norm(32), router, routing, routed, shared, _values(32, spread=0.2))
        return [backend.to_numpy(mix(backend.from_numpy(_values(rows, 32))))]

    return run


def _passes(
    backend: Backend,
    layer: Callable[[Any, Any], Any],
    width: int,
    span: Span,
    context: int,
    rope: Rope = _ROPE,
) -> Iterator[Floats]:
    """A prompt, a tree, and then a row after one of the tree's paths."""
    for parents, path in ([*range(-1, context - 1)], range(context)), (_TREE, [0, 2, 4]), ([-1], [0]):
        certain = parents is not _TREE
        recurrent = span.recurrent and span.recurrent._replace(certain=certain)
        span = span._replace(parents=parents, fresh=len(parents), recurrent=recurrent)
        batch = backend.batch([span], rope)
        yield backend.to_numpy(layer(backend.from_numpy(_values(len(parents), width)), batch))
        if recurrent and not certain:
            recurrent.state.keep(path, ())
        span.cache.keep(span.committed, path)
        span = span._replace(committed=span.committed + len(path))


def attention_case(heads: Heads, types: CacheTypes, context: int = 5, **options: Any) -> Case:
    def run(backend: Backend) -> list[Floats]:
        adjacent, norm = not options.get("gated"), _norm(heads.size)
        attend = backend.attention(1, heads, adjacent, norm, norm, **options)
        width = ((2 - adjacent) * heads.query + 2 * heads.key_value) * heads.size
        rope = Rope(_ROPE.frequencies[: heads.size // 2], 1.1)
        return [
            *_passes(backend, attend, width, Span(backend.cache(2, heads, types), 0, [], 0), context, rope)
        ]

    return run


def latent_case(types: CacheTypes, rank: int = 32, heads: int = 2, context: int = 5) -> Case:
    def run(backend: Backend) -> list[Floats]:
        into_latent = backend.head_projection(_matrices(backend, heads, rank, 32), 16)
        entries = backend.projection(_matrices(backend, 1, rank + 16, heads * 48))
        attend, cache = backend.latent_attention(0, heads, _norm(rank), 0.1), Heads(heads, 1, rank + 16)
        span = Span(backend.cache(1, cache, types, latent=True), 0, [], 0)
        return [
            *_passes(backend, lambda x, b: attend(into_latent(x), entries(x), b), heads * 48, span, context)
        ]

    return run


def delta_case(shape: DeltaShape, context: int = 5) -> Case:
    def run(backend: Backend) -> list[Floats]:
        heads, taps = shape.value_heads, _values(shape.channels, shape.taps)
        recur = backend.delta_net(
            0, shape, taps, _values(heads, mean=-0.3, spread=0.05), _values(heads), _norm(shape.value_size)
        )
        state, width = backend.recurrent_state(1, shape), shape.channels + heads * (shape.value_size + 2)
        span = Span(backend.cache(1, Heads(1, 1, 32)), 0, [], 0, recurrent=RecurrentSpan(state))
        return [*_passes(backend, recur, width, span, context)]

    return run


def error_of(case: Case, backend: Backend) -> float:
    """The largest, as a share of its output's largest value."""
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
