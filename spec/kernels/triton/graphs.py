"""Runs a model's passes. Short ones are padded to a few sizes, recorded once as CUDA graphs, and replayed."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from spec.kernels.backend import Forward, Pass, Rope, Span
from spec.kernels.stored import Floats
from spec.kernels.triton.batch import Batch, Sizes, Table
from spec.kernels.triton.cache import PagedCache
from spec.kernels.triton.delta_net import RecurrentState
from spec.kernels.triton.device import Gpu, power_of_two
from spec.support.errors import first_line

log = logging.getLogger(__name__)

ROW_BUCKETS = (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
MAX_GRAPHS = 48  # for each model; the one that was used longest ago gives way


def table_of(spans: Sequence[Span], rope: Rope, sizes: Sizes) -> Table:
    table, first_row = Table(sizes), 0
    for index, span in enumerate(spans):
        table.add(index, first_row, span, rope)
        if span.recurrent:
            cast(RecurrentState, span.recurrent.state).add_to(table, index, first_row, span)
        first_row += span.fresh
    return table


def _bucket(rows: int) -> int:
    return next(size for size in ROW_BUCKETS if size >= rows)


class _Graph(NamedTuple):
    words: Tensor  # where it reads its table
    outputs: list[Tensor]
    replay: Callable[[], None]


class GraphedPasses:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._capturing = gpu, gpu.captures
        self._pool = gpu.new_pool()  # one graph's outputs are fetched before another runs
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, forward: Forward, work: Pass) -> list[Floats]:
        gpu, sizes = self._gpu, Sizes.of(work.spans, work.rope, len(work.scored))
        if recorded := self._capturing and work.repeatable and sizes.rows <= ROW_BUCKETS[-1]:
            padded = _bucket(sizes.rows), _bucket(sizes.scored), power_of_two(sizes.splits)
            sizes = Sizes(sizes.sequences, *padded, sizes.pairs)
        table, cache = table_of(work.spans, work.rope, sizes), cast(PagedCache, work.spans[0].cache)
        table.tokens[: len(work.tokens)], table.scored[: len(work.scored)] = work.tokens, work.scored
        words, key = table.words(), (sizes, work.taps, cache.keys, cache.values)

        def fetched(outputs: list[Tensor]) -> list[Floats]:
            return gpu.fetch(
                [outputs[0][: len(work.scored)], *(tap[: len(work.tokens)] for tap in outputs[1:])]
            )

        if recorded and (graph := self._graphs.pop(key, None)) and len(words) <= len(graph.words):
            self._graphs[key] = graph
            gpu.send(words, graph.words[: len(words)])
            graph.replay()
            return fetched(graph.outputs)

        # With room for the longer lists of a deeper tree.
        batch = Batch(
            gpu.empty(len(words) + 8 * sizes.rows**2 * recorded + 1024, dtype=torch.int64), table, cache
        )
        gpu.send(words, batch.words[: len(words)])
        # Running first also compiles the kernels, which cannot happen while recording.
        results = fetched(forward(batch, batch.tokens, batch.scored))
        if recorded:
            self._record(key, batch, lambda: forward(batch, batch.tokens, batch.scored))
        return results

    def _record(self, key: Hashable, batch: Batch, work: Callable[[], list[Tensor]]) -> None:
        try:
            self._graphs[key] = _Graph(batch.words, *self._gpu.capture(work, self._pool))
        except Exception as error:
            self._capturing, self._graphs = False, {}
            log.warning(
                "CUDA graphs are off, as recording one failed (%s); kernels are now launched one by one, "
                "which is slower",
                first_line(error),
            )
        if len(self._graphs) > MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
