"""The samplers that discourage repeating the text. `drafted` is a guess at how the text goes on."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence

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


class Dry:
    """Penalizes a token that would extend a repeat, the more the longer the repeat already is."""

    def __init__(self, settings: Sampling, vocabulary: Vocabulary) -> None:
        self._settings = settings
        self._vocabulary = vocabulary
        self._breakers = [text.encode(errors="replace") for text in settings.dry_sequence_breakers]
        self._text = array("q")
        excess = min(_LONGEST_EXCESS, int(_LARGEST_LOG / max(math.log(settings.dry_base), 1e-9)))
        self._longest = settings.dry_allowed_length + excess

    def penalize(self, candidates: Candidates, text: Sequence[int], drafted: Sequence[int]) -> Candidates:
        settings = self._settings
        self._text.extend(text[len(self._text) :])
        recent = np.array(self._text + array("q", drafted))[-max(settings.dry_penalty_last_n, 0) :]
        lengths = {t: n for t, n in self._repeats(recent).items() if not self._breaks(self._piece(t))}
        excess = np.array(list(lengths.values()), np.float64) - settings.dry_allowed_length
        amounts = settings.dry_multiplier * settings.dry_base**excess
        return candidates.lowered(np.array(list(lengths), np.int64), amounts)

    def _repeats(self, recent: NDArray[np.int64]) -> dict[int, int]:
        """Each token that followed an earlier copy of the text's end, with the longest such copy."""
        lengths: dict[int, int] = {}
        followers = np.arange(1, len(recent))
        for length in range(self._longest + 1):
            if length:
                followers = followers[followers >= length]
                if not len(followers) or self._ends_a_breaker(recent, len(recent) - length):
                    break
                followers = followers[recent[followers - length] == recent[-length]]
            if length >= self._settings.dry_allowed_length:
                lengths |= dict.fromkeys(recent[followers].tolist(), length)
        return lengths

    def _piece(self, token: int) -> bytes:
        return self._vocabulary.piece(token, special=True)

    def _breaks(self, piece: bytes) -> bool:
        return any(breaker in piece for breaker in self._breakers)

    def _ends_a_breaker(self, recent: NDArray[np.int64], index: int) -> bool:
        """A breaker may begin in earlier tokens."""
        piece, before = self._piece(recent[index]), b""
        while index and len(before) < max(map(len, self._breakers), default=0) - 1:
            index -= 1
            before = self._piece(recent[index]) + before
        return any(text in before[max(0, len(before) - len(text) + 1) :] + piece for text in self._breakers)
