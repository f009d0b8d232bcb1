"""Decides how far a drafter that works a level at a time should go."""

from spec.adaptive.controller import Continued, DrafterRun, Round
from spec.adaptive.cost import CostModel
from spec.draft_tree import ROOT

# How often a drafter's first few guesses are each right, until it has shown otherwise.
_PRIOR_HIT_RATES = (0.6, 0.1, 0.04, 0.02)
_PRIOR_CHANCES = 4.0
_MEMORY = 0.985  # for each outcome
_MOST_NODES_PER_LANE = 24
# A drafter that has been passed over for this many turns takes a step anyway, to be measured again.
_IDLE_TURNS = 8


class Stepper:
    """What one step of one drafter costs and finds."""

    def __init__(self) -> None:
        self._cost = CostModel()
        # Fading sums.
        self._hits = [rate * _PRIOR_CHANCES for rate in _PRIOR_HIT_RATES]
        self._chances = _PRIOR_CHANCES
        self._idle_turns = _IDLE_TURNS

    def next_step(self, round: Round, done: Continued, rate: float, row_price: float) -> list[list[int]]:
        """`row_price` is what verifying one more row costs, in tokens."""
        step: list[list[int]] = [[] for _ in done]
        if self._cost.samples and (gains := self._gains(round, done, row_price)):
            costs = self._cost.hopeful(1, _MOST_NODES_PER_LANE * len(done), len(done), round.mean_context)
            for index, node in _most_profitable(round, done, gains, [rate * cost for cost in costs]):
                step[index].append(node)
        if self._idle_turns >= _IDLE_TURNS and not any(step) and not any(done):
            return [[] if known is None else [ROOT] for known in done]
        return step

    def _gains(self, round: Round, done: Continued, row_price: float) -> list[tuple[float, int, int]]:
        """(expected gain in tokens, lane, node) of continuing each node, best first."""
        gains = []
        for index, (lane, known) in enumerate(zip(round.lanes, done, strict=True)):
            tree = lane.tree
            for node, reach in enumerate(tree.reach):
                if known is not None and reach > row_price and node not in known and tree.can_grow(node):
                    # New children can only claim what the present ones leave.
                    unclaimed = reach - sum(tree.reach[child] for child in tree.children[node].values())
                    scale = unclaimed / self._chances
                    if gain := sum(max(0.0, scale * hits - row_price) for hits in self._hits):
                        gains.append((gain, index, node))
        return sorted(gains, reverse=True)

    def observe(self, run: DrafterRun, round: Round) -> None:
        self._idle_turns = 0 if run.steps else self._idle_turns + 1
        for nodes, seconds in run.steps:
            self._cost.observe(nodes, len(round.lanes), round.mean_context, seconds)
        for lane in round.lanes:
            for node, token in lane.outcomes():
                own = lane.tree.first_offered(node, run.name)
                if own and (token in own or token not in lane.tree.children[node]):
                    self._chances = _MEMORY * self._chances + 1
                    self._hits = [
                        _MEMORY * hits + (own[rank : rank + 1] == [token])
                        for rank, hits in enumerate(self._hits)
                    ]


def _most_profitable(
    round: Round, done: Continued, gains: list[tuple[float, int, int]], prices: list[float]
) -> list[tuple[int, int]]:
    """The (lane, node) pairs for the best first few of `gains`. A node needs its ancestors' rows too."""
    taken: list[tuple[int, int]] = []
    known = [set(nodes or ()) for nodes in done]
    best, best_profit, total = 0, 0.0, 0.0
    for gain, index, node in gains:
        fresh = round.lanes[index].tree.with_ancestors([node], known[index])
        known[index].update(fresh)
        taken += [(index, each) for each in fresh]
        if len(taken) > len(prices):
            break
        total += gain
        if total - prices[len(taken) - 1] > best_profit:
            best, best_profit = len(taken), total - prices[len(taken) - 1]
    return taken[:best]
