"""Fits the n-gram drafter's weights to a model's greedy replies. Never give it a benchmark's prompts.

Prompts are JSON Lines with "prompt". The replies are gone through twice, with the earlier ones as a corpus
and without. What is recycled is forgotten every few replies, as in a server that has just started.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import spec
from spec.drafters.corpus import MAX_CORPUS_TOKENS, Corpus
from spec.drafters.ngram_evidence import WEIGHTS, log_odds
from spec.drafters.recycling import Recycled
from spec.drafters.suffix_index import LONGEST_MATCH, SuffixIndex
from spec.kernels.scores import HostLogits
from spec.kernels.stored import Floats

REPLIES_PER_START = 15
# A prompt, its reply, and the logits that gave each of the reply's tokens.
Reply = tuple[list[int], list[int], list[Floats]]


def greedy_replies(engine: spec.Engine, prompts: list[str]) -> Iterator[Reply]:
    for prompt in prompts:
        reply = engine.generate(prompt, temperature=0, max_tokens=128, logprobs=8)
        rows = [np.full(len(engine.model.vocabulary), -np.inf, np.float32) for _ in reply.tokens]
        for row, token in zip(rows, reply.tokens, strict=True):
            ids, values = zip(*token.alternatives, strict=True)
            row[list(ids)] = values
        yield list(reply.request.prompt), reply.ids, rows


def choices(replies: list[Reply], corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At each position: the features, [candidates, weights], and which candidate came next."""
    units = np.eye(len(WEIGHTS)).tolist()
    for number, (prompt, reply, rows) in enumerate(replies):
        if number % REPLIES_PER_START == 0:
            recycled = Recycled()
        index = SuffixIndex()
        index.extend(prompt)
        for token, row in zip(reply, rows, strict=True):
            tail = tuple(index.tokens()[-LONGEST_MATCH:])
            evidence = index.followers(tail), corpus.followers(tail), recycled.recall("", tail)
            # Log-odds are linear in the weights, so a unit weight gives one feature.
            columns = [log_odds(*evidence, unit) for unit in units]
            if columns[0]:
                yield np.array([list(each.values()) for each in columns]).T, np.equal(list(columns[0]), token)
            recycled.learn("", tail, HostLogits(row))
            index.extend([token])
        corpus.add(reply)


def fit(replies: list[Reply]) -> np.ndarray:
    """Newton's method on the likelihood, with a unit Gaussian prior."""
    data = [*choices(replies, Corpus(0)), *choices(replies, Corpus(MAX_CORPUS_TOKENS))]
    weights = np.array(WEIGHTS)
    for _ in range(12):
        gradient, curvature = -weights, np.eye(len(weights))
        for features, hits in data:
            odds = np.exp(features @ weights)
            chances = odds / (1 + odds.sum())
            mean = chances @ features
            gradient += hits @ features - mean
            curvature += features.T @ (chances[:, None] * features) - np.outer(mean, mean)
        weights += np.linalg.solve(curvature, gradient).clip(-0.5, 0.5)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("-m", dest="model")
    args = parser.parse_args()
    prompts = [json.loads(line)["prompt"] for line in args.prompts.read_text(encoding="utf-8").splitlines()]
    print(fit(list(greedy_replies(spec.load(args.model), prompts))).round(2).tolist())


if __name__ == "__main__":
    main()
