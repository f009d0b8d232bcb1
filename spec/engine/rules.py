"""Verification rules that keep the target's distribution but not its tokens, to compare keyed sampling with.

Rejection sampling is from Leviathan et al. (2023) and Chen et al. (2023), and for siblings from Miao et al.
(2024) and Li et al. (2024). Block verification is from Sun et al. (2024).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.drafters.draft_tree import ROOT
from spec.support.plugins import Registry

Distribution = NDArray[np.float64]  # over the vocabulary
_STRETCH = 512


class Proposal(NamedTuple):
    """The verified part of a draft. Node 0 is the root, which is the last emitted token."""

    tokens: Sequence[int]  # by node
    children: Sequence[Sequence[int]]  # by node, in the order that they were drawn
    target: Callable[[int], Distribution]  # the target's after a node, with the request's sampling
    drawn_from: Callable[[int], Distribution]  # of a node's token, given its earlier siblings


def draw(weights: Distribution, random: np.random.Generator) -> int:
    """Finds a stretch of the vocabulary and then a token in it, as a running total of it all is slow."""
    stretches = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), _STRETCH)))
    point = random.random() * stretches[-1]
    stretch = int(stretches.searchsorted(point, side="right"))
    first, before = stretch * _STRETCH, stretches[stretch - 1] if stretch else 0.0
    totals = np.cumsum(weights[first : first + _STRETCH])
    # The two sums round differently, which must not carry the point past the stretch's last token.
    return first + int(totals.searchsorted(min(point - before, np.nextafter(totals[-1], 0)), side="right"))


def _excess(target: Distribution, proposal: Distribution) -> Distribution:
    excess = np.maximum(target - proposal, 0)
    # Only rounding can reject a token of two equal distributions.
    return excess / total if (total := excess.sum()) else target


class VerificationRule(ABC):
    """Decides which drafted tokens are kept."""

    takes_trees = True  # if not, it needs the fixed controller and one drafter

    @abstractmethod
    def verify(self, proposal: Proposal, random: np.random.Generator) -> list[int]:
        """The tokens of a path from the root, which may be empty, and then one token more."""


class RejectionSampling(VerificationRule):
    """Siblings are tried in turn, each against what the ones before it left of the target's distribution."""

    def verify(self, proposal: Proposal, random: np.random.Generator) -> list[int]:
        node, kept = ROOT, list[int]()
        while True:
            left = proposal.target(node)
            for child in proposal.children[node]:
                token, source = proposal.tokens[child], proposal.drawn_from(child)
                if random.random() * source[token] < left[token]:
                    break
                left = _excess(left, source)
            else:
                return [*kept, draw(left, random)]
            node = child
            kept.append(token)


class BlockVerification(VerificationRule):
    """Judges whole prefixes, so a later token that the target favours can rescue an earlier one."""

    takes_trees = False

    def verify(self, proposal: Proposal, random: np.random.Generator) -> list[int]:
        tokens = proposal.tokens[1:]
        length = len(tokens)
        # For each prefix: its chance of being kept, and the target's distribution after it.
        survivals, targets = [1.0], [proposal.target(ROOT)]
        for node, token in enumerate(tokens, 1):
            odds = targets[-1][token] / proposal.drawn_from(node)[token]
            if not (survival := min(survivals[-1] * odds, 1.0)):
                break
            survivals.append(survival)
            targets.append(proposal.target(node))
        if len(survivals) > length and random.random() < survivals[length]:
            return [*tokens, draw(targets[length], random)]
        for kept in reversed(range(min(len(survivals), length))):
            scaled, source = survivals[kept] * targets[kept], proposal.drawn_from(kept + 1)
            excess = float(np.maximum(scaled - source, 0).sum())
            if kept == 0 or random.random() * (excess + 1 - survivals[kept]) < excess:
                break
        return [*tokens[:kept], draw(_excess(scaled, source), random)]


KEYED = "keyed"  # which needs no rule: the sampler's own draw is compared with the draft
REJECTION = "rejection"
LOSSLESS_RULES: dict[str, type[VerificationRule]] = {REJECTION: RejectionSampling, "block": BlockVerification}
RULES: Registry[VerificationRule] = Registry("rule", VerificationRule, LOSSLESS_RULES)
