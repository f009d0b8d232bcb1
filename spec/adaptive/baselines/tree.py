"""EAGLE-2's draft tree (Li et al., 2024): a beam search, and then the likeliest nodes of all that it met."""

import heapq
from collections.abc import Collection, Iterable

from spec.adaptive.controller import Continued, Controller, Round
from spec.drafters.draft_tree import ROOT, DraftTree
from spec.support.ranges import check_number

_MOST_DEPTH, _MOST_WIDTH, _MOST_NODES = 256, 12, 1024


def _likeliest(tree: DraftTree, nodes: Iterable[int], count: int) -> list[int]:
    """The older node wins a tie, so a parent comes before its children."""
    return heapq.nlargest(count, nodes, key=tree.reach.__getitem__)


class TreeController(Controller):
    """Continues the `width` likeliest nodes of each level, by `width` guesses each, and verifies `nodes`."""

    def __init__(self, depth: int = 6, width: int = 10, nodes: int = 60) -> None:
        check_number("depth", depth, 1, _MOST_DEPTH)
        check_number("width", width, 1, _MOST_WIDTH)
        check_number("nodes", nodes, 1, _MOST_NODES)
        self.depth, self.width, self.nodes = depth, width, nodes

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return DraftTree(root_token, min(self.depth, max_depth), self.width)

    def _next_level(self, tree: DraftTree, known: Collection[int]) -> list[int]:
        level = 1 + max((tree.depths[node] for node in known), default=-1)
        nodes = (node for node, depth in enumerate(tree.depths) if depth == level and tree.can_grow(node))
        return _likeliest(tree, nodes, self.width)

    def expand(self, drafter: str, round: Round, done: Continued) -> list[list[int]]:
        return [
            [] if known is None else self._next_level(lane.tree, known)
            for lane, known in zip(round.lanes, done, strict=True)
        ]

    def select(self, round: Round) -> list[list[int]]:
        return [_likeliest(lane.tree, range(ROOT + 1, len(lane.tree)), self.nodes) for lane in round.lanes]

    def explain(self) -> str:
        return f"tree: up to {self.nodes} nodes a round, {self.depth} deep and {self.width} wide"
