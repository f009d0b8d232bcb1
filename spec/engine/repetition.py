"""The samplers that discourage repeating the text. `drafted` is a guess at how the text goes on."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.engine.candidates import Candidates
from spec.engine.sampling import Sampling
from spec.target.tokenizer.vocabulary import Vocabulary

# DRY's penalty stops growing where float32 would overflow, or at this many tokens past the allowed length.
_LARGEST_LOG = 88.72
_LONGEST_EXCESS = 1024


def recent_tokens(settings: Sampling, text: Sequence[int], drafted: Sequence[int]) -> list[int]:
    """Those that the penalties see."""
    start = -max(settings.repeat_last_n, 0)
    return [*text[start:], *drafted][start:]


def penalize(
    candidates: Candidates, settings: Sampling, text: Sequence[int], drafted: Sequence[int]
) -> Candidates:
    counts = Counter(recent_tokens(settings, text, drafted))
    tokens, times = np.array(list(counts), np.int64), np.array(list(counts.values()))
    amounts = times * settings.frequency_penalty + settings.presence_penalty
    return candidates.lowered(tokens, amounts, settings.repeat_penalty)


def _shared_ends(text: Sequence[int]) -> NDArray[np.int64]:
    """For each token, how long an end the text up to it shares with the whole. This is the Z algorithm."""
    back, lengths, left, right = text[::-1], [len(text)] * len(text), 0, 0
    for start in range(1, len(back)):
        length = min(lengths[start - left], right - start) if start < right else 0
        while start + length < len(back) and back[length] == back[start + length]:
            length += 1
        lengths[start] = length
        if start + length > right:
            left, right = start, start + length
    return np.array(lengths[::-1], np.int64)


class _Repeats(NamedTuple):
    tokens: NDArray[np.int64]
    shared_ends: NDArray[np.int64]
    tail: bytes  # the text's last bytes, in which a breaker may begin
    clear: int  # tokens since the last that ended a breaker


class Dry:
    """Penalizes a token that would extend a repeat, the more the longer the repeat already is.

    Each token takes one pass over the text, whatever the settings.
    """

    def __init__(self, settings: Sampling, vocabulary: Vocabulary) -> None:
        self._settings = settings
        self._piece = functools.cache(functools.partial(vocabulary.piece, special=True))
        self._breakers = [text.encode(errors="replace") for text in settings.dry_sequence_breakers]
        self._breaks = functools.cache(
            lambda token: any(text in self._piece(token) for text in self._breakers)
        )
        self._tail_bytes = max(map(len, self._breakers), default=1)
        excess = min(_LONGEST_EXCESS, int(_LARGEST_LOG / max(math.log(settings.dry_base), 1e-9)))
        self._longest = settings.dry_allowed_length + excess
        self._repeats: _Repeats | None = None

    def penalize(self, candidates: Candidates, text: Sequence[int], drafted: Sequence[int]) -> Candidates:
        settings, known = self._settings, self._repeats
        if known is None:
            known = _Repeats(np.array(text, np.int64), _shared_ends(text), *self._after(b"", 0, text))
        self._repeats = functools.reduce(self._with_token, text[len(known.tokens) :], known)
        tokens, shared, _, clear = functools.reduce(self._with_token, drafted, self._repeats)

        # Each token that followed an earlier copy of the text's end, and the length of that copy.
        window = slice(-max(settings.dry_penalty_last_n, 0), None)
        followers = tokens[window][1:]
        lengths = np.minimum(
            shared[window][:-1], np.arange(1, len(followers) + 1).clip(0, min(clear, self._longest))
        )
        repeated = lengths >= settings.dry_allowed_length
        longest = np.full(int(followers.max(initial=0)) + 1, -1)
        np.maximum.at(longest, followers[repeated], lengths[repeated])
        found = np.array([t for t in np.flatnonzero(longest >= 0).tolist() if not self._breaks(t)], np.int64)
        excess = (longest[found] - settings.dry_allowed_length).astype(np.float64)
        return candidates.lowered(found, settings.dry_multiplier * settings.dry_base**excess)

    def _with_token(self, repeats: _Repeats, token: int) -> _Repeats:
        tokens = np.append(repeats.tokens, token)
        shared = np.where(tokens == token, np.append(0, repeats.shared_ends) + 1, 0)
        return _Repeats(tokens, shared, *self._after(repeats.tail, repeats.clear, [token]))

    def _after(self, tail: bytes, clear: int, tokens: Sequence[int]) -> tuple[bytes, int]:
        """The `tail` and `clear` once these tokens have followed."""
        pieces = [*map(self._piece, tokens)]
        text = b"".join([tail, *pieces])
        end = max((at + len(each) for each in self._breakers if (at := text.rfind(each)) >= 0), default=0)
        starts = np.cumsum([len(tail), *map(len, pieces)])[:-1]
        clear = int((starts >= end).sum()) + (clear if end <= len(tail) else 0)
        return text[-self._tail_bytes :], clear
