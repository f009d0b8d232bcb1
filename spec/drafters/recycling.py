"""Remembers what the target thought likely after each token and pair, in rejected rows too."""

import math
from collections import OrderedDict
from collections.abc import Hashable

from spec.kernels.native import native
from spec.kernels.scores import Logits

ORDERS = (1, 2)  # tokens of context
CAPACITY = 1 << 15  # contexts

Recalled = native.Recalled
_UNSEEN = Recalled()


class Recycled:
    """One table for every owner, so that its size has one bound. None sees another's entries."""

    def __init__(self) -> None:
        self._table: OrderedDict[Hashable, Recalled] = OrderedDict()

    def __len__(self) -> int:
        return len(self._table)

    def recall(self, owner: Hashable, tail: tuple[int, ...]) -> list[Recalled]:
        return [self._table.get((owner, tail[-order:]), _UNSEEN) for order in ORDERS]

    def learn(self, owner: Hashable, tail: tuple[int, ...], logits: Logits) -> None:
        scores, table = logits.best(native.RECYCLED_TOKENS), self._table
        if not math.isfinite(next(iter(scores.values()), math.nan)):
            return
        for order in ORDERS:
            key = owner, tail[-order:]
            if (recalled := table.get(key)) is None:
                recalled = table[key] = Recalled()
            else:
                table.move_to_end(key)
            recalled.visit(scores)
        while len(table) > CAPACITY:
            table.popitem(last=False)
