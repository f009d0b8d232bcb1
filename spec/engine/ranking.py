"""Tells a drafter which of its tokens the request's sampler would probably draw."""

import itertools
import math
from collections.abc import Collection, Sequence

from spec.engine.adjustments import Adjustments
from spec.engine.noise import Noise
from spec.engine.sampling import Sampling
from spec.engine.shortlist import MOST_ASKED
from spec.kernels.native import native
from spec.kernels.scores import Logits, as_logits
from spec.kernels.stored import Floats

_RANKED_GREEDY, _RANKED_SAMPLED = 12, 24  # tokens
# About how far a drafter's logits stray from the target's. The controller corrects what is left.
_DRAFT_SPREAD = 0.7


class Ranker:
    """It reads only what comes with a pass, since a rough guess costs less than a wait.

    `text` is the prompt for now, and grows as the reply does.
    """

    def __init__(
        self, settings: Sampling, adjustments: Adjustments, noise: Noise, text: Sequence[int]
    ) -> None:
        self._adjustments, self._noise = adjustments, noise
        self._text, self._prompt_length = text, len(text)
        self._temperature, self._log_min_p = settings.temperature, math.log(max(settings.min_p, 1e-9))
        self._count = _RANKED_SAMPLED if settings.temperature else _RANKED_GREEDY
        self._asked = min(self._count + len(adjustments.banned), MOST_ASKED)
        # A block's row is offered after several nodes of one depth.
        self._latest: tuple[Logits, int] | None = None
        self._best: dict[int, float] = {}
        self._chances: dict[int, float] = {}

    def rank(
        self, logits: Logits | Floats, drafted: Sequence[int], required: Collection[int]
    ) -> dict[int, float]:
        """From a drafter's logits, how likely its best tokens and the `required` ones are to be drawn."""
        row, index = as_logits(logits), len(self._text) - self._prompt_length + len(drafted)
        if not self._adjustments.only_bans:
            return self._chances_of(self._adjusted(row, drafted, required), index)
        banned = self._adjustments.banned
        if self._latest != (row, index):
            best = row.best(self._asked)
            if banned:
                best = dict(itertools.islice((p for p in best.items() if p[0] not in banned), self._count))
            self._latest, self._best, self._chances = (row, index), best, self._chances_of(best, index)
        if required and (others := [t for t in required if t not in self._best and t not in banned]):
            return self._chances_of(self._best | _about(row, others), index) if self._chances else {}
        return self._chances.copy()

    def _adjusted(self, row: Logits, drafted: Sequence[int], required: Collection[int]) -> dict[int, float]:
        known = row.best(MOST_ASKED)
        others = self._adjustments.raised(drafted).union(required).difference(known)
        ranked = self._adjustments.ranked(known | _about(row, list(others)), drafted)
        best = dict(itertools.islice(ranked.items(), self._count))
        return best | {token: ranked[token] for token in required if token in ranked}

    def _chances_of(self, scores: dict[int, float], index: int) -> dict[int, float]:
        key = self._noise.key(index) if self._temperature else 0
        return native.draw_chances(key, scores, self._temperature, self._log_min_p, _DRAFT_SPREAD)


def _about(row: Logits, tokens: list[int]) -> dict[int, float]:
    values = row.about(tokens) if tokens else []
    return {token: value for token, value in zip(tokens, values, strict=True) if value > -math.inf}
