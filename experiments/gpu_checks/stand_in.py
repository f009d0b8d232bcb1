"""Random weights have no good drafter. This one knows the reply, and errs as often as DFlash does."""

import itertools
from collections.abc import Iterator, Sequence

import spec

DEPTH = 15
_RIGHT_TOKENS = (5, 6)  # in turn; with the target's own, that is DFlash's published 6.5 a round


def reply_length(rounds: int) -> int:
    """The prompt's pass gives the first token."""
    return 1 + sum(right + 1 for right in itertools.islice(itertools.cycle(_RIGHT_TOKENS), rounds))


class StandIn(spec.Drafter):
    name = "stand-in"
    advice = ""

    def __init__(self, text: Sequence[int]) -> None:
        self._text = text

    def begin(self, memory: object, prompt: Sequence[int]) -> Iterator[int]:
        return itertools.cycle(_RIGHT_TOKENS)

    def propose(self, job: spec.DraftJob) -> None:
        for draft in job.drafts:
            known, right = self._text[len(draft.tokens) :][:DEPTH], next(draft.memory)
            spoiled = [(token + 1) % draft.vocabulary_size for token in known[right:]]
            draft.offer_chain([*known[:right], *spoiled])


class StandInOnly(spec.Controller):
    """Every drafter runs and is paid for, but only the stand-in's chain is verified. It must draft first."""

    def select(self, round: spec.Round) -> list[list[int]]:
        trees = (lane.tree for lane in round.lanes)
        return [[node for node in range(len(tree)) if tree.sources[node] == StandIn.name] for tree in trees]
