"""Finds the training prompts that would give an evaluation away."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

RUN = 13  # words
# A run that so many training prompts share is a template's, and gives nothing away.
_TEMPLATE_SHARE, _TEMPLATE_LEAST = 0.05, 10
# Chinese and Japanese have no spaces, so there each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")

Words = tuple[str, ...]


def _words(text: str) -> Words:
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or (text,)


def _runs(words: Words) -> set[Words]:
    return {words[first : first + RUN] for first in range(len(words) - RUN + 1)}


def overlapping(training: Sequence[str], evaluation: Sequence[str]) -> list[int]:
    """The training texts that have an evaluation text's words, or share a run of them."""
    whole = set(map(_words, evaluation))
    runs = set().union(*map(_runs, whole))
    shared = [(words in whole, _runs(words) & runs) for words in map(_words, training)]
    counts = Counter(run for _, found in shared for run in found)
    most = max(_TEMPLATE_LEAST, _TEMPLATE_SHARE * len(training))
    return [
        index
        for index, (equal, found) in enumerate(shared)
        if equal or any(counts[run] <= most for run in found)
    ]
