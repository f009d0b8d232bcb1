"""A chi-squared test of whether a verification rule keeps the target's distribution."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from spec.engine.rules import RULES, Distribution, Proposal, VerificationRule, draw
from spec.engine.verification import checked_verdict
from spec.support.ranges import check_number

_TOKENS, _LENGTH, _DEPTH, _FIRST = 3, 3, 2, 0
_SIGNIFICANCE = 1e-4  # of each case, so a sound rule fails about once in 2,500 seeds
# The next token's chances, by the token before. The drafter's are far from the target's.
_TARGET = np.array([[0.5, 0.15, 0.35], [0.2, 0.2, 0.6], [0.25, 0.55, 0.2]])
_DRAFTER = np.array([[0.05, 0.75, 0.2], [0.5, 0.1, 0.4], [0.3, 0.3, 0.4]])


class _Case(NamedTuple):
    name: str
    width: int
    drawn: bool  # or else the drafter names its best tokens


_CASES = (
    _Case("chains that were drawn", 1, True),
    _Case("chains of the best tokens", 1, False),
    _Case("trees that were drawn", 2, True),
    _Case("trees of the best tokens", 2, False),
)


def _proposal(root: int, case: _Case, random: np.random.Generator) -> Proposal:
    tokens, depths, children = [root], [0], list[list[int]]()
    sources: dict[int, Distribution] = {}
    for node, depth in enumerate(depths):  # which grows on the way
        left = _DRAFTER[tokens[node]].copy()
        children.append([])
        for _ in range(case.width * (depth < _DEPTH)):
            token = draw(left, random) if case.drawn else int(left.argmax())
            sources[len(tokens)] = left / left.sum() if case.drawn else np.eye(_TOKENS)[token]
            children[node].append(len(tokens))
            tokens.append(token)
            depths.append(depth + 1)
            left[token] = 0
    return Proposal(tokens, children, lambda node: _TARGET[tokens[node]].copy(), sources.__getitem__)


def _reply(rule: VerificationRule, case: _Case, random: np.random.Generator) -> tuple[int, ...]:
    text = [_FIRST]
    while len(text) <= _LENGTH:
        text += checked_verdict(rule, _proposal(text[-1], case, random), random, _TOKENS)
    return tuple(text[1 : 1 + _LENGTH])


def _chance(reply: Sequence[int]) -> float:
    return float(np.prod([_TARGET[pair] for pair in itertools.pairwise([_FIRST, *reply])]))


def check_lossless(rule: Callable[[], VerificationRule] | str, samples: int = 4000, seed: int = 0) -> None:
    """Raise an AssertionError if whole replies under the rule do not follow the target's distribution.

    `rule` is a class, a function that makes one, or a plug-in's name. More `samples` find a smaller bias.
    """
    check_number("samples", samples, 1000, 1 << 30)
    made = RULES.find(rule).create() if isinstance(rule, str) else rule()
    replies, random = [*itertools.product(range(_TOKENS), repeat=_LENGTH)], np.random.default_rng(seed)
    expected = [samples * _chance(reply) for reply in replies]
    for case in (each for each in _CASES if made.takes_trees or each.width == 1):
        counts = Counter(_reply(made, case, random) for _ in range(samples))
        result = stats.chisquare([counts[reply] for reply in replies], expected)
        if result.pvalue < _SIGNIFICANCE:
            raise AssertionError(
                f"the rule changes the target's distribution on {case.name}: chi-squared is "
                f"{result.statistic:.0f} with {len(replies) - 1} degrees of freedom (p = {result.pvalue:.1g})"
            )
