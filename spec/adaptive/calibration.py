"""Learns what the drafters' confidences are worth, from the tokens that were emitted."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from spec.drafters.deferred_native import native
from spec.drafters.draft_tree import Offers

_MEMORY = 0.98  # for each outcome
_LONGEST_STEP = 1.0
_LARGEST_BATCH = 12

# For the features in kernels/host/calibration.h.
_PRIOR = (-0.2, 0.9, 0.6, -0.5, 0.9)
_PRIOR_PRECISION = np.diag((1.5, 12.0, 12.0, 1.5, 12.0))

# Each drafter's guesses, in the order that they came, and the token that was emitted.
_Outcome = tuple[list[dict[int, float]], int]


class _Panel:
    """A softmax over the offered tokens and "none of them", for one set of drafters."""

    def __init__(self) -> None:
        self.weights = list(_PRIOR)
        self._precision = _PRIOR_PRECISION.copy()
        self._waiting: list[_Outcome] = []
        self._seen = 0

    def learn(self, outcomes: list[_Outcome]) -> None:
        self._waiting += outcomes
        self._seen += len(outcomes)
        # Once a few outcomes change little, they wait to share a step, for as long as more keep coming.
        if self._waiting and (not outcomes or len(self._waiting) >= min(self._seen // 8, _LARGEST_BATCH)):
            self._step(self._waiting)
            self._waiting = []

    def _step(self, outcomes: list[_Outcome]) -> None:
        """One Newton step, with a memory that fades."""
        gradient, curvature = native.offer_derivatives(outcomes, self.weights)
        kept = _MEMORY ** len(outcomes)
        self._precision = kept * self._precision + (1 - kept) * _PRIOR_PRECISION + curvature
        step = np.linalg.solve(self._precision, gradient).tolist()
        scale = _LONGEST_STEP / max(_LONGEST_STEP, *map(abs, step))
        self.weights = [weight + scale * change for weight, change in zip(self.weights, step, strict=True)]


class Calibration:
    def __init__(self) -> None:
        self._panels: dict[tuple[str, ...], _Panel] = defaultdict(_Panel)

    def chances(self, offers: Offers) -> dict[int, float]:
        return native.offer_chances([*offers.values()], self._panels[tuple(offers)].weights)

    def learn(self, outcomes: Iterable[tuple[Offers, int]]) -> None:
        """Each outcome is what was offered after a node that the text reached, and what came next.

        The offers need not have been verified. Those after nodes that it did not reach say nothing.
        """
        by_panel: dict[tuple[str, ...], list[_Outcome]] = {names: [] for names in self._panels}
        for offers, emitted in outcomes:
            names, guesses = tuple(offers), [*offers.values()]
            # A node is priced again as each drafter joins in, so each of those panels has been tested.
            for count in range(1, len(names) + 1):
                by_panel.setdefault(names[:count], []).append((guesses[:count], emitted))
        for names, some in by_panel.items():
            self._panels[names].learn(some)
