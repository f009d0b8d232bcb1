"""Drafts by copying what followed the end of the text when it occurred before."""

from collections.abc import Sequence

from spec.draft_tree import ROOT
from spec.drafters.drafter import Draft, Drafter, DraftJob
from spec.drafters.suffix_index import LONGEST_MATCH, SuffixIndex

# The odds that a match of each length continues, against none of the matches continuing.
_ODDS = [0.12 * length**1.6 for length in range(LONGEST_MATCH + 1)]


class NgramDrafter(Drafter):
    """Each match votes for its next token, and longer matches have more say."""

    name = "ngram"
    advice = ""

    def begin(self, memory: SuffixIndex | None, prompt: Sequence[int]) -> SuffixIndex:
        return memory.shared_with(prompt) if memory else SuffixIndex()

    def fork(self, memory: SuffixIndex) -> SuffixIndex:
        return memory.copy()

    def catch_up(self, memory: SuffixIndex, tokens: Sequence[int], window: int) -> int:
        # Indexing a token takes a thousandth of the target's time for it, so it needs no window.
        missed = tokens[len(memory.tokens) :]
        memory.extend(missed)
        return len(missed)

    def propose(self, job: DraftJob) -> None:
        for draft in job.drafts:
            _grow(draft, draft.memory.matches())


def _grow(draft: Draft, matches: list[tuple[int, int]]) -> None:
    tokens, tree, size = draft.tokens, draft.tree, len(draft.tokens)
    open_nodes = [(ROOT, matches)] if matches else []
    for node, alive in open_nodes:
        depth = tree.depths[node]
        odds: dict[int, float] = {}
        followers: dict[int, list[tuple[int, int]]] = {}
        for start, length in alive:
            # A copy that runs off the end of the text goes on into its own draft.
            token = tokens[start + depth % (size - start)]
            odds[token] = odds.get(token, 0.0) + _ODDS[min(length + depth, LONGEST_MATCH)]
            followers.setdefault(token, []).append((start, length))
        total = 1 + sum(odds.values())
        children = tree.offer(draft.source, node, {token: weight / total for token, weight in odds.items()})
        open_nodes += [(child, followers[token]) for token, child in children.items() if tree.can_grow(child)]
