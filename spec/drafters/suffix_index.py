"""Finds earlier places where the end of a text occurred, at a constant cost for each token."""

from collections.abc import Sequence

from spec.target.state import common_prefix

# Suffixes of these lengths are indexed. The longer keep a good match from being buried under poor ones.
_KEY_LENGTHS = (6, 3, 1)
_PLACES_PER_KEY = 12
LONGEST_MATCH = 32


class SuffixIndex:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        # For each key length: where each key last ended, and where each position's key ended before that.
        self._latest: list[dict[int, int]] = [{} for _ in _KEY_LENGTHS]
        self._earlier: list[list[int]] = [[] for _ in _KEY_LENGTHS]

    def _key(self, position: int, length: int) -> int:
        # Keeping only the hash saves memory. A collision is harmless, since matches are compared.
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

    def matches(self) -> list[tuple[int, int]]:
        """For earlier occurrences of the text's end: the position after each, and its length."""
        tokens, last = self.tokens, len(self.tokens) - 1
        lengths: dict[int, int] = {}
        for earlier in self._earlier:
            end = earlier[last]
            for _ in range(_PLACES_PER_KEY):
                if end < 0:
                    break
                if end not in lengths:
                    length, limit = 0, min(end + 1, LONGEST_MATCH)
                    while length < limit and tokens[end - length] == tokens[last - length]:
                        length += 1
                    lengths[end] = length
                end = earlier[end]
        return [(end + 1, length) for end, length in lengths.items() if length]
