"""Remembers what the target thought likely after each token and pair, in rejected rows too."""

import math
from collections import OrderedDict
from collections.abc import Hashable

from spec.kernels.scores import Logits

ORDERS = (1, 2)  # tokens of context
CAPACITY = 1 << 15  # contexts
_KEPT_TOKENS = 6
_LEAST_CHANCE = 0.02
_SHARPNESS = 1.4  # the best token is emitted more often than its probability says
_MOST_VISITS = 16  # older ones fade after this many

# How often a context was seen, and the mean chance of the likeliest tokens after it.
Recalled = tuple[int, dict[int, float]]
_UNSEEN: Recalled = (0, {})


class Recycled:
    """One table for every owner, so that its size has one bound. None sees another's entries."""

    def __init__(self) -> None:
        self._table: OrderedDict[Hashable, Recalled] = OrderedDict()

    def __len__(self) -> int:
        return len(self._table)

    def recall(self, owner: Hashable, tail: tuple[int, ...]) -> list[Recalled]:
        return [self._table.get((owner, tail[-order:]), _UNSEEN) for order in ORDERS]

    def learn(self, owner: Hashable, tail: tuple[int, ...], logits: Logits) -> None:
        scores = logits.best(_KEPT_TOKENS)
        if not math.isfinite(best := next(iter(scores.values()), math.nan)):
            return
        odds = [math.exp(_SHARPNESS * (score - best)) for score in scores.values()]
        total = sum(odds)
        seen = {token: x / total for token, x in zip(scores, odds, strict=True) if x > _LEAST_CHANCE * total}
        for order in ORDERS:
            key = owner, tail[-order:]
            self._table[key] = _merged(self._table.pop(key, _UNSEEN), seen)
        while len(self._table) > CAPACITY:
            self._table.popitem(last=False)


def _merged(recalled: Recalled, seen: dict[int, float]) -> Recalled:
    visits = min(recalled[0] + 1, _MOST_VISITS)
    if visits == 1:
        return 1, seen
    chances = {token: chance - chance / visits for token, chance in recalled[1].items()}
    for token, chance in seen.items():
        chances[token] = chances.get(token, 0.0) + chance / visits
    while len(chances) > _KEPT_TOKENS:
        del chances[min(chances, key=chances.__getitem__)]
    return visits, chances
