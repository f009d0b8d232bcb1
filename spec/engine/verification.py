"""Rules that keep the target's distribution but not its tokens, for comparison with keyed sampling.

Rejection sampling is from Leviathan et al. (2023) and Chen et al. (2023), and block verification from
Sun et al. (2024). Both need one chain whose tokens were drawn from the drafter's own distributions.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.adaptive.controller import Controller, FixedController, Lane
from spec.drafters.draft_tree import ROOT
from spec.engine.sampler import Sampler
from spec.kernels.scores import Logits, as_logits
from spec.kernels.stored import Floats
from spec.support.errors import SpecError, unknown_choice

Distribution = NDArray[np.float64]  # over the vocabulary


class Chain(NamedTuple):
    tokens: Sequence[int]
    proposals: Sequence[Distribution]  # that each token was drawn from
    target: Callable[[int], Distribution]  # after so many of the tokens


# Gives the accepted tokens, and then one of the target's own.
Rule = Callable[[Chain, np.random.Generator], list[int]]


def _draw(weights: Distribution, random: np.random.Generator) -> int:
    support = np.flatnonzero(weights)
    return int(random.choice(support, p=weights[support] / weights[support].sum()))


def _draw_excess(target: Distribution, proposal: Distribution, random: np.random.Generator) -> int:
    excess = np.maximum(target - proposal, 0)
    # Only rounding can reject a token of two equal distributions.
    return _draw(excess if excess.any() else target, random)


def rejection_sampling(chain: Chain, random: np.random.Generator) -> list[int]:
    for position, (token, proposal) in enumerate(zip(chain.tokens, chain.proposals, strict=True)):
        target = chain.target(position)
        if random.random() * proposal[token] >= target[token]:
            return [*chain.tokens[:position], _draw_excess(target, proposal, random)]
    return [*chain.tokens, _draw(chain.target(len(chain.tokens)), random)]


def block_verification(chain: Chain, random: np.random.Generator) -> list[int]:
    """Judges whole prefixes, so a later token that the target favours can rescue an earlier one."""
    length = len(chain.tokens)
    # For each prefix: its chance of being kept, and the target's distribution after it.
    survivals, targets = [1.0], [chain.target(0)]
    for position, (token, proposal) in enumerate(zip(chain.tokens, chain.proposals, strict=True)):
        if not (survival := min(survivals[-1] * targets[-1][token] / proposal[token], 1.0)):
            break
        survivals.append(survival)
        targets.append(chain.target(position + 1))
    if len(survivals) > length and random.random() < survivals[length]:
        return [*chain.tokens, _draw(targets[length], random)]
    for kept in reversed(range(min(len(survivals), length))):
        scaled, proposal = survivals[kept] * targets[kept], chain.proposals[kept]
        excess = float(np.maximum(scaled - proposal, 0).sum())
        if kept == 0 or random.random() * (excess + 1 - survivals[kept]) < excess:
            break
    return [*chain.tokens[:kept], _draw_excess(scaled, proposal, random)]


KEYED = "keyed"
RULES: dict[str, Rule] = {"rejection": rejection_sampling, "block": block_verification}


def find_rule(name: str, controller: Controller, drafters: int) -> Rule | None:
    """The rule of this name. None is keyed sampling."""
    if name != KEYED and name not in RULES:
        raise unknown_choice("verification rule", name, [KEYED, *RULES])
    if name != KEYED and (type(controller) is not FixedController or drafters > 1):
        raise SpecError(
            f"{name} verification needs the fixed controller and one drafter: choosing among drawn tokens "
            "would bias the output; set them so, or use keyed verification"
        )
    return RULES.get(name)


class ChainVerifier:
    """One reply's draws, the drafter's and the rule's."""

    def __init__(self, rule: Rule, sampler: Sampler, choice: int) -> None:
        if sampler.stateful:
            raise SpecError("grammars, mirostat and adaptive-p need keyed verification; leave them out")
        self._rule, self._sampler = rule, sampler
        self._random = np.random.default_rng([sampler.seed, choice])
        self._drawn: dict[tuple[int, ...], tuple[int, Distribution]] = {}  # by the drafted tokens before

    def rank(
        self, logits: Logits | Floats, drafted: Sequence[int], required: Collection[int]
    ) -> dict[int, float]:
        """Stands in for the sampler's `rank`: one token, drawn from the drafter's distribution."""
        if not as_logits(logits).usable():
            return {}
        if tuple(drafted) not in self._drawn:
            proposal = self._sampler.distribution(logits, drafted)
            self._drawn[tuple(drafted)] = _draw(proposal, self._random), proposal
        token, proposal = self._drawn[tuple(drafted)]
        return {token: float(proposal[token])}

    def verify(self, lane: Lane, logits: Floats) -> list[int]:
        """`logits` has a row for the root and for each chosen node."""
        tree, drawn, self._drawn = lane.tree, self._drawn, {}
        if any(len(tree.children[node]) > 1 for node in (ROOT, *lane.chosen)):
            raise SpecError("the drafter offers twice after one node; offer once, or use keyed verification")
        tokens = [tree.tokens[node] for node in lane.chosen]
        proposals = []
        for position, token in enumerate(tokens):
            if (key := tuple(tokens[:position])) in drawn:
                proposals.append(drawn[key][1])
            else:  # a drafter that names its token is sure to propose it
                proposals.append(np.zeros(logits.shape[1]))
                proposals[-1][token] = 1

        def target(position: int) -> Distribution:
            return self._sampler.distribution(logits[position], tokens[:position])

        if not tokens:
            return [_draw(target(0), self._random)]
        return self._rule(Chain(tokens, proposals, target), self._random)
