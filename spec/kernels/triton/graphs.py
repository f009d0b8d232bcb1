"""Runs a model's passes. Short ones are padded to a few sizes, recorded once as CUDA graphs, and replayed."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from spec.kernels.backend import Forward, Pass, Span
from spec.kernels.triton.batch import FRESH, Batch, Sizes, Table
from spec.kernels.triton.cache import CacheLayer, PagedCache
from spec.kernels.triton.delta_net import RecurrentState
from spec.kernels.triton.device import Gpu, power_of_two
from spec.kernels.triton.rowwise import Rows
from spec.support.errors import first_line

log = logging.getLogger(__name__)

ROW_BUCKETS = (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
MAX_GRAPHS = 48  # for each model; the one that was used longest ago gives way

Recording = TypeVar("Recording")


def table_of(spans: Sequence[Span], sizes: Sizes) -> Table:
    table, first_row = Table(sizes), 0
    for index, span in enumerate(spans):
        table.add(index, first_row, span)
        if span.recurrent:
            cast(RecurrentState, span.recurrent.state).add_to(table, index, first_row, span)
        first_row += span.fresh
    # Rows that pad get zeros from attention, so that they stay alike and all choose the same experts.
    table.sequences[-1:, FRESH.value] += sizes.rows - first_row
    return table


def _bucket(rows: int) -> int:
    return next(size for size in ROW_BUCKETS if size >= rows)


def can_record(work: Pass) -> bool:
    return work.repeatable and len(work.tokens) <= ROW_BUCKETS[-1]


class Shape(NamedTuple):
    """All that a pass's launches on one GPU depend on."""

    sizes: Sizes
    layers: tuple[CacheLayer, ...]
    taps: tuple[int, ...]
    all_scored: bool

    @classmethod
    def of(cls, work: Pass, padded: bool) -> "Shape":
        sizes = Sizes.of(work.spans, work.ropes)._replace(rows=len(work.tokens), scored=len(work.scored))
        all_scored = list(work.scored) == list(range(sizes.rows))
        if padded:
            rows, scored = _bucket(sizes.rows), _bucket(sizes.scored)
            sizes = sizes._replace(rows=rows, scored=scored, splits=power_of_two(sizes.splits))
        return cls(
            sizes, cast(PagedCache, work.spans[0].cache).layers if work.spans else (), work.taps, all_scored
        )

    def table(self, work: Pass) -> Table:
        table = table_of(work.spans, self.sizes)
        table.tokens[: len(work.tokens)], table.scored[: len(work.scored)] = work.tokens, work.scored
        return table


class Feed:
    """The memory from which passes of one shape read their tables."""

    def __init__(self, gpu: Gpu, shape: Shape, table: Table) -> None:
        rows = shape.sizes.rows
        # A graph needs room for the longer lists of a deeper tree.
        room = len(table.words()) + (8 * rows**2 + 1024 if rows <= ROW_BUCKETS[-1] else 0)
        self._gpu, self.batch = gpu, Batch(gpu.empty(room, dtype=torch.int64), table, shape.layers)
        self.tokens, self.scored = self.batch.tokens, range(rows) if shape.all_scored else self.batch.scored
        self.load(table)

    def load(self, table: Table) -> bool:
        """False if the table has outgrown it."""
        if len(words := table.words()) > len(self.batch.words):
            return False
        self._gpu.send(words, self.batch.words[: len(words)])
        return True


def padded_input(rows: Rows, count: int) -> Tensor:
    values = rows.gpu.empty(count, rows.width).zero_()
    values[: len(rows)] = rows.settled()
    return values


def own_output(gpu: Gpu, values: Tensor, work: Pass, index: int) -> Rows:
    """A copy without the padding, since the next replay writes over a graph's outputs."""
    return Rows(gpu, values[: len(work.tokens if index else work.scored)].clone())


class Recordings(Generic[Recording]):
    """A model's recorded passes. Once a recording has failed, it is `off`."""

    def __init__(self, off: bool) -> None:
        self.off, self._kept = off, dict[Hashable, Recording]()

    def get(self, key: Hashable) -> Recording | None:
        if (found := self._kept.pop(key, None)) is not None:
            self._kept[key] = found  # now the latest used
        return found

    def add(self, key: Hashable, record: Callable[[], Recording]) -> None:
        try:
            self._kept[key] = record()
        except Exception as error:
            self.off, self._kept = True, {}
            log.warning(
                "CUDA graphs are off, as recording one failed (%s); kernels are now launched one by one, "
                "which is slower",
                first_line(error),
            )
        if len(self._kept) > MAX_GRAPHS:
            del self._kept[next(iter(self._kept))]


class _Graph(NamedTuple):
    feed: Feed
    inputs: list[Tensor]
    outputs: list[Tensor]
    replay: Callable[[], None]


class GraphedPasses:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._graphs = gpu, Recordings[_Graph](off=not gpu.captures)
        self._pool = gpu.new_pool()  # one graph's outputs are copied before another runs

    def __call__(self, forward: Forward, work: Pass) -> list[Rows]:
        gpu, graphed = self._gpu, not self._graphs.off and can_record(work)
        table = (shape := Shape.of(work, graphed)).table(work)
        if not graphed:
            feed = Feed(gpu, shape, table)
            return forward(feed.batch, feed.tokens, feed.scored, *work.inputs)
        if (graph := self._graphs.get(shape)) and graph.feed.load(table):
            for values, rows in zip(graph.inputs, work.inputs, strict=True):
                values[: len(rows)] = rows.settled()
            graph.replay()
            outputs = graph.outputs
        else:
            outputs = self._record(forward, work, shape, Feed(gpu, shape, table))
        return [own_output(gpu, values, work, index) for index, values in enumerate(outputs)]

    def _record(self, forward: Forward, work: Pass, shape: Shape, feed: Feed) -> list[Tensor]:
        gpu, inputs = self._gpu, [padded_input(rows, shape.sizes.rows) for rows in work.inputs]

        def launch() -> list[Tensor]:
            given = (Rows(gpu, values) for values in inputs)
            return [rows.settled() for rows in forward(feed.batch, feed.tokens, feed.scored, *given)]

        # Running first also compiles the kernels, which cannot happen while recording.
        outputs = launch()
        self._graphs.add(shape, lambda: _Graph(feed, inputs, *gpu.capture(launch, self._pool)))
        return outputs
