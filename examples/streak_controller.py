"""A controller that drafts deeper after a draft is accepted whole, and less deep after a miss.

spec generate "Write a haiku about rain." --controller examples/streak_controller.py
"""

import spec


class Streak(spec.Controller):
    def __init__(self, depth: int = 2) -> None:
        self.depth = depth

    def new_tree(self, root_token: int, max_depth: int) -> spec.DraftTree:
        return spec.DraftTree(root_token, min(self.depth, max_depth))

    def select(self, round: spec.Round) -> list[list[int]]:
        return [lane.tree.best_chain() for lane in round.lanes]

    def observe(self, round: spec.Round) -> None:
        for lane in round.lanes:
            if lane.chosen:
                whole = len(lane.emitted) > len(lane.chosen)
                self.depth = len(lane.chosen) + 1 if whole else max(1, self.depth - 1)

    def explain(self) -> str:
        return f"streak: drafting {self.depth} deep"
