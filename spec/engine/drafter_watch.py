"""Tells a broken drafter from an unlucky one."""

import logging

from spec.adaptive.controller import Round
from spec.drafters.drafter import Drafter

log = logging.getLogger(__name__)

# A drafter that suits its target gets over a third of its first guesses right. These are (guesses, hits)
# that it would fall to about once in a thousand times.
_HOPELESS = ((8, 0), (24, 2), (100, 10))
# With this many tokens in each guess, it hits three times in four, so fewer misses tell as much.
_WIDE, _HOPELESS_WIDE = 4, 5


class DrafterWatch:
    """Warns once."""

    def __init__(self, drafter: Drafter) -> None:
        self._drafter = drafter
        self._guesses = self._wide_guesses = self._hits = 0
        self._warned = False

    def observe(self, round: Round) -> None:
        if self._warned or not self._drafter.advice:
            return
        for lane in round.lanes:
            for node, token in lane.outcomes():
                if guesses := lane.tree.offers[node].get(self._drafter.name):
                    # It also rates other drafters' tokens, which are no guesses of its own.
                    best = sorted(guesses, key=guesses.__getitem__, reverse=True)[: lane.tree.width]
                    self._guesses += 1
                    self._wide_guesses += len(best) >= _WIDE
                    self._hits += token in best
        hopeless = any(self._guesses >= least and self._hits <= most for least, most in _HOPELESS)
        if hopeless or (self._wide_guesses >= _HOPELESS_WIDE and not self._hits):
            self.warn(f"guessed {self._hits} of {self._guesses} tokens")

    def warn(self, fault: str) -> None:
        if not self._warned:
            self._warned, drafter = True, self._drafter
            log.warning("the drafter %r %s, so it cannot add speed; %s", drafter.name, fault, drafter.advice)
