"""The samplers that steer each draw by the draws before it. They learn from emitted tokens only."""

import math
from typing import Protocol

import numpy as np

from spec.engine.candidates import Candidates
from spec.engine.sampling import Sampling

_ZIPF_TOKENS = 100
# Adaptive-p's bell around its target, as published.
_WIDTH = 0.3
_SHARPNESS = 10.0


class Feedback(Protocol):
    def steer(self, candidates: Candidates) -> Candidates: ...

    def accept(self, token: int) -> None:
        """`token` was drawn from what `steer` last returned."""


def _chance(candidates: Candidates, token: int) -> float:
    return float(candidates.probabilities()[candidates.tokens == token].sum())


class Mirostat:
    """Truncates so that the mean surprise, in bits, stays near tau."""

    def __init__(self, settings: Sampling, vocabulary_size: int) -> None:
        self._settings = settings
        self._size = vocabulary_size
        self._most_surprise = 2 * settings.mirostat_tau
        self._kept: Candidates

    def steer(self, candidates: Candidates) -> Candidates:
        if self._settings.mirostat == 1:
            count = self._zipf_count(candidates)
        else:
            count = int((candidates.probabilities() >= 2.0 ** -max(self._most_surprise, 0)).sum())
        self._kept = candidates.top_k(max(count, 1))
        return self._kept

    def _zipf_count(self, candidates: Candidates) -> int:
        """How many tokens to keep, if the probabilities follow Zipf's law as the best ones do."""
        drops = -np.diff(candidates.top_k(_ZIPF_TOKENS).logits.astype(np.float64))
        steps = np.diff(np.log(np.arange(1, len(drops) + 2)))
        with np.errstate(all="ignore"):
            exponent = (steps @ drops) / (steps @ steps)
            scale = (exponent - 1) / (1 - np.float64(self._size) ** (1 - exponent))
            count = (scale * np.exp2(self._most_surprise)) ** (1 / exponent)
        return int(count) if count < self._size else self._size

    def accept(self, token: int) -> None:
        surprise = -math.log2(max(_chance(self._kept, token), 1e-300))
        self._most_surprise -= self._settings.mirostat_eta * (surprise - self._settings.mirostat_tau)


class AdaptiveP:
    """Favours tokens whose probability is near a target, which moves to keep their mean on it."""

    def __init__(self, settings: Sampling) -> None:
        self._target, self._decay = settings.adaptive_target, settings.adaptive_decay
        self._mean = self._target
        self._given: Candidates

    def steer(self, candidates: Candidates) -> Candidates:
        self._given = candidates
        aim = min(max(2 * self._target - self._mean, 0.0), 1.0)
        distances = np.abs(candidates.probabilities() - aim) / _WIDTH
        return Candidates(
            candidates.tokens, (-_SHARPNESS * distances**2 / (1 + distances)).astype(np.float32)
        )

    def accept(self, token: int) -> None:
        self._mean += (1 - self._decay) * (_chance(self._given, token) - self._mean)


def feedback_for(settings: Sampling, vocabulary_size: int) -> Feedback | None:
    if settings.mirostat:
        return Mirostat(settings, vocabulary_size)
    return AdaptiveP(settings) if settings.adaptive_target >= 0 else None
