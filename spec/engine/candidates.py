"""The tokens that may still be drawn, and the rules that narrow them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.kernels.native import native
from spec.kernels.stored import Floats


def log_softmax(logits: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    shifted = logits - logits.max()
    result: NDArray[np.floating[Any]] = shifted - math.log(np.exp(shifted).sum())
    return result


class Candidates(NamedTuple):
    """In no particular order."""

    tokens: NDArray[np.int64]
    logits: Floats

    @classmethod
    def best_of(cls, logits: Floats, count: int) -> "Candidates":
        """The best `count` of a whole vocabulary, or all if it is 0. Banned tokens are left out."""
        whole = not 0 < count < len(logits)
        tokens = np.flatnonzero(logits > -np.inf) if whole else native.top_k(logits, count)
        return cls(tokens, logits[tokens])

    def take(self, which: NDArray[Any]) -> "Candidates":
        return Candidates(self.tokens[which], self.logits[which])

    def probabilities(self) -> NDArray[np.float64]:
        odds = np.exp(self.logits.astype(np.float64) - self.logits.max())
        result: NDArray[np.float64] = odds / odds.sum()
        return result

    def top_k(self, count: int) -> "Candidates":
        """The best `count`, best first."""
        return self.take(native.top_k(self.logits, count))

    def top_p(self, mass: float) -> "Candidates":
        """The fewest of the best tokens that hold `mass` of the probability."""
        if mass >= 1:
            return self
        probabilities, count = self.probabilities(), 256
        # Sorting a whole vocabulary is slow, and seldom needed.
        while True:
            order = native.top_k(self.logits, count)
            totals = probabilities[order].cumsum()
            if totals[-1] >= mass or count >= len(probabilities):
                return self.take(order[: int(totals.searchsorted(mass)) + 1])
            count *= 16

    def min_p(self, share: float) -> "Candidates":
        """The tokens at least `share` as likely as the best."""
        return self.take(self.logits >= self.logits.max() + math.log(share)) if share > 0 else self
