"""Weighs what matches and recycled predictions say of the next token."""

from collections.abc import Sequence

from spec.drafters.recycling import Recalled
from spec.drafters.suffix_index import Followers
from spec.kernels.native import native

# A token's log-odds against none being right are its features times these weights, which
# experiments/fit_ngram.py prints. The controller corrects them for the model and the text at hand.
WEIGHTS = (
    *(-2.87,),  # any candidate
    *(0.91, -0.39, 1.14, 1.32, -0.3),  # the sequence's own matches, as in kernels/host/ngram_evidence.cpp
    *(-0.71, -0.14, 1.16, 2.03, -0.16),  # the corpus's
    *(1.0, 0.3),  # recycled chances, by order
)


def log_odds(
    own: Followers, corpus: Followers, recycled: Sequence[Recalled], weights: Sequence[float]
) -> dict[int, float]:
    return native.ngram_log_odds(own, corpus, recycled, weights)


def confidences(own: Followers, corpus: Followers, recycled: Sequence[Recalled]) -> dict[int, float]:
    return native.ngram_confidences(own, corpus, recycled, WEIGHTS)
