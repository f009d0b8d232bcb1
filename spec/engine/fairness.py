"""Keeps one request from holding up the others."""

import math
from collections.abc import Sequence

from spec.engine.reading import Busy

_FIRST_ROWS, _FEWEST_ROWS = 16, 4
# A pass that also reads prompts may take this many times as long as one that does not.
_SLOWEST_PASS = 2.0
_PASSES_BETWEEN_PROBES = 12
# What a reply's sampler may always take in a round, and how far ahead of the others it may get.
_FREE_SECONDS, LONGEST_TURN = 0.002, 0.05


class PromptShare:
    """How many rows of prompts join the passes of replies, so that those keep coming."""

    def __init__(self) -> None:
        self._rows, self._plain_seconds = float(_FIRST_ROWS), math.inf
        self._until_probe = 1  # passes with prompts, after which one without them is timed

    def rows(self, most: int) -> int:
        self._rows = min(self._rows, most)
        return round(self._rows) if self._until_probe else 0

    def observe(self, seconds: float, prompt_rows: int) -> None:
        if not prompt_rows:
            # Preparing a request slows the passes before its prompt, so the first probe comes at once.
            self._plain_seconds = min(seconds, (seconds + self._plain_seconds) / 2)
            self._until_probe = 1 if self._until_probe else _PASSES_BETWEEN_PROBES
            return
        self._until_probe -= 1
        if seconds > (longest := _SLOWEST_PASS * self._plain_seconds):
            self._rows = max(self._rows * longest / seconds, _FEWEST_ROWS)
        elif prompt_rows >= round(self._rows):
            self._rows *= 1.25


def without_debtors(active: Sequence[Busy]) -> list[Busy]:
    """A reply whose sampler took more than its share sits out, while others can use the time."""
    if (least := min(generation.debt for _, generation in active)) > 0:
        for _, generation in active:
            generation.debt -= least
    return [pair for pair in active if pair[1].debt <= LONGEST_TURN]


def repay(active: Sequence[Busy], pass_seconds: float, sampled: Sequence[Busy]) -> None:
    """Together, the samplers get as long as the pass took."""
    share = pass_seconds / len(active)
    for pair in active:
        allowed = max(share, _FREE_SECONDS) if any(pair[1] is each[1] for each in sampled) else share
        pair[1].debt = max(pair[1].debt - allowed, 0.0)
