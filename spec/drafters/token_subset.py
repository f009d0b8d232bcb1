"""Output matrices that score only some of the target's tokens."""

import math
from collections.abc import Sequence

import numpy as np

from spec.kernels.scores import Logits
from spec.kernels.stored import Floats, Integers


class TokenSubset:
    def __init__(self, ids: Integers, tokens: int) -> None:
        """`ids` has each row's token. Those past the vocabulary's `tokens` are padding."""
        self.ids, self.tokens = ids, tokens
        self.rows = np.full(max(tokens, int(ids.max()) + 1), -1)  # by token
        self.rows[ids] = np.arange(len(ids))


class SubsetLogits(Logits):
    """By the target's tokens. Those that were not scored have minus infinity."""

    def __init__(self, by_row: Logits, subset: TokenSubset) -> None:
        self._by_row, self._subset = by_row, subset

    def best(self, count: int) -> dict[int, float]:
        ids, tokens, best = self._subset.ids, self._subset.tokens, self._by_row.best(count)
        pairs = zip(ids[[*best]].tolist(), best.values(), strict=True)
        return {token: value for token, value in pairs if token < tokens}

    def _spread(self, tokens: Sequence[int], exact: bool) -> list[float]:
        rows = self._subset.rows[list(tokens)].tolist()
        values = iter((self._by_row.at if exact else self._by_row.about)([row for row in rows if row >= 0]))
        return [next(values) if row >= 0 else -math.inf for row in rows]

    def at(self, tokens: Sequence[int]) -> list[float]:
        return self._spread(tokens, exact=True)

    def about(self, tokens: Sequence[int]) -> list[float]:
        return self._spread(tokens, exact=False)

    def usable(self) -> bool:
        return self._by_row.usable()

    def numpy(self) -> Floats:
        values = np.full(len(self._subset.rows), -math.inf, np.float32)
        values[self._subset.ids] = self._by_row.numpy()
        return values[: self._subset.tokens]
