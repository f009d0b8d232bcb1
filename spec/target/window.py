"""Which seats a sequence's sliding layers still hold."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

Run = tuple[int, int]  # the first seat, and the end

# Seats are released so many at a time, and as many again are held, so that a prompt can go back a little.
_STEP = 64


def _joined(runs: list[Run]) -> list[Run]:
    joined: list[Run] = []
    for first, end in sorted(runs):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif first < end:
            joined.append((first, end))
    return joined


def _between(runs: list[Run], length: int) -> list[Run]:
    """What joined runs leave of the seats before `length`."""
    edges = [0, *(min(edge, length) for run in runs for edge in run), length]
    return [(first, end) for first, end in zip(edges[::2], edges[1::2], strict=True) if first < end]


@dataclass
class Window:
    """The row after a text reads its last `size - 1` seats, so only those and the marks' are needed."""

    size: int
    layers: frozenset[int]  # of the cache
    gaps: list[Run] = field(default_factory=list)  # the released seats, in order
    _slid_to: tuple[int, Collection[int]] = (0, ())

    def _start(self, length: int) -> int:
        """The first seat that is held for the end of a text."""
        return max(length - self.size - _STEP, 0) // _STEP * _STEP

    def slide(self, length: int, marks: Collection[int]) -> list[Run]:
        """The gaps that are new, or have grown."""
        if (now := (self._start(length), marks)) == self._slid_to:
            return []
        needed = _joined([(max(at - self.size, 0), at) for at in marks])
        before, self._slid_to = self.gaps, now
        self.gaps = _joined([*before, *_between(needed, now[0])])
        return [gap for gap in self.gaps if gap not in before]

    def held(self, length: int) -> list[Run]:
        return _between(self.gaps, length)

    def surplus(self, length: int) -> int:
        """How many seats are held beyond those for the end of the text."""
        return sum(end - first for first, end in self.held(self._start(length)))

    def restorable(self, length: int) -> int:
        """The longest prefix, up to `length`, whose window is held."""
        for first, end in reversed(self.gaps):
            if first < length < end + self.size - 1:
                length = first
        return length

    def cut(self, length: int) -> "Window":
        """That of a restorable prefix."""
        return replace(self, gaps=[gap for gap in self.gaps if gap[0] < length], _slid_to=(0, ()))
