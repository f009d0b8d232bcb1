"""Finds earlier places where the end of a text occurred, at a constant cost for each token."""

from collections.abc import Sequence

from spec.kernels.native import native
from spec.target.state import common_prefix

MOST_PLACES, LONGEST_MATCH = native.MOST_PLACES, native.LONGEST_MATCH
SuffixIndex = native.SuffixIndex

# The token that came next at each place, and the length of the match there.
Followers = list[tuple[int, int]]


def shared_start(index: SuffixIndex, tokens: Sequence[int]) -> SuffixIndex:
    """An index of at most the start that its text shares with `tokens`. The given one may be used up."""
    kept = common_prefix(index.tokens(), tokens)
    if 2 * kept < len(index):
        return SuffixIndex()
    index.truncate(kept)
    return index
