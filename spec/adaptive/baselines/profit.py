"""BeeLlama's `profit` controller, as of May 2026."""

import bisect
from collections import defaultdict

from spec.adaptive.baselines.by_depth import Cycle, DepthController, probe_depth

_RUNGS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)
_CONTEXT_EDGES = (8192, 16384, 32768, 65536, 98304)
_SMOOTHING = 0.15
_LEAST_SAMPLES = 3
_MARGIN = 1.05
_OFF_DWELL = 8
# In cycles.
_PROBE_EVERY = 16
_EXPLORE_EVERY = 12
_BASELINE_EVERY = 1024


class _Average:
    def __init__(self) -> None:
        self.value, self.samples = 0.0, 0

    def add(self, sample: float) -> None:
        self.value += (sample - self.value) * (_SMOOTHING if self.samples else 1)
        self.samples += 1


class ProfitController(DepthController):
    """Moves towards the depth with the most expected tokens a second, from moving averages."""

    def __init__(self) -> None:
        super().__init__()
        self._start_over(0)

    def _start_over(self, bucket: int) -> None:
        self._bucket = bucket
        self._survival: dict[int, _Average] = defaultdict(_Average)  # by position
        self._drafting: dict[int, _Average] = defaultdict(_Average)  # by depth
        self._verifying: dict[int, _Average] = defaultdict(_Average)
        self._current = self._losses = self._since_baseline = self.cycles = 0

    def _ladder(self) -> list[int]:
        return [*(rung for rung in _RUNGS if rung < self.cap), self.cap]

    def depth(self) -> int:
        if self.cycles < _LEAST_SAMPLES or self._since_baseline >= _BASELINE_EVERY:
            return 0
        if self.cycles < 2 * _LEAST_SAMPLES or (self._current and self.cycles % (4 * _EXPLORE_EVERY) == 0):
            return self.cap
        if not self._current:
            return 0 if self.cycles % _PROBE_EVERY else probe_depth(self.cap)
        if self.cycles % _EXPLORE_EVERY == 0:
            return next((rung for rung in self._ladder() if rung > self._current), self.cap)
        return self._current

    def _score(self, depth: int) -> float:
        timed = [each for each, times in self._verifying.items() if each and times.samples >= _LEAST_SAMPLES]
        if not depth or not timed:
            return 1 / max(self._verifying[0].value, 1e-9)
        nearest = min(timed, key=lambda each: abs(each - depth))
        seconds = self._drafting[nearest].value * depth / nearest + self._verifying[nearest].value
        return (1 + sum(self._survival[at].value for at in range(depth))) / max(seconds, 1e-9)

    def learn(self, cycle: Cycle) -> None:
        if (bucket := bisect.bisect(_CONTEXT_EDGES, cycle.context)) != self._bucket:
            self._start_over(bucket)
        for drafted, accepted in cycle.chains:
            for position in range(drafted):
                self._survival[position].add(position < accepted)
        self._drafting[cycle.depth].add(cycle.draft_seconds)
        self._verifying[cycle.depth].add(cycle.verify_seconds)
        self._since_baseline = self._since_baseline + 1 if cycle.depth else 0
        if cycle.depth and self.cycles + 1 >= 2 * _LEAST_SAMPLES:
            self._current = self._current or cycle.depth
            self._decide()

    def _decide(self) -> None:
        ladder = self._ladder()
        scores = [self._score(rung) for rung in ladder]
        best = max(range(1, len(ladder)), key=scores.__getitem__)
        here = bisect.bisect_left(ladder, self._current)
        self._losses = 0 if scores[best] > _MARGIN * scores[0] else self._losses + 1
        if self._losses >= _OFF_DWELL:
            self._current = 0
        elif scores[best] > _MARGIN * scores[here]:
            self._current = ladder[max(here - 1, min(best, here + 2))]

    def explain(self) -> str:
        if not self._verifying[0].samples:
            return "profit: nothing measured yet"
        return f"profit: depth {self._current}, expecting {self._score(self._current):.1f} tokens a second"
