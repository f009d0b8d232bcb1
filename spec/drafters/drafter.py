"""The interface that every drafter implements."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from spec.drafters.draft_tree import ROOT, DraftTree
from spec.drafters.offered_logits import offered_row
from spec.kernels.scores import Logits
from spec.support.errors import SpecError
from spec.target.state import SequenceState

# (a drafter's logits, the drafted tokens before them, tokens that must be rated) -> confidences
Rank = Callable[[Logits, Sequence[int], Collection[int]], dict[int, float]]

DOCTOR = "run `spec doctor` with the same -m and -md to learn why"


@dataclass
class Draft:
    """One drafter's view of one sequence in one round."""

    source: str
    tokens: Sequence[int]  # the prompt and the reply so far; the last is the tree's root
    tree: DraftTree
    memory: Any  # what the drafter's `begin` returned
    vocabulary_size: int
    rank: Rank
    owner: str | None = ""  # only requests of one owner may learn from each other; None learns from none
    riders: int = 0  # tokens of the text that the present step reads too
    unusable: int = 0  # rows of logits that were dropped for not being finite
    target_state: SequenceState | None = None  # which has committed the text up to the root; never change it

    def tail(self, node: int, count: int) -> tuple[int, ...]:
        """The last `count` tokens of the text, if it went on to this node."""
        return (*self.tokens[-count:], *self.tree.path(node))[-count:]

    def offer(self, parent: int, guesses: Mapping[int, float]) -> dict[int, int]:
        """Propose tokens to follow a node, each with a confidence from 0 to 1. Returns their nodes."""
        guesses = {operator.index(token): float(confidence) for token, confidence in guesses.items()}
        if stray := [token for token in guesses if not 0 <= token < self.vocabulary_size]:
            raise SpecError(
                f"the drafter {self.source!r} proposed the token {stray[0]}; "
                f"it must keep to ids from 0 to {self.vocabulary_size - 1}"
            )
        return self.tree.offer(self.source, parent, guesses)

    def offer_chain(self, tokens: Sequence[int], confidence: float = 0.5) -> None:
        """Propose one continuation of the text."""
        node = ROOT
        for token in tokens:
            if not (nodes := self.offer(node, {token: confidence})):
                return
            node = nodes[token]

    def offer_logits(
        self, parent: int, logits: Any, confidence: float | None = None, *, ids: Any = None
    ) -> dict[int, int]:
        """Propose what the request's sampler, with its own noise, would make of these logits.

        They are one row, in numpy or torch. If it scores only some tokens, `ids` has each logit's token.
        A `confidence` is a second opinion of the best token's chance, and has half the say.
        """
        tree = self.tree
        row = offered_row(self.source, logits, ids, self.vocabulary_size)
        guesses = self.rank(row, tree.path(parent), tree.children[parent])
        self.unusable += not guesses
        if guesses and confidence is not None and confidence >= 0:
            best = max(guesses, key=guesses.__getitem__)
            own, shared = guesses[best], (guesses[best] + confidence) / 2
            scale = shared / own if shared <= own else (1 - shared) / (1 - own)
            guesses = {token: scale * chance for token, chance in guesses.items()} | {best: shared}
        return tree.offer(self.source, parent, guesses)


Step = list[tuple[Draft, list[int]]]


@dataclass(frozen=True)
class DraftJob:
    """One round's work for one drafter.

    A drafter that works a level at a time loops over `steps`. Each step lists the nodes that the
    controller wants continued, parents first, and the loop ends when another would not pay.
    """

    drafts: Sequence[Draft]
    steps: Iterator[Step]


class Drafter(ABC):
    """Guesses the target's next tokens. A wrong guess costs time, and never changes the text.

    One drafter serves every sequence, so what it knows of a sequence belongs in that sequence's
    memory. It may be left out of any number of rounds, and is given the whole text each time.
    """

    name = "custom"
    # What to check when the drafter is nearly always wrong. Empty if that is no fault.
    advice = "check that it was made for this target"
    # If its guesses are nearly free, it may propose again after each step of a later drafter.
    follows = False
    # If set, a step has only nodes whose parents were in earlier steps.
    by_level = False
    # The target's layers, counted from 0, whose outputs it wants to `receive`. The final norm comes last.
    taps: Sequence[int] = ()
    # If set, `receive` gets a `Taps` and `learn` a `Scores`, which stay on their device, in place of numpy.
    takes_handles = False
    # If set, it needs each draft's `target_state`.
    reads_target = False
    # What it reads, apart from the paths among its arguments. A study runs it again when one changes.
    files: Sequence[str | PathLike[str]] = ()

    def begin(self, memory: Any, prompt: Sequence[int]) -> Any:
        """Return the memory for a new request, given the last one in its slot, or None. Keep this quick."""
        return None

    def fork(self, memory: Any) -> Any:
        """An independent copy, for a prompt that starts the same in another slot. None starts afresh."""
        return None

    def receive(self, memory: Any, first: int, taps: Any) -> None:  # noqa: B027
        """Keep the taps, [tokens, layers x width], of the text from position `first` on.

        They replace any that came for those positions or later ones. They come even while the drafter
        is off, so keep this quick.
        """

    def catch_up(self, memory: Any, tokens: Sequence[int], window: int) -> int:
        """Read text that was missed: at most the last `window` tokens, if that is slow. Return the count."""
        return 0

    @abstractmethod
    def propose(self, job: DraftJob) -> None:
        """Add guesses to each of `job.drafts`."""

    def learn(self, draft: Draft, nodes: Sequence[int], logits: Any) -> None:  # noqa: B027 (optional)
        """See the target's logits after each verified node, the root first, before the text grows."""

    def finish(self, reply: Sequence[int], owner: str) -> None:  # noqa: B027
        """See a whole reply, which may serve its owner's later requests."""

    def clear(self) -> None:  # noqa: B027
        """Forget what earlier requests taught it."""
