"""Finds earlier places where the end of a text occurred, at a constant cost for each token."""

from collections.abc import Sequence

from spec.target.state import common_prefix

# Suffixes of these lengths are indexed. The longer keep a good match from being buried under poor ones.
_KEY_LENGTHS = (8, 4, 2, 1)
MOST_PLACES = 12
LONGEST_MATCH = 32

# The token that came next at each place, and the length of the match there.
Followers = list[tuple[int, int]]


class SuffixIndex:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        # For each key length: where each key last ended, and where each position's key ended before that.
        self._latest: list[dict[int, int]] = [{} for _ in _KEY_LENGTHS]
        self._earlier: list[list[int]] = [[] for _ in _KEY_LENGTHS]

    def _key(self, position: int, length: int) -> int:
        # Keeping only the hash saves memory. A collision costs a wrong guess at most.
        return hash(tuple(self.tokens[max(0, position + 1 - length) : position + 1]))

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        for length, latest, earlier in zip(_KEY_LENGTHS, self._latest, self._earlier, strict=True):
            for position in range(len(earlier), len(self.tokens)):
                key = self._key(position, length)
                earlier.append(latest.get(key, -1))
                latest[key] = position

    def copy(self) -> "SuffixIndex":
        other = SuffixIndex()
        other.tokens = self.tokens.copy()
        other._latest = [latest.copy() for latest in self._latest]
        other._earlier = [earlier.copy() for earlier in self._earlier]
        return other

    def shared_with(self, tokens: Sequence[int]) -> "SuffixIndex":
        """An index of at most the start that this text shares with `tokens`. This one may be used up."""
        kept = common_prefix(self.tokens, tokens)
        if 2 * kept < len(self.tokens):
            return SuffixIndex()
        for length, latest, earlier in zip(_KEY_LENGTHS, self._latest, self._earlier, strict=True):
            for position in reversed(range(kept, len(earlier))):
                if (before := earlier.pop()) < 0:
                    latest.pop(self._key(position, length), None)
                else:
                    latest[self._key(position, length)] = before
        del self.tokens[kept:]
        return self

    def followers(self, tail: tuple[int, ...]) -> Followers:
        """At up to `MOST_PLACES` places where the end of `tail` occurred: the longest keys, latest first."""
        tokens, last = self.tokens, len(self.tokens) - 1
        found: dict[int, tuple[int, int]] = {}
        for length, latest, earlier in zip(_KEY_LENGTHS, self._latest, self._earlier, strict=True):
            end = latest.get(hash(tail[-length:]), -1) if length <= len(tail) else -1
            while end >= 0 and len(found) < MOST_PLACES:
                if end < last and end not in found:
                    matched, limit = length, min(end + 1, len(tail))
                    while matched < limit and tokens[end - matched] == tail[~matched]:
                        matched += 1
                    found[end] = tokens[end + 1], matched
                end = earlier[end]
        return list(found.values())
