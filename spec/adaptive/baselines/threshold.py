"""llama.cpp's `--spec-draft-p-min`: a fixed bar on each token's confidence."""

import itertools

from spec.adaptive.controller import Continued, Controller, Round
from spec.drafters.draft_tree import ROOT, DraftTree
from spec.support.ranges import check_number


class ThresholdController(Controller):
    """Drafts one chain, and stops before the first token that its drafter is unsure of."""

    def __init__(self, least_confidence: float = 0.75) -> None:
        check_number("least_confidence", least_confidence, 0.0, 1.0)
        self.least_confidence = least_confidence

    def _sure_chain(self, tree: DraftTree) -> list[int]:
        def is_sure(node: int) -> bool:
            return tree.chances[node] >= self.least_confidence

        return list(itertools.takewhile(is_sure, tree.best_chain()))

    def expand(self, drafter: str, round: Round, done: Continued) -> list[list[int]]:
        ends = ((ROOT, *self._sure_chain(lane.tree))[-1] for lane in round.lanes)
        return [[end] if lane.tree.can_grow(end) else [] for lane, end in zip(round.lanes, ends, strict=True)]

    def select(self, round: Round) -> list[list[int]]:
        return [self._sure_chain(lane.tree) for lane in round.lanes]

    def explain(self) -> str:
        return f"threshold: a draft ends where its confidence falls below {self.least_confidence}"
