"""BeeLlama's `fringe` controller, as of May 2026. It has no clock."""

from collections import deque

from spec.adaptive.baselines.by_depth import Cycle, DepthController, probe_depth

_HISTORY = 32
_FRINGE = 3  # positions
_LOW, _HIGH = 0.3, 0.5
_LONGEST_MOVE = 2
_LEAST_SAMPLES = 3
_OFF_DWELL = 8
# In cycles.
_PROBE_EVERY = 16
_EXPLORE_EVERY = 12


class FringeController(DepthController):
    """Follows the share of the draft's last few positions that was accepted."""

    def __init__(self) -> None:
        super().__init__()
        self._chains: deque[tuple[int, int]] = deque(maxlen=_HISTORY)
        self._current = self._poor_cycles = 0
        self._share = 0.0

    def depth(self) -> int:
        if not self._current:
            return 0 if self.cycles % _PROBE_EVERY else probe_depth(self.cap)
        return self._current if self.cycles % _EXPLORE_EVERY else self.cap

    def _tally(self, first: int, last: int) -> tuple[int, float]:
        """How many drafts were at positions after `first` and up to `last`, and the share accepted."""
        drafted, accepted = (
            sum(max(0, min(chain[part], last) - first) for chain in self._chains) for part in (0, 1)
        )
        return drafted, accepted / max(drafted, 1)

    def learn(self, cycle: Cycle) -> None:
        if not cycle.depth:
            return
        self._chains += cycle.chains
        current = self._current = self._current or cycle.depth
        drafted, self._share = self._tally(max(0, current - _FRINGE), current)
        if not drafted:
            return
        self._poor_cycles = self._poor_cycles + 1 if self._share < _LOW else 0
        aim = min(self.cap, max(2, round(self.cap * (self._share - _LOW) / (_HIGH - _LOW))))
        aim = max(current - _LONGEST_MOVE, min(aim, current + _LONGEST_MOVE))
        if self._poor_cycles >= _OFF_DWELL:
            aim = 0
        if aim < current:
            self._current = aim
            self._chains.clear()
        elif aim > current:
            samples, share = self._tally(current, aim)
            if samples >= _LEAST_SAMPLES and share >= _LOW + (_HIGH - _LOW) * aim / self.cap:
                self._current = aim

    def explain(self) -> str:
        return f"fringe: depth {self._current}, with {self._share:.0%} of the last positions accepted"
