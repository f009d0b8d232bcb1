"""Runs a verification rule in a reply: it makes the drafter's draws, and shows the rule the draft."""

import functools
import operator
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spec.adaptive.baselines.tree import TreeController
from spec.adaptive.controller import Controller, FixedController, Lane
from spec.drafters.draft_tree import ROOT
from spec.engine.candidates import COLDEST
from spec.engine.rules import KEYED, RULES, Distribution, Proposal, VerificationRule, draw
from spec.engine.sampler import Sampler
from spec.kernels.native import native
from spec.kernels.scores import Logits, as_logits
from spec.kernels.stored import Floats
from spec.support.errors import SpecError

_NAMED_GUESSES = 12


class Ruling(NamedTuple):
    rule: VerificationRule
    siblings: int  # that are drawn after a node. With none, the drafter's best tokens are taken.


def drawn_siblings(controller: Controller, drafters: int) -> int:
    """Choosing among drawn tokens would bias the output, and only these two controllers are known not to."""
    if drafters > 1:
        return 0
    return (
        controller.width if type(controller) is TreeController else int(type(controller) is FixedController)
    )


def find_ruling(
    rule: VerificationRule | str, controller: Controller, drafters: int, folder: Path = Path()
) -> Ruling | None:
    """None is keyed sampling."""
    if rule == KEYED:
        return None
    name = rule if isinstance(rule, str) else type(rule).__name__
    if isinstance(rule, str):
        RULES.check(rule, (KEYED,))
        rule = RULES.find(rule, folder).create()
    if not rule.takes_trees and (type(controller) is not FixedController or drafters > 1):
        raise SpecError(
            f"{name} verification needs the fixed controller and one drafter, as it takes only chains; "
            "set them so, or use keyed or rejection verification"
        )
    return Ruling(rule, drawn_siblings(controller, drafters))


class _Draws(NamedTuple):
    """Siblings that were drawn without replacement."""

    source: Distribution
    confidences: dict[int, float]  # by token, in the order drawn

    def source_after(self, earlier: Sequence[int]) -> Distribution:
        left = self.source.copy()
        left[list(earlier)] = 0
        return left / float(left.sum())


class Verifier:
    """One reply's draws, the drafter's and the rule's."""

    def __init__(self, ruling: Ruling, sampler: Sampler, choice: int) -> None:
        if sampler.stateful:
            raise SpecError("grammars, mirostat and adaptive-p need keyed verification; leave them out")
        (self._rule, self._siblings), self._sampler = ruling, sampler
        self._random = np.random.default_rng([sampler.seed, choice])
        self._drawn: dict[tuple[int, ...], _Draws] = {}  # by the drafted tokens before

    def _draw_siblings(self, source: Distribution) -> _Draws:
        """The nth gets the nth largest chance, so that its place in the tree cannot depend on its token."""
        left, confidences = source.copy(), {}
        for best in native.top_k(source.astype(np.float32), self._siblings):
            if source[best]:
                confidences[token := draw(left, self._random)] = float(source[best])
                left[token] = 0
        return _Draws(source, confidences)

    def rank(
        self, logits: Logits | Floats, drafted: Sequence[int], required: Collection[int]
    ) -> dict[int, float]:
        """Stands in for the sampler's `rank`."""
        if self._sampler.sampling.temperature < COLDEST:  # a draw would give no siblings
            return self._sampler.rank(logits, drafted, required)
        if not as_logits(logits).usable():
            return {}
        if not self._siblings:
            chances = self._sampler.distribution(logits, drafted)
            best = native.top_k(chances.astype(np.float32), _NAMED_GUESSES).tolist()
            return {token: float(chances[token]) for token in (*best, *required) if chances[token]}
        if (key := tuple(drafted)) not in self._drawn:
            self._drawn[key] = self._draw_siblings(self._sampler.distribution(logits, drafted))
        return self._drawn[key].confidences.copy()

    def _proposal(self, lane: Lane, logits: Floats) -> Proposal:
        tree, nodes, drawn, self._drawn = lane.tree, [ROOT, *lane.chosen], self._drawn, {}
        rows = {node: row for row, node in enumerate(nodes)}
        children = [[rows[each] for each in tree.children[node].values() if each in rows] for node in nodes]
        for node in nodes:
            draws, offered = drawn.get(tuple(tree.path(node))), [*tree.children[node]]
            if draws and offered != [*draws.confidences][: len(offered)]:
                raise SpecError(
                    "the drafter offers twice after one node; offer once, or use keyed verification"
                )

        @functools.cache
        def target(row: int) -> Distribution:
            return self._sampler.distribution(logits[row], tree.path(nodes[row]))

        @functools.cache
        def drawn_from(row: int) -> Distribution:
            *before, token = tree.path(nodes[row])
            if draws := drawn.get(tuple(before)):
                order = [*draws.confidences]
                return draws.source_after(order[: order.index(token)])
            sure = np.zeros(logits.shape[1])  # a drafter that names its token is sure to propose it
            sure[token] = 1
            return sure

        return Proposal([tree.tokens[node] for node in nodes], children, target, drawn_from)

    def verify(self, lane: Lane, logits: Floats) -> list[int]:
        """`logits` has a row for the root and for each chosen node."""
        proposal = self._proposal(lane, logits)
        if not lane.chosen:
            return [draw(proposal.target(ROOT), self._random)]
        return checked_verdict(self._rule, proposal, self._random, logits.shape[1])


def checked_verdict(
    rule: VerificationRule, proposal: Proposal, random: np.random.Generator, vocabulary_size: int
) -> list[int]:
    """The rule may be a user's."""
    answer = rule.verify(proposal, random)
    try:
        *path, last = tokens = list(map(operator.index, answer))
        node = ROOT
        for token in path:
            (node,) = (child for child in proposal.children[node] if proposal.tokens[child] == token)
        if 0 <= last < vocabulary_size:
            return tokens
    except (TypeError, ValueError):
        pass
    raise SpecError(
        f"{type(rule).__name__}.verify returned {answer!r:.60}; "
        "it must return the tokens of a path from the root, and then one token more"
    )
