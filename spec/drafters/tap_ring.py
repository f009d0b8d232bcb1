"""The target's latest taps for one sequence, from which a drafter that was off resumes."""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import cast

import numpy as np

from spec.kernels.backend import Resident
from spec.kernels.stored import Floats
from spec.target.taps import Taps

RING_BYTES = 128 << 20
LEAST_RING_TOKENS = 1024

Chunk = Floats | Resident  # the rows of one pass, where they were made
ChunkRow = tuple[Chunk, int]


def ring_tokens(row_bytes: int) -> int:
    return max(LEAST_RING_TOKENS, RING_BYTES // row_bytes)


def _on_host(chunk: Chunk) -> Floats:
    return chunk if isinstance(chunk, np.ndarray) else chunk.numpy()


def _chunk(taps: Taps) -> Chunk:
    return taps.resident() or taps.numpy()


def _pieces(wanted: Iterable[ChunkRow]) -> list[Chunk]:
    pieces: list[Chunk] = []
    for _, run in itertools.groupby(wanted, lambda entry: id(entry[0])):
        (chunk, *_), rows = zip(*run, strict=True)
        pieces.append(chunk[list(rows)] if isinstance(chunk, np.ndarray) else chunk.take(rows))
    return pieces


def gathered(wanted: Iterable[ChunkRow]) -> Chunk:
    """Rows that are all on a GPU stay there."""
    pieces = _pieces(wanted)
    if any(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate([_on_host(piece) for piece in pieces])
    head, *rest = cast(list[Resident], pieces)
    return head.joined(rest, 0)


class TapRing:
    """Holds the positions from `start` to `end`. Rows are never changed, so copies share them."""

    def __init__(self) -> None:
        self.start = self._row_bytes = 0
        self._rows: deque[ChunkRow | Taps] = deque()

    @property
    def end(self) -> int:
        return self.start + len(self._rows)

    @property
    def nbytes(self) -> int:
        return len(self._rows) * self._row_bytes

    def copy(self) -> "TapRing":
        other = TapRing()
        other.start, other._row_bytes, other._rows = self.start, self._row_bytes, self._rows.copy()
        return other

    def write(self, first: int, taps: Chunk | Taps) -> None:
        """Later positions are forgotten, and so are all the earlier ones if there would be a gap."""
        if not self.start <= first <= self.end:
            self._rows.clear()
            self.start = first
        for _ in range(self.end - first):
            self._rows.pop()
        if isinstance(taps, Taps) and taps.source.alone and self._row_bytes:
            self._rows.append(taps)  # the drafter is probably off, and may never read it
        else:
            chunk = _chunk(taps) if isinstance(taps, Taps) else taps
            self._rows.extend((chunk, row) for row in range(len(chunk)))
            self._row_bytes = 4 * (chunk.shape[1] if isinstance(chunk, np.ndarray) else chunk.width)
        for _ in range(len(self._rows) - ring_tokens(self._row_bytes)):
            self._rows.popleft()
            self.start += 1

    def rows(self, first: int, last: int) -> list[ChunkRow]:
        held = (self._rows[position - self.start] for position in range(first, last))
        return [(_chunk(each), 0) if isinstance(each, Taps) else each for each in held]

    def read(self, first: int, last: int) -> Floats:
        return np.concatenate([_on_host(piece) for piece in _pieces(self.rows(first, last))])

    def gather(self, first: int, last: int) -> Chunk:
        return gathered(self.rows(first, last))
