"""The interface that every controller implements, and the record of a round that it works from."""

import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from spec.drafters.draft_tree import ROOT, DraftTree

WHOLE_TEXT = sys.maxsize

# For each lane, the nodes that a drafter has continued this round; None if it does not draft for that lane.
Continued = Sequence[Collection[int] | None]


@dataclass
class Lane:
    """One decoding sequence in a round."""

    tree: DraftTree
    context: int  # tokens so far, the prompt's included
    generated: int
    remaining: int  # the most tokens that the reply may still have
    chosen: list[int] = field(default_factory=list)  # the nodes verified, without the root
    emitted: list[int] = field(default_factory=list)  # accepted drafts, then the target's own token
    finished: bool = False

    def outcomes(self) -> Iterator[tuple[int, int]]:
        """Each node that the text reached, verified or not, with the token that came next."""
        return zip(self.tree.walk(self.emitted), self.emitted, strict=False)


@dataclass
class DrafterRun:
    """What one drafter's work in a round cost."""

    name: str
    read: int = 0  # tokens read to catch up
    read_seconds: float = 0.0
    seconds: float = 0.0  # spent proposing
    steps: list[tuple[int, float]] = field(default_factory=list)  # (rows, seconds) of each step


@dataclass
class Round:
    """Filled in as the round goes."""

    lanes: list[Lane]
    prompt_rows: int = 0  # rows of other requests' prompts that share the pass
    runs: list[DrafterRun] = field(default_factory=list)
    pass_seconds: float = 0.0  # the target's pass
    by_level: Collection[str] = ()  # the drafters that can continue a node only after its parent

    @property
    def mean_context(self) -> float:
        return sum(lane.context for lane in self.lanes) / len(self.lanes)

    def first_guesses(self, drafter: str) -> list[bool]:
        """Whether the drafter's best guess at the next token was right, in each lane where it made one."""
        offers = ((lane.tree.offers[ROOT].get(drafter), lane.emitted[:1]) for lane in self.lanes)
        return [max(guesses, key=guesses.__getitem__) in first for guesses, first in offers if guesses]


def _next_on_chain(tree: DraftTree, known: Collection[int]) -> list[int]:
    """The best chain's first node that is not known, and those after it that will probably stay on it."""
    fresh = [node for node in (ROOT, *tree.best_chain()) if node not in known and tree.can_grow(node)]
    return fresh[:1] + list(itertools.takewhile(lambda node: tree.chances[node] >= 0.5, fresh[1:]))


class Controller(ABC):
    """Decides who drafts, how far, and which nodes are verified. It changes speed, never the text.

    Only `select` is required. By default, every drafter drafts one chain to the cap.
    """

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return DraftTree(root_token, max_depth)

    def admit(self, drafter: str, round: Round) -> int:
        """How many tokens the drafter may read to catch up. Zero leaves it out of this round."""
        return WHOLE_TEXT

    def expand(self, drafter: str, round: Round, done: Continued) -> list[list[int]]:
        """For each lane, the nodes that a stepwise drafter should continue. None at all ends its turn."""
        return [
            [] if known is None else _next_on_chain(lane.tree, known)
            for lane, known in zip(round.lanes, done, strict=True)
        ]

    @abstractmethod
    def select(self, round: Round) -> list[list[int]]:
        """For each lane, the nodes to verify. Their ancestors are verified too."""

    def observe(self, round: Round) -> None:  # noqa: B027 (optional)
        """Learn from a finished round."""

    def plain_seconds(self, context: float) -> float | None:
        """What a pass without drafts takes after so many tokens, if the controller knows."""
        return None

    def explain(self) -> str:
        """What the controller is doing and why, in one line."""
        return type(self).__name__


class FixedController(Controller):
    """Always drafts and verifies one chain, as deep as the cap allows."""

    def select(self, round: Round) -> list[list[int]]:
        return [lane.tree.best_chain() for lane in round.lanes]

    def explain(self) -> str:
        return "fixed: every round drafts to the cap"
