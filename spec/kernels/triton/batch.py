"""Describes a pass in one table of 64-bit words, so that a recorded pass can run any other of its sizes.

The table holds a record for each sequence and for each row, each rope's angles, the tokens and the scored
rows. Then come lists of any length, which the records point into. Caches are given by their addresses.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from spec.kernels.backend import Span
from spec.kernels.operations import Rope
from spec.kernels.triton.cache import PAGE_SEATS, CacheLayer, PagedCache
from spec.kernels.triton.device import pieces

# A sequence's record: for attention, and then for recurrent layers.
FIRST_ROW, FRESH, COMMITTED, PAGES, SLIDING_PAGES, IS_CHAIN = map(tl.constexpr, range(6))
STATE, SAVED, SAVED_STRIDE, KNOWN, STEPS, STEP_COUNT, FINAL = map(tl.constexpr, range(6, 13))
SEQUENCE_WORDS = tl.constexpr(13)
# A row's. It sees LENGTH positions: TOTAL with the rows after it, and TEXT with no pending row.
# A row that only pads has zeros. PATH lists the seats from the root of a tree to a leaf, by way of the row.
SEQUENCE, LENGTH, TOTAL, PAGE, SLIDING_PAGE, SEAT, PATH, PENDING, WINDOW, TEXT = map(tl.constexpr, range(10))
ROW_WORDS = tl.constexpr(10)

SPLIT_POSITIONS = 512


class Sizes(NamedTuple):
    """All that a pass's launches depend on."""

    sequences: int
    rows: int
    scored: int
    splits: int  # of the longest context
    ropes: tuple[Rope, ...]

    @classmethod
    def of(cls, spans: Sequence[Span], ropes: Sequence[Rope]) -> "Sizes":
        longest = max((span.committed + len(span.parents) for span in spans), default=0)
        rows = sum(span.fresh for span in spans)
        return cls(len(spans), rows, 0, pieces(longest, SPLIT_POSITIONS), tuple(ropes))

    @property
    def starts(self) -> list[int]:
        """Where each part of the table starts, on 16-byte boundaries. The last is the lists."""
        records = self.sequences * SEQUENCE_WORDS.value, self.rows * ROW_WORDS.value
        angles = (self.rows * len(rope.frequencies) for rope in self.ropes)
        return [
            0,
            *np.cumsum([size + size % 2 for size in (*records, *angles, self.rows, self.scored)]).tolist(),
        ]


class Table:
    """A table as the host builds it. `held` keeps memory alive that only the table points to."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.held = sizes, list[Tensor]()
        self._fixed = np.zeros(sizes.starts[-1], np.int64)
        sequences, rows, *angles, self.tokens, self.scored, _ = np.split(self._fixed, sizes.starts[1:])
        self.sequences = sequences[: sizes.sequences * SEQUENCE_WORDS.value].reshape(-1, SEQUENCE_WORDS.value)
        self.rows = rows[: sizes.rows * ROW_WORDS.value].reshape(-1, ROW_WORDS.value)
        self._angles = {
            rope: part[: sizes.rows * len(rope.frequencies)].view(np.float32).reshape(sizes.rows, 2, -1)
            for rope, part in zip(sizes.ropes, angles, strict=True)
        }
        self._lists = [0]

    def listed(self, words: Sequence[int]) -> int:
        self._lists += words
        return len(self._lists) - len(words)

    def words(self) -> NDArray[np.int64]:
        return np.concatenate([self._fixed, np.array(self._lists, np.int64)])

    def add(self, index: int, first_row: int, span: Span) -> None:
        cache, parents, committed = cast(PagedCache, span.cache), span.parents, span.committed
        known, total = len(parents) - span.fresh, committed + len(parents)
        pages = [each.addresses(committed, committed + known, total) for each in cache.sets]
        lists, is_chain = map(self.listed, pages), parents == [*range(-1, len(parents) - 1)]
        self.sequences[index, : STATE.value] = first_row, span.fresh, committed, *lists, is_chain

        rows, pending = self.rows[first_row : first_row + span.fresh], np.arange(known, len(parents))
        lengths, seats = committed + pending + 1, committed + pending
        if not is_chain:
            places: dict[int, tuple[int, int]] = {}  # of each row: its path, and its depth
            for leaf in reversed(range(known, len(parents))):
                if leaf not in places:
                    path = ancestry(parents, leaf)
                    start = self.listed([committed + row for row in path])
                    places = {row: (start, depth) for depth, row in enumerate(path, 1)} | places
            rows[:, PATH.value], depths = np.array([places[row] for row in range(known, len(parents))]).T
            lengths = committed + depths
        for field, values in (
            *((SEQUENCE, index), (LENGTH, lengths), (TOTAL, total), (PENDING, pending)),
            *((SEAT, seats % PAGE_SEATS), (TEXT, committed)),
        ):
            rows[:, field.value] = values
        for field, addresses in zip((PAGE, SLIDING_PAGE), pages, strict=True):
            if addresses:
                rows[:, field.value] = np.array(addresses)[seats // PAGE_SEATS]
        positions = np.array(span.positions) if span.positions else np.repeat(lengths[:, None] - 1, 3, axis=1)
        for rope, table in self._angles.items():
            angles = positions[:, rope.axes or [0]].astype(np.float32) * np.array(
                rope.frequencies, np.float32
            )
            turns = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            table[first_row : first_row + span.fresh] = rope.magnitude * turns


def ancestry(parents: Sequence[int], row: int) -> list[int]:
    """A row's path, from its first pending ancestor to the row itself."""
    path = []
    while row >= 0:
        path.append(row)
        row = parents[row]
    return path[::-1]


class Batch:
    """A table on its GPU. `layers` has the formats that all the sequences' caches share."""

    def __init__(self, words: Tensor, table: Table, layers: Sequence[CacheLayer] = ()) -> None:
        sizes = table.sizes
        self.words, self.sizes, self.layers, self._held = words, sizes, layers, table.held
        self.sequences, self.rows, *angles, tokens, scored, self.lists = torch.tensor_split(
            words, sizes.starts[1:]
        )
        # Each is [rows, cosine or sine, pairs].
        self.angles = {rope: part.view(torch.float32) for rope, part in zip(sizes.ropes, angles, strict=True)}
        self.tokens, self.scored = tokens[: sizes.rows], scored[: sizes.scored]
