"""Spends one round's rows where they pay most, across all its requests."""

from typing import NamedTuple

from spec.adaptive.controller import Round
from spec.drafters.deferred_native import native

Chosen = list[list[int]]  # nodes, by lane


class Prices(NamedTuple):
    """In tokens."""

    second: float
    row: float  # to verify one more


class Market:
    """`costs` are the pass's seconds with no drafted node, with one, and so on. `rate` is tokens a second."""

    def __init__(self, round: Round, costs: list[float], rate: float) -> None:
        self.round, self.costs, self.rate = round, costs, rate
        self.before: dict[str, Chosen] = {}  # what would have been verified without each drafter

    def choose(self) -> Chosen:
        """The likeliest nodes, as many as pay best. Every count is tried, since cost has steps."""
        return native.paying_nodes([lane.tree.reach for lane in self.round.lanes], self.costs, self.rate)

    def prices(self, chosen: Chosen) -> Prices:
        """A new node either takes the place of the weakest that was chosen, or is one of a few more rows."""
        count = min(sum(map(len, chosen)), len(self.costs) - 2)
        here, *further = self.costs[count : count + 5]
        row = self.rate * min((cost - here) / more for more, cost in enumerate(further, 1))
        lanes = zip(self.round.lanes, chosen, strict=True)
        return Prices(self.rate, min([row, *(lane.tree.reach[nodes[-1]] for lane, nodes in lanes if nodes)]))
