"""Learns what the drafters' confidences are worth, from the tokens that were emitted."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from spec.drafters.draft_tree import Offers

_LEAST_CONFIDENCE = 1e-4
_LEAST_DOUBT = 0.01
_MEMORY = 0.98  # for each outcome
_LONGEST_STEP = 1.0
_LARGEST_BATCH = 12

# For a token that the last drafter rated: a bias, the slope of its log-odds, and of the others' support.
# For one that it did not: a bias, and the slope of the others' log-odds.
_PRIOR = (-0.2, 0.9, 0.6, -0.5, 0.9)
_PRIOR_PRECISION = np.diag((1.5, 12.0, 12.0, 1.5, 12.0))

Features = tuple[float, float, float, float, float]


def _log_odds(guesses: dict[int, float]) -> dict[int, float]:
    """Of each guess, against all of them being wrong."""
    doubt = max(1 - sum(guesses.values()), 0) + _LEAST_DOUBT
    return {token: math.log((sure + _LEAST_CONFIDENCE) / doubt) for token, sure in guesses.items()}


def _features(offers: Offers) -> dict[int, Features]:
    """The last drafter has the most say, since it could see what the others offered."""
    *earlier, last = map(_log_odds, offers.values())
    features: dict[int, Features] = {token: (1, odds, 0, 0, 0) for token, odds in last.items()}
    others: dict[int, float] = {}
    for guesses in earlier:
        others |= {token: max(odds, others.get(token, odds)) for token, odds in guesses.items()}
    for token, odds in others.items():
        features[token] = (
            (1, last[token], math.log1p(math.exp(odds)), 0, 0) if token in last else (0, 0, 0, 1, odds)
        )
    return features


class _Panel:
    """A softmax over the offered tokens and "none of them", for one set of drafters."""

    def __init__(self) -> None:
        self._weights = list(_PRIOR)
        self._precision = _PRIOR_PRECISION.copy()
        self._waiting: list[tuple[Offers, int]] = []
        self._seen = 0

    def _chances(self, features: Iterable[Features]) -> list[float]:
        u, v, w, x, y = self._weights
        odds = [math.exp(min(a * u + b * v + c * w + d * x + e * y, 30)) for a, b, c, d, e in features]
        total = 1 + sum(odds)
        return [each / total for each in odds]

    def chances(self, offers: Offers) -> dict[int, float]:
        features = _features(offers)
        return dict(zip(features, self._chances(features.values()), strict=True))

    def learn(self, outcomes: list[tuple[Offers, int]]) -> None:
        self._waiting += outcomes
        self._seen += len(outcomes)
        # Once a few outcomes change little, they wait to share a step, for as long as more keep coming.
        if self._waiting and (not outcomes or len(self._waiting) >= min(self._seen // 8, _LARGEST_BATCH)):
            self._step(self._waiting)
            self._waiting = []

    def _step(self, outcomes: list[tuple[Offers, int]]) -> None:
        """One Newton step, with a memory that fades."""
        rows: list[Features] = []
        chances, hits, starts = [], [], []
        for offers, emitted in outcomes:
            by_token = _features(offers)
            starts.append(len(rows))
            rows += by_token.values()
            chances += self._chances(by_token.values())
            hits += [token == emitted for token in by_token]
        features = np.array(rows)  # [offered tokens, weights]
        weighted = features * np.array(chances)[:, None]
        means = np.add.reduceat(weighted, starts)  # [outcomes, weights]
        kept = _MEMORY ** len(outcomes)
        curvature = features.T @ weighted - means.T @ means
        self._precision = kept * self._precision + (1 - kept) * _PRIOR_PRECISION + curvature
        step = np.linalg.solve(self._precision, np.subtract(hits, chances) @ features).tolist()
        scale = _LONGEST_STEP / max(_LONGEST_STEP, *map(abs, step))
        self._weights = [weight + scale * change for weight, change in zip(self._weights, step, strict=True)]


class Calibration:
    def __init__(self) -> None:
        self._panels: dict[tuple[str, ...], _Panel] = defaultdict(_Panel)

    def chances(self, offers: Offers) -> dict[int, float]:
        return self._panels[tuple(offers)].chances(offers)

    def learn(self, outcomes: Iterable[tuple[Offers, int]]) -> None:
        """Each outcome is what was offered after a node that the text reached, and what came next.

        The offers need not have been verified. Those after nodes that it did not reach say nothing.
        """
        by_panel: dict[tuple[str, ...], list[tuple[Offers, int]]] = {names: [] for names in self._panels}
        for offers, emitted in outcomes:
            names = tuple(offers)
            # A node is priced again as each drafter joins in, so each of those panels has been tested.
            for count in range(1, len(names) + 1):
                so_far = {name: offers[name] for name in names[:count]}
                by_panel.setdefault(names[:count], []).append((so_far, emitted))
        for names, some in by_panel.items():
            self._panels[names].learn(some)
