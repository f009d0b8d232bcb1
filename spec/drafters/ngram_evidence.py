"""Weighs what matches and recycled predictions say of the next token."""

import math
from collections.abc import Sequence

from spec.drafters.recycling import Recalled
from spec.drafters.suffix_index import LONGEST_MATCH, Followers

# A token's log-odds against none being right are its features times these weights, which
# experiments/fit_ngram.py prints. The controller corrects them for the model and the text at hand.
WEIGHTS = (
    *(-2.87,),  # any candidate
    *(0.91, -0.39, 1.14, 1.32, -0.3),  # the sequence's own matches, as in `_add_matches`
    *(-0.71, -0.14, 1.16, 2.03, -0.16),  # the corpus's
    *(1.0, 0.3),  # recycled chances, by order
)
_LOGS = [math.log(max(count, 1)) for count in range(LONGEST_MATCH + 1)]
_VOTES = [length**1.6 for length in range(LONGEST_MATCH + 1)]


def _add_matches(scores: dict[int, float], followers: Followers, weights: Sequence[float]) -> None:
    votes: dict[int, float] = {}
    longest: dict[int, int] = {}
    for token, length in followers:
        votes[token] = votes.get(token, 0.0) + _VOTES[length]
        if length > longest.get(token, 0):
            longest[token] = length
    matched, single, per_log_length, per_share, per_log_lag = weights
    total, best = sum(votes.values()), _LOGS[max(longest.values())]
    for token, length in longest.items():
        score = matched + per_share * votes[token] / total + (single if length == 1 else 0.0)
        score += per_log_length * _LOGS[length] + per_log_lag * (best - _LOGS[length])
        scores[token] = scores.get(token, 0.0) + score


def log_odds(
    own: Followers, corpus: Followers, recycled: Sequence[Recalled], weights: Sequence[float] = WEIGHTS
) -> dict[int, float]:
    scores: dict[int, float] = {}
    if own:
        _add_matches(scores, own, weights[1:6])
    if corpus:
        _add_matches(scores, corpus, weights[6:11])
    for (visits, chances), weight in zip(recycled, weights[11:], strict=True):
        trust = weight * math.log1p(visits)
        for token, chance in chances.items():
            scores[token] = scores.get(token, 0.0) + trust * chance
    return {token: score + weights[0] for token, score in scores.items()}


def confidences(own: Followers, corpus: Followers, recycled: Sequence[Recalled]) -> dict[int, float]:
    scores = log_odds(own, corpus, recycled)
    odds = list(map(math.exp, scores.values()))
    total = 1 + sum(odds)
    return {token: each / total for token, each in zip(scores, odds, strict=True)}
