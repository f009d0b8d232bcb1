"""An epsilon-greedy bandit over depths, like ik_llama.cpp's `--spec-autotune`."""

import random
from collections import Counter, defaultdict

from spec.adaptive.baselines.by_depth import Cycle, DepthController

_EXPLORATION = 0.15
_FIRST_TRIES = 3


class BanditController(DepthController):
    """Each depth, zero included, is an arm. Its reward is a round's tokens a second, with no decay."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self._random = random.Random(seed)
        self._tries: Counter[int] = Counter()
        self._rewards: dict[int, float] = defaultdict(float)  # means
        self._next = 0

    def depth(self) -> int:
        return self._next

    def _best(self) -> int:
        return max(self._rewards, key=self._rewards.__getitem__, default=0)

    def learn(self, cycle: Cycle) -> None:
        tokens = sum(1 + accepted for _, accepted in cycle.chains)
        reward = tokens / max(cycle.draft_seconds + cycle.verify_seconds, 1e-9)
        self._tries[cycle.depth] += 1
        self._rewards[cycle.depth] += (reward - self._rewards[cycle.depth]) / self._tries[cycle.depth]
        arms = range(self.cap + 1)
        if untried := [arm for arm in arms if self._tries[arm] < _FIRST_TRIES]:
            self._next = untried[0]
        else:
            self._next = self._random.choice(arms) if self._random.random() < _EXPLORATION else self._best()

    def explain(self) -> str:
        best = self._best()
        return f"bandit: depth {best} leads, after {self._tries[best]} of {self.cycles} rounds"
