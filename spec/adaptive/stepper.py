"""Decides how far a drafter that works a level at a time should go."""

import bisect
from collections.abc import Collection

from spec.adaptive.controller import Continued, DrafterRun, Round
from spec.adaptive.cost import CostModel
from spec.adaptive.market import Prices
from spec.drafters.draft_tree import ROOT, DraftTree

# Continuing a node is worth less the surer its best child already is. These part the classes.
_SURENESS_EDGES = (0.2, 0.45, 0.75)
# A row's price over the node's reach. A child is worth verifying if its chance is above that.
_BARS = (0.0, 0.05, 0.12, 0.25, 0.45, 0.7, 1.0)
# [class, bar]: the tokens gained by continuing a node that is surely reached, with a suitable drafter.
_PRIOR_GAINS = [[share * (1 - bar) ** 2 for bar in _BARS] for share in (0.6, 0.45, 0.25, 0.05)]
_PRIOR_SAMPLES, _MOST_SAMPLES = 3, 40  # nodes; older ones fade
# A step also opens the way to deeper ones.
_LOOK_AHEAD = 1.35
_MOST_NODES_PER_LANE = 24
# A drafter that has been passed over for this many rounds is given its prior again, to be measured anew.
_IDLE_ROUNDS, _MOST_IDLE_ROUNDS = 8, 32
# Learning from every step's time would cost more than it is worth.
_STEPS_ALL_TIMED, _TIMED_EVERY = 32, 7


def _children_chances(tree: DraftTree, node: int) -> list[float]:
    return [tree.chances[child] for child in tree.children[node].values()]


def _class_of(chances: Collection[float]) -> int:
    return bisect.bisect(_SURENESS_EDGES, max(chances, default=0.0))


class Stepper:
    """What one step of one drafter costs, and what continuing a node adds to the draft's worth."""

    def __init__(self) -> None:
        self.cost = CostModel()
        self._gains = [gains.copy() for gains in _PRIOR_GAINS]
        self._samples = [_PRIOR_SAMPLES] * len(_PRIOR_GAINS)
        # This round's nodes, each with its children's chances before the step.
        self._continued: list[tuple[DraftTree, int, list[float]]] = []
        self._idle_rounds = self._steps = 0
        self._patience = _IDLE_ROUNDS

    def step_seconds(self, context: float) -> float:
        return self.cost.expected(1, 1, context) if self.cost.samples else 0.0

    def would_step(self, round: Round, prices: Prices, by_level: bool) -> bool:
        """To be asked once a round, before the drafter catches up."""
        self._idle_rounds += 1
        return bool(self._best_step(round, [()] * len(round.lanes), prices, by_level))

    def next_step(self, round: Round, done: Continued, prices: Prices, by_level: bool) -> list[list[int]]:
        step: list[list[int]] = [[] for _ in done]
        for index, node in self._best_step(round, done, prices, by_level):
            step[index].append(node)
            tree = round.lanes[index].tree
            self._continued.append((tree, node, _children_chances(tree, node)))
        return step

    def _best_step(
        self, round: Round, done: Continued, prices: Prices, by_level: bool
    ) -> list[tuple[int, int]]:
        roots = [(index, ROOT) for index, known in enumerate(done) if known is not None and not known]
        if self.cost.samples < 2:  # one timing may be a stall
            return roots
        probing = self._idle_rounds > self._patience and not any(done)
        gains = _ranked_gains(round, done, prices.row, _PRIOR_GAINS if probing else self._gains)
        if by_level:
            gains = [each for each in gains if _is_next(round, done, *each[1:])]
        if not gains:
            return []
        costs = self.cost.hopeful(1, _MOST_NODES_PER_LANE * len(done), len(done), round.mean_context)
        # A step that was too dear may have been timed in a slow spell.
        doubt = max(self._patience / self._idle_rounds, 0.3) if probing else 1.0
        return _most_profitable(round, done, gains, costs, doubt * prices.second)

    def observe(self, run: DrafterRun, round: Round) -> None:
        probed = self._idle_rounds > self._patience
        if probed:
            self._samples = [_PRIOR_SAMPLES] * len(_PRIOR_GAINS)  # what it knew is stale
        for rows, seconds in run.steps:
            self._steps += 1
            if self._steps <= _STEPS_ALL_TIMED or self._steps % _TIMED_EVERY == 0 or self._idle_rounds > 1:
                self.cost.observe(rows, len(round.lanes), round.mean_context, seconds)
        if run.steps:
            self._patience = min(2 * self._patience, _MOST_IDLE_ROUNDS) if probed else _IDLE_ROUNDS
            # A probe that guessed right is followed by another.
            self._idle_rounds = self._patience if probed and all(round.first_guesses(run.name)) else 0
        for tree, node, before in self._continued:
            after, kind = _children_chances(tree, node), _class_of(before)
            gains, self._samples[kind] = self._gains[kind], min(self._samples[kind] + 1, _MOST_SAMPLES)
            for index, bar in enumerate(_BARS):
                gain = sum(c - bar for c in after if c > bar) - sum(c - bar for c in before if c > bar)
                gains[index] += (gain - gains[index]) / self._samples[kind]
        self._continued = []


def _is_next(round: Round, done: Continued, lane: int, node: int) -> bool:
    return node == ROOT or round.lanes[lane].tree.parents[node] in (done[lane] or ())


def _ranked_gains(
    round: Round, done: Continued, row_price: float, table: list[list[float]]
) -> list[tuple[float, int, int]]:
    """(expected gain in tokens, lane, node) of continuing each node, best first."""
    ranked = []
    for index, (lane, known) in enumerate(zip(round.lanes, done, strict=True)):
        tree = lane.tree
        for node, reach in enumerate(tree.reach):
            if reach > row_price and known is not None and node not in known and tree.can_grow(node):
                gains, bar = table[_class_of(_children_chances(tree, node))], row_price / reach
                above = bisect.bisect(_BARS, bar)
                part = (_BARS[above] - bar) / (_BARS[above] - _BARS[above - 1])
                if (gain := part * gains[above - 1] + (1 - part) * gains[above]) > 0:
                    ranked.append((_LOOK_AHEAD * reach * gain, index, node))
    return sorted(ranked, reverse=True)


def _most_profitable(
    round: Round, done: Continued, gains: list[tuple[float, int, int]], costs: list[float], rate: float
) -> list[tuple[int, int]]:
    """The (lane, node) pairs for the best first few of `gains`. A node needs its ancestors' rows too."""
    taken: list[tuple[int, int]] = []
    known = [set(nodes or ()) for nodes in done]
    best, best_profit, total = 0, 0.0, 0.0
    for gain, index, node in gains:
        fresh = round.lanes[index].tree.with_ancestors([node], known[index])
        known[index].update(fresh)
        taken += [(index, each) for each in fresh]
        if len(taken) > len(costs):
            break
        total += gain
        if (profit := total - rate * costs[len(taken) - 1]) > best_profit:
            best, best_profit = len(taken), profit
    return taken[:best]
