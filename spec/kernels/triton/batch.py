"""Describes a pass in one table of 64-bit words, so that a recorded pass can run any other of its sizes.

The table holds a record for each sequence and for each row, rope's angles, the tokens and the scored rows.
After those come lists of any length, which the records point into. Caches are given by their addresses.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from spec.kernels.backend import Rope, Span
from spec.kernels.triton.cache import PAGE_SLOTS, PagedCache
from spec.kernels.triton.device import pieces

# A sequence's record: for attention, and then for recurrent layers.
FIRST_ROW, FRESH, COMMITTED, PAGES, IS_CHAIN = map(tl.constexpr, range(5))
STATE, SAVED, SAVED_STRIDE, KNOWN, STEPS, STEP_COUNT, FINAL = map(tl.constexpr, range(5, 12))
SEQUENCE_WORDS = tl.constexpr(12)
# A row's. It sees LENGTH positions, or with the rows after it, TOTAL. A row that only pads has zeros.
SEQUENCE, LENGTH, TOTAL, PAGE, SLOT, ANCESTORS, PENDING, WINDOW = map(tl.constexpr, range(8))
ROW_WORDS = tl.constexpr(8)

SPLIT_POSITIONS = 512


class Sizes(NamedTuple):
    """All that a pass's launches depend on."""

    sequences: int
    rows: int
    scored: int
    splits: int  # of the longest context
    pairs: int  # that rope turns

    @classmethod
    def of(cls, spans: Sequence[Span], rope: Rope, scored: int) -> "Sizes":
        longest = max(span.committed + len(span.parents) for span in spans)
        rows = sum(span.fresh for span in spans)
        return cls(len(spans), rows, scored, pieces(longest, SPLIT_POSITIONS), len(rope.frequencies))

    @property
    def starts(self) -> list[int]:
        """Of each part of the table, on 16-byte boundaries."""
        parts = self.sequences * SEQUENCE_WORDS.value, self.rows * ROW_WORDS.value, self.rows * self.pairs
        return [0, *np.cumsum([size + size % 2 for size in (*parts, self.rows, self.scored)]).tolist()]


class Table:
    """Built on the host. `held` keeps memory alive that only the table points to."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.held = sizes, list[Tensor]()
        self._fixed = np.zeros(sizes.starts[-1], np.int64)
        sequences, rows, angles, self.tokens, self.scored, _ = np.split(self._fixed, sizes.starts[1:])
        self.sequences, self.rows = sequences.reshape(sizes.sequences, -1), rows.reshape(-1, ROW_WORDS.value)
        self._angles = angles[: sizes.rows * sizes.pairs].view(np.float32).reshape(sizes.rows, 2, sizes.pairs)
        self._lists = [0]

    def listed(self, words: Sequence[int]) -> int:
        self._lists += words
        return len(self._lists) - len(words)

    def words(self) -> NDArray[np.int64]:
        return np.concatenate([self._fixed, np.array(self._lists, np.int64)])

    def add(self, index: int, first_row: int, span: Span, rope: Rope) -> None:
        cache, parents, committed = cast(PagedCache, span.cache), span.parents, span.committed
        known, total = len(parents) - span.fresh, committed + len(parents)
        cache.reserve(committed + known, total)
        pages, is_chain = [page.data_ptr() for page in cache.pages], parents == [*range(-1, len(parents) - 1)]
        self.sequences[index, : STATE.value] = first_row, span.fresh, committed, self.listed(pages), is_chain

        rows, pending = self.rows[first_row : first_row + span.fresh], np.arange(known, len(parents))
        lengths, slots = committed + pending + 1, committed + pending
        if not is_chain:
            paths = [[committed + each for each in ancestry(parents, row)] for row in pending.tolist()]
            lengths = committed + np.array(list(map(len, paths)))
            rows[:, ANCESTORS.value] = list(map(self.listed, paths))
        for field, values in (
            *((SEQUENCE, index), (LENGTH, lengths), (TOTAL, total), (PENDING, pending)),
            *((PAGE, np.array(pages)[slots // PAGE_SLOTS]), (SLOT, slots % PAGE_SLOTS)),
        ):
            rows[:, field.value] = values
        positions = np.array(span.positions)[:, list(rope.axes)] if span.positions else lengths[:, None] - 1
        angles = positions.astype(np.float32) * np.array(rope.frequencies, np.float32)
        turns = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        self._angles[first_row : first_row + span.fresh] = rope.magnitude * turns


def ancestry(parents: Sequence[int], row: int) -> list[int]:
    """From the first pending row on its path, to the row itself."""
    path = []
    while row >= 0:
        path.append(row)
        row = parents[row]
    return path[::-1]


class Batch:
    """A table on its GPU. `cache` shows the format that all the sequences' caches have."""

    def __init__(self, words: Tensor, table: Table, cache: PagedCache | None) -> None:
        self.words, self.sizes, self._held = words, table.sizes, table.held
        parts = torch.tensor_split(words, table.sizes.starts[1:])
        self.sequences, self.rows, self.lists = parts[0], parts[1], parts[5]
        self.angles = parts[2].view(torch.float32)  # [rows, cosine or sine, pairs]
        self.tokens, self.scored = parts[3][: table.sizes.rows], parts[4][: table.sizes.scored]
        self.cache = cast(PagedCache, cache and cache.fork(0))
