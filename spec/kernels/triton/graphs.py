"""Runs a model's passes. Short ones are padded to a few sizes, recorded once as CUDA graphs, and replayed."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from spec.kernels.backend import Forward, Pass, Span
from spec.kernels.triton.batch import Batch, Sizes, Table
from spec.kernels.triton.cache import PagedCache
from spec.kernels.triton.delta_net import RecurrentState
from spec.kernels.triton.device import Gpu, power_of_two
from spec.support.errors import first_line

log = logging.getLogger(__name__)

ROW_BUCKETS = (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
MAX_GRAPHS = 48  # for each model; the one that was used longest ago gives way


def table_of(spans: Sequence[Span], sizes: Sizes) -> Table:
    table, first_row = Table(sizes), 0
    for index, span in enumerate(spans):
        table.add(index, first_row, span)
        if span.recurrent:
            cast(RecurrentState, span.recurrent.state).add_to(table, index, first_row, span)
        first_row += span.fresh
    return table


def _bucket(rows: int) -> int:
    return next(size for size in ROW_BUCKETS if size >= rows)


def _padded(sizes: Sizes) -> Sizes:
    return sizes._replace(
        rows=_bucket(sizes.rows), scored=_bucket(sizes.scored), splits=power_of_two(sizes.splits)
    )


class _Graph(NamedTuple):
    words: Tensor  # where it reads its table
    outputs: list[Tensor]
    replay: Callable[[], None]


class GraphedPasses:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._capturing = gpu, gpu.captures
        self._pool = gpu.new_pool()  # one graph's outputs are copied before another runs
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, forward: Forward, work: Pass) -> list[Tensor]:
        sizes = Sizes.of(work.spans, work.ropes, len(work.scored))
        graphed = self._capturing and work.repeatable and sizes.rows <= ROW_BUCKETS[-1]
        table = table_of(work.spans, _padded(sizes) if graphed else sizes)
        table.tokens[: len(work.tokens)], table.scored[: len(work.scored)] = work.tokens, work.scored
        cache = cast(PagedCache, work.spans[0].cache)
        key = (table.sizes, work.taps, cache.types) if graphed else None
        logits, *taps = self._replay(key, table) or self._launch(key, table, cache, forward)
        outputs = [logits[: len(work.scored)], *(tap[: len(work.tokens)] for tap in taps)]
        # The next replay writes over a graph's own outputs.
        return [each.clone() for each in outputs] if graphed else outputs

    def _replay(self, key: Hashable, table: Table) -> list[Tensor] | None:
        """Replay a graph. Gives None if none has this key, or if the table has outgrown it."""
        if not (graph := self._graphs.pop(key, None)) or len(words := table.words()) > len(graph.words):
            return None
        self._graphs[key] = graph  # now the latest used
        self._gpu.send(words, graph.words[: len(words)])
        graph.replay()
        return graph.outputs

    def _launch(self, key: Hashable, table: Table, cache: PagedCache, forward: Forward) -> list[Tensor]:
        """Launch the kernels one by one. With a `key`, record them too."""
        words = table.words()
        # A graph needs room for the longer lists of a deeper tree.
        spare = 8 * table.sizes.rows**2 + 1024 if key else 0
        batch = Batch(self._gpu.empty(len(words) + spare, dtype=torch.int64), table, cache.layers)
        self._gpu.send(words, batch.words[: len(words)])
        # Running first also compiles the kernels, which cannot happen while recording.
        outputs = forward(batch, batch.tokens, batch.scored)
        if key:
            self._record(key, batch, lambda: forward(batch, batch.tokens, batch.scored))
        return outputs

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
