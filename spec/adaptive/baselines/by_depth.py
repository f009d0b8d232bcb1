"""What the baselines that choose one depth for each round have in common."""

from abc import abstractmethod
from typing import NamedTuple

from spec.adaptive.controller import Controller, Round
from spec.drafters.draft_tree import DraftTree


class Cycle(NamedTuple):
    """A round, as these policies see it."""

    depth: int  # that was asked for
    chains: list[tuple[int, int]]  # (drafted, accepted) in each lane
    draft_seconds: float
    verify_seconds: float
    context: float


class DepthController(Controller):
    """Drafts one chain in each lane. All requests share the depth and what is learned."""

    def __init__(self) -> None:
        self.cap = 0  # the deepest that any request has allowed
        self.cycles = 0

    @abstractmethod
    def depth(self) -> int:
        """For the next round."""

    @abstractmethod
    def learn(self, cycle: Cycle) -> None: ...

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        self.cap = max(self.cap, max_depth)
        return DraftTree(root_token, min(self.depth(), max_depth))

    def select(self, round: Round) -> list[list[int]]:
        return [lane.tree.best_chain() for lane in round.lanes]

    def observe(self, round: Round) -> None:
        if round.prompt_rows:
            return  # its time says little about decoding
        chains = [(len(lane.chosen), max(len(lane.emitted) - 1, 0)) for lane in round.lanes]
        drafting = sum(run.seconds for run in round.runs)
        self.learn(
            Cycle(min(self.depth(), self.cap), chains, drafting, round.pass_seconds, round.mean_context)
        )
        self.cycles += 1


def probe_depth(cap: int) -> int:
    return min(cap, max(2, cap // 4))
