"""Learns what the drafters' confidences are worth, from the tokens that were emitted."""

import math
from collections.abc import Iterable

import numpy as np

from spec.draft_tree import Offers

_LEAST_CONFIDENCE = 1e-4
_LEAST_DOUBT = 0.01
_MEMORY = 0.99  # for each outcome
_PRIOR_PRECISION = (1.5, 12.0)  # of a drafter's bias and slope
_LONGEST_STEP = 1.0


def _log_odds(guesses: dict[int, float]) -> dict[int, float]:
    """Of each guess, against all of them being wrong."""
    doubt = max(1 - sum(guesses.values()), 0) + _LEAST_DOUBT
    return {token: math.log((sure + _LEAST_CONFIDENCE) / doubt) for token, sure in guesses.items()}


class _Panel:
    """A softmax over the offered tokens and "none of them", for one set of drafters.

    Each drafter adds bias + slope * its log-odds to the tokens that it offers. Drafters that agree
    often do so for the same reason, so each set has weights of its own.
    """

    def __init__(self, drafters: int) -> None:
        self.weights = [0.0, drafters**-0.5] * drafters
        self._prior_precision = np.diag(_PRIOR_PRECISION * drafters)
        self._precision = self._prior_precision.copy()

    def chances(self, offers: Offers) -> dict[int, float]:
        scores: dict[int, float] = {}
        for index, guesses in enumerate(offers.values()):
            bias, slope = self.weights[2 * index : 2 * index + 2]
            for token, log_odds in _log_odds(guesses).items():
                scores[token] = scores.get(token, 0.0) + bias + slope * log_odds
        odds = {token: math.exp(min(score, 30)) for token, score in scores.items()}
        total = 1 + sum(odds.values())
        return {token: value / total for token, value in odds.items()}

    def learn(self, outcomes: list[tuple[Offers, int]]) -> None:
        """One Newton step, with a memory that fades."""
        rows, chances, hits, groups = [], [], [], []
        for group, (offers, emitted) in enumerate(outcomes):
            log_odds = [_log_odds(guesses) for guesses in offers.values()]
            for token, chance in self.chances(offers).items():
                rows.append([x for odds in log_odds for x in ((1, odds[token]) if token in odds else (0, 0))])
                chances.append(chance)
                hits.append(token == emitted)
                groups.append(group)
        features = np.array(rows)  # [offered tokens, weights]
        weighted = features * np.array(chances)[:, None]
        means = np.equal.outer(range(len(outcomes)), groups) @ weighted  # [outcomes, weights]
        kept = _MEMORY ** len(outcomes)
        curvature = features.T @ weighted - means.T @ means
        self._precision = kept * self._precision + (1 - kept) * self._prior_precision + curvature
        step = np.linalg.solve(self._precision, np.subtract(hits, chances) @ features).tolist()
        scale = _LONGEST_STEP / max(_LONGEST_STEP, *map(abs, step))
        self.weights = [weight + scale * change for weight, change in zip(self.weights, step, strict=True)]


class Calibration:
    def __init__(self) -> None:
        self._panels: dict[tuple[str, ...], _Panel] = {}

    def _panel(self, drafters: tuple[str, ...]) -> _Panel:
        if drafters not in self._panels:
            self._panels[drafters] = _Panel(len(drafters))
        return self._panels[drafters]

    def chances(self, offers: Offers) -> dict[int, float]:
        return self._panel(tuple(offers)).chances(offers)

    def learn(self, outcomes: Iterable[tuple[Offers, int]]) -> None:
        """Each outcome is what was offered after a node that the text reached, and what came next.

        The offers need not have been verified. Those after nodes that it did not reach say nothing.
        """
        by_panel: dict[tuple[str, ...], list[tuple[Offers, int]]] = {}
        for offers, emitted in outcomes:
            names = tuple(offers)
            # A node is priced again as each drafter joins in, so each of those panels has been tested.
            for count in range(1, len(names) + 1):
                so_far = {name: offers[name] for name in names[:count]}
                by_panel.setdefault(names[:count], []).append((so_far, emitted))
        for names, some in by_panel.items():
            self._panel(names).learn(some)
