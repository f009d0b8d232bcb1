"""The target's latest taps for one sequence, from which a drafter that was off resumes."""

from collections import deque

import numpy as np

from spec.kernels.stored import Floats

RING_BYTES = 128 << 20
LEAST_RING_TOKENS = 1024


class TapRing:
    """Holds the positions from `start` to `end`. Rows are never changed, so copies share them."""

    def __init__(self) -> None:
        self.start = 0
        self._rows: deque[Floats] = deque()

    @property
    def end(self) -> int:
        return self.start + len(self._rows)

    @property
    def nbytes(self) -> int:
        return len(self._rows) * self._rows[0].nbytes if self._rows else 0

    def copy(self) -> "TapRing":
        other = TapRing()
        other.start, other._rows = self.start, self._rows.copy()
        return other

    def write(self, first: int, taps: Floats) -> None:
        """Later positions are forgotten, and so are all the earlier ones if there would be a gap."""
        if not self.start <= first <= self.end:
            self._rows.clear()
            self.start = first
        for _ in range(self.end - first):
            self._rows.pop()
        self._rows.extend(taps)
        for _ in range(len(self._rows) - max(LEAST_RING_TOKENS, RING_BYTES // taps[0].nbytes)):
            self._rows.popleft()
            self.start += 1

    def read(self, first: int, last: int) -> Floats:
        return np.stack([self._rows[position - self.start] for position in range(first, last)])
