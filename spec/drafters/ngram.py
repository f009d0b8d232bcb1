"""Drafts without a model, from what followed the same tokens before."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from spec.drafters.corpus import Corpus
from spec.drafters.drafter import Draft, Drafter, DraftJob
from spec.drafters.ngram_evidence import confidences
from spec.drafters.recycling import ORDERS, Recycled
from spec.drafters.suffix_index import LONGEST_MATCH, Followers, SuffixIndex, shared_start
from spec.kernels.scores import Scores

# There is nearly always another guess, so a tree that may branch needs a bound.
_LEAST_REACH = 0.02


@dataclass
class _Memory:
    index: SuffixIndex
    recycled: Recycled = field(default_factory=Recycled)  # for a request that may share none


class NgramDrafter(Drafter):
    """Copies from the sequence and from a corpus, and recycles the target's own predictions.

    If `lasting`, recycled predictions serve their owner's later requests too. So do the last `history`
    tokens of that owner's replies. The `documents` serve everyone.
    """

    name = "ngram"
    advice = ""
    follows = True
    takes_handles = True

    def __init__(self, lasting: bool = False, history: int = 0, documents: Corpus | None = None) -> None:
        self._lasting, self._history, self._documents = lasting, history, documents
        self.clear()

    def clear(self) -> None:
        self._recycled = Recycled()
        self._replies: dict[str, Corpus] = defaultdict(lambda: Corpus(self._history))

    def begin(self, memory: _Memory | None, prompt: Sequence[int]) -> _Memory:
        return _Memory(shared_start(memory.index, prompt) if memory else SuffixIndex())

    def fork(self, memory: _Memory) -> _Memory:
        return _Memory(memory.index.copy())

    def catch_up(self, memory: _Memory, tokens: Sequence[int], window: int) -> int:
        # Indexing a token takes a thousandth of the target's time for it, so it needs no window.
        memory.index.extend(tokens[len(memory.index) :])
        return 0

    def propose(self, job: DraftJob) -> None:
        for draft in job.drafts:
            tree, recycled = draft.tree, self._recycled_for(draft)
            floor = _LEAST_REACH if tree.width > 1 else 0.0
            # Nodes that are added on the way come up later in this loop.
            for node, offers in enumerate(tree.offers):
                if not offers and tree.can_grow(node) and tree.reach[node] >= floor:
                    tail = draft.tail(node, LONGEST_MATCH)
                    own, corpus = draft.memory.index.followers(tail), self._corpus_followers(draft, tail)
                    tree.offer(
                        draft.source, node, confidences(own, corpus, recycled.recall(draft.owner, tail))
                    )

    def learn(self, draft: Draft, nodes: Sequence[int], logits: Scores) -> None:
        recycled = self._recycled_for(draft)
        for node, row in zip(nodes, logits, strict=True):
            recycled.learn(draft.owner, draft.tail(node, ORDERS[-1]), row)

    def finish(self, reply: Sequence[int], owner: str) -> None:
        if self._history:
            self._replies[owner].add(reply)

    def _recycled_for(self, draft: Draft) -> Recycled:
        return self._recycled if self._lasting and draft.owner is not None else draft.memory.recycled

    def _corpus_followers(self, draft: Draft, tail: tuple[int, ...]) -> Followers:
        found = self._documents.followers(tail) if self._documents else []
        if draft.owner is not None and (replies := self._replies.get(draft.owner)):
            found += replies.followers(tail)
        return found
