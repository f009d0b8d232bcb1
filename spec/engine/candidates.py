"""The tokens that may still be drawn, and the rules that narrow them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.kernels.native import native
from spec.kernels.stored import Floats

# Settings at their extremes must not overflow float32.
LARGEST = 1e36
COLDEST = 1e-12


def log_softmax(logits: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    shifted = logits - logits.max()
    result: NDArray[np.floating[Any]] = shifted - math.log(np.exp(shifted).sum())
    return result


@functools.lru_cache(4)
def _every_token(size: int) -> NDArray[np.int64]:
    return np.arange(size)


class Candidates(NamedTuple):
    """Tokens and their logits, in no particular order. No rule changes the arrays that it is given."""

    tokens: NDArray[np.int64]
    logits: Floats
    whole: bool = False  # the vocabulary in order, where a banned token has minus infinity

    @classmethod
    def of(cls, logits: Floats) -> "Candidates":
        return cls(_every_token(len(logits)), logits, whole=True)

    @classmethod
    def among(cls, logits: dict[int, float]) -> "Candidates":
        return cls(np.array([*logits], np.int64), np.array([*logits.values()], np.float32))

    def take(self, which: NDArray[Any]) -> "Candidates":
        return Candidates(self.tokens[which], self.logits[which])

    def unbanned(self) -> "Candidates":
        """The rules after `top_k` below need this first."""
        return self.take(self.logits > -np.inf) if self.whole and self.logits.min() == -np.inf else self

    def _located(self, tokens: NDArray[np.int64], amounts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The places of those of the `tokens` that are here, and their `amounts`."""
        if self.whole:
            return tokens, amounts
        _, places, present = np.intersect1d(self.tokens, tokens, True, return_indices=True)
        return places, amounts[present]

    def biased(self, tokens: NDArray[np.int64], amounts: Floats) -> "Candidates":
        (places, amounts), logits = self._located(tokens, amounts), self.logits.copy()
        logits[places] += amounts
        return self._replace(logits=logits)

    def lowered(self, tokens: NDArray[np.int64], amounts: NDArray[Any], divisor: float = 1.0) -> "Candidates":
        """These tokens' logits moved down by the `divisor`, then by the `amounts`."""
        places, amounts = self._located(tokens, amounts)
        logits, old = self.logits.copy(), self.logits[places].astype(np.float64)
        new = np.where(old > 0, old / divisor, old * divisor) - amounts
        logits[places] = np.where(old > -np.inf, new.clip(-LARGEST, LARGEST), old)
        return self._replace(logits=logits)

    def top_k(self, count: int) -> "Candidates":
        """The best `count`, best first."""
        return self.take(native.top_k(self.logits, count))

    def probabilities(self) -> NDArray[np.float64]:
        odds = self._odds().astype(np.float64)
        odds /= odds.sum()
        return odds

    def _odds(self) -> Floats:
        odds: Floats = self.logits - self.logits.max()
        return np.exp(odds, out=odds)

    def _fewest_holding(self, mass: float, merits: Floats, least: int) -> "Candidates":
        odds, count = self._odds(), max(64, least)
        mass *= float(odds.sum())
        # Sorting a whole vocabulary is slow, and seldom needed.
        while True:
            order = native.top_k(merits, count)
            totals = odds[order].cumsum(dtype=np.float64)
            if totals[-1] >= mass or count >= len(odds):
                return self.take(order[: max(int(totals.searchsorted(mass)) + 1, least)])
            count *= 16

    def top_p(self, mass: float, least: int) -> "Candidates":
        """The fewest of the best tokens that hold `mass` of the probability."""
        return self._fewest_holding(mass, self.logits, least)

    def typical(self, mass: float, least: int) -> "Candidates":
        """The same, of the tokens whose surprise is nearest the entropy."""
        mean = float(self.probabilities() @ self.logits)
        return self._fewest_holding(mass, -np.abs(self.logits - np.float32(mean)), least)

    def min_p(self, share: float, least: int) -> "Candidates":
        """The tokens at least `share` as likely as the best."""
        kept = self.take(self.logits >= self.logits.max() + math.log(share))
        return kept if len(kept.tokens) >= least else self.top_k(least)

    def top_n_sigma(self, deviations: float) -> "Candidates":
        spread = float(self.logits.std(dtype=np.float64))
        return self.take(self.logits >= np.float64(self.logits.max()) - deviations * spread)

    def exclude_top(self, threshold: float, least: int) -> "Candidates":
        """XTC: of the tokens that reach `threshold`, only the least likely stays."""
        excluded = int((self.probabilities() >= threshold).sum()) - 1
        if excluded < 1 or len(self.tokens) - excluded < least:
            return self
        return self.take(np.delete(np.arange(len(self.tokens)), native.top_k(self.logits, excluded)))

    def relative_entropy(self) -> float:
        """From 0 for a sure token to 1 for equal ones."""
        if len(self.tokens) < 2:
            return 0.0
        entropy = -float(self.probabilities() @ log_softmax(self.logits.astype(np.float64)))
        return min(max(entropy / math.log(len(self.tokens)), 0.0), 1.0)

    def at_temperature(self, temperature: float) -> "Candidates":
        if temperature < COLDEST:
            return self.top_k(1)
        # In place: mapping memory for a whole vocabulary takes longer than the arithmetic.
        scaled = np.subtract(self.logits, self.logits.max(), dtype=np.float64)
        scaled /= temperature
        return Candidates(self.tokens, np.maximum(scaled, -LARGEST, out=scaled).astype(np.float32))
