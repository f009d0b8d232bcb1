"""Finds the leading candidates from a row's best tokens, which spares a GPU the copy of the whole row."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from spec.engine.adjustments import Adjustments
from spec.engine.candidates import LARGEST
from spec.engine.grammar.matcher import Matcher
from spec.kernels.scores import AT_HAND, Logits

MOST_ASKED = AT_HAND - 1


class Shortlist(NamedTuple):
    """Exactly the first of the candidates that the whole row would give, best first."""

    best: dict[int, float]
    unseen: int  # how many more there may be
    ceiling: float  # none of those has a larger logit


class Shortlister:
    """The candidates are the best `size` tokens that the grammar allows, after the adjustments."""

    def __init__(self, adjustments: Adjustments, matcher: Matcher | None, size: int) -> None:
        self._adjustments, self._matcher, self._size = adjustments, matcher, size
        in_order = adjustments.only_bans and not matcher
        self._asked = min(size + len(adjustments.banned), MOST_ASKED) if in_order else MOST_ASKED

    def __call__(self, logits: Logits) -> Iterator[Shortlist]:
        """First from what comes with the pass. Then, if that can help, with a few more logits fetched."""
        adjustments, best = self._adjustments, logits.best(self._asked)
        floor = next(reversed(best.values())) if len(best) == self._asked else -math.inf
        if adjustments.only_bans:
            if not adjustments.banned.isdisjoint(best):
                best = {token: value for token, value in best.items() if token not in adjustments.banned}
            yield self._listed(best, floor)
            return
        raised = list(adjustments.raised(()).difference(best))
        # A penalty also lifts a logit to the least that it allows.
        others = max(floor, -LARGEST) if floor > -math.inf else floor
        bounded = adjustments.ranked(best | dict.fromkeys(raised, floor), ())
        ceiling = max([others, *(bounded.get(token, others) for token in raised)])
        yield self._listed(_above(bounded, ceiling), ceiling)
        if ceiling > others:
            exact = adjustments.ranked(best | dict(zip(raised, logits.at(raised), strict=True)), ())
            yield self._listed(_above(exact, others), others)

    def _listed(self, leading: dict[int, float], ceiling: float) -> Shortlist:
        if self._matcher:
            leading = {token: leading[token] for token in self._matcher.first_allowed(leading, self._size)}
        elif len(leading) > self._size:
            leading = dict(itertools.islice(leading.items(), self._size))
        return Shortlist(leading, self._size - len(leading) if ceiling > -math.inf else 0, ceiling)


def _above(ranked: dict[int, float], ceiling: float) -> dict[int, float]:
    """A token that ties with the ceiling may come after one that was not seen."""
    return {token: value for token, value in ranked.items() if value > ceiling}
