"""Sampling from a row's best tokens gives the whole row's token, and seldom needs the rest."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy.special import log_softmax
from support import tiny
from support.counted import CountedLogits, CountedScores

from spec import Engine, Sampling
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.engine.candidates import Candidates
from spec.engine.sampler import Sampler
from spec.kernels.native import native
from spec.kernels.scores import HostLogits

PROMPT = [*range(20, 60), 25, 26, 27, 25, 26]
CHOICES = {
    "temperature": [0, 1e-13, 0.3, 0.8, 0.8, 2.0],
    "top_k": [0, 0, 1, 5, 40, 40, 126, 127, 200],
    "top_p": [0.0, 0.5, 0.95, 1.0, 1.0],
    "min_p": [0.0, 0.0, 0.05, 1.0],
}
EXTRAS = {
    "repeat_penalty": [1.3, 0.7],
    "presence_penalty": [1.5, -4.0],
    "frequency_penalty": [0.4, -1.0],
    "dry_multiplier": [0.8],
    "logit_bias": [
        {30: 6.0, 31: -2.0},
        {200: 1e30},
        dict.fromkeys(range(40, 300), -math.inf),
        {33: -math.inf},
    ],
    "ignore_eos": [True],
    "grammar": ['root ::= [^x]* "x"', "root ::= [a-z ]{3,9}", 'root ::= "the"'],
    "min_keep": [1, 7],
    "typical_p": [0.8],
    "xtc_probability": [0.5],
    "dynatemp_range": [0.5],
    "adaptive_target": [0.3],
    "mirostat": [2],
    "samplers": ["kpmt", "tkpm", "ket", "pk", "ekm"],
}


class WholeRowSampler(Sampler):
    def draw(self, logits):
        if self._matcher and self._matcher.forced_ends():
            return super().draw(logits)
        return self._draw_among(self._from_whole_row(HostLogits(logits), ()))


def any_row(generator, size):
    """Flat or peaked, and perhaps with ties everywhere, or with most tokens ruled out."""
    logits = generator.normal(size=size) * generator.choice([0.1, 1, 4, 10])
    if generator.random() < 0.3:
        logits = logits.round()
    if generator.random() < 0.15:
        logits[generator.random(size) < 0.8] = -math.inf
    return np.float32(logits)


def outcome(sampler, logits):
    try:
        sampler.accept(sampler.draw(logits))
    except Exception as error:
        return str(error)
    return sampler.text[-1]


@pytest.mark.parametrize("seed", range(8))
def test_any_settings_give_the_whole_rows_token(vocabulary, seed):
    pick, generator, spared = random.Random(seed), np.random.default_rng(seed), Counter()
    for _ in range(150):
        settings = {name: pick.choice(values) for name, values in CHOICES.items()}
        settings |= {name: pick.choice(EXTRAS[name]) for name in pick.sample(list(EXTRAS), pick.randrange(4))}
        sampling = Sampling(seed=pick.randrange(999), **settings)
        ours, whole = Sampler(sampling, vocabulary, PROMPT), WholeRowSampler(sampling, vocabulary, PROMPT)
        for _ in range(10):
            logits = any_row(generator, len(vocabulary))
            row, wanted = CountedLogits(logits), outcome(whole, logits)
            assert outcome(ours, row) == wanted, settings
            spared[not row.fetches["whole"]] += 1
            if isinstance(wanted, str) or wanted in vocabulary.end_tokens:
                break
    assert spared[True] > spared[False] > 50


def test_a_cut_that_rounding_decides_is_left_to_numpy():
    # Two of four equal tokens hold exactly half, so the third's fate hangs on the last bit.
    best, tokens = dict.fromkeys(range(4), 0.0), set()
    kept = Candidates.among(best).top_p(0.5, 0)
    for key in range(100):
        tokens.add(token := native.settled_draw(key, best, 0, 0.0, 0.5, 0.0, 1.0))
        assert token in (None, native.gumbel_max(key, kept.tokens, kept.logits))
    assert tokens == {None, 0, 1}


def peaked_row(generator, size, leader):
    logits = generator.normal(size=size)
    logits[generator.choice(size, 12, replace=False)] += generator.uniform(4, 9, 12)
    logits[leader] = 13
    return np.float32(logits)


@pytest.mark.parametrize(
    ("settings", "fetched"),
    [
        ({}, []),
        ({"temperature": 0}, []),
        ({"ignore_eos": True}, []),
        ({"logprobs": 20}, []),
        ({"logprobs": 5, "post_sampling_probs": True}, []),
        ({"top_k": 0}, []),
        ({"repeat_penalty": 1.1, "presence_penalty": 1.5, "dry_multiplier": 0.8}, []),
        ({"temperature": 0, "frequency_penalty": -0.2}, []),
        ({"logit_bias": {30: 0.2, 31: -5.0}}, []),
        ({"logit_bias": {30: 20.0}}, ["at"]),
        ({"typical_p": 0.9, "xtc_probability": 0.5}, []),
        ({"grammar": "root ::= [a-z]+"}, []),
        ({"grammar": "root ::= [a-z]+", "temperature": 0, "repeat_penalty": 1.1}, []),
        ({"top_k": 0, "top_p": 1, "min_p": 0, "ignore_eos": True}, ["draw"]),
        ({"mirostat": 2}, ["whole"]),
    ],
    ids=str,
)
def test_what_each_kind_of_request_fetches(model, settings, fetched):
    sampler = Sampler(Sampling(seed=1, **settings), model.vocabulary, PROMPT)
    generator, fetches = np.random.default_rng(0), Counter()
    for letter in "thequickbrownfxjmpsvlazydg":
        logits = peaked_row(generator, len(model.vocabulary), model.tokenizer.encode(letter)[0])
        logits[tiny.END] = -9
        row = CountedLogits(logits, fetches)
        sampler.accept(token := sampler.draw(row))
        if "logprobs" in settings:
            sampler.log_probabilities(row, token)
    assert list(+fetches) == fetched


def test_a_finished_grammar_ends_the_reply_without_the_whole_row(model):
    sampler = Sampler(Sampling(grammar='root ::= "a"', ignore_eos=True), model.vocabulary, [])
    sampler.accept(model.tokenizer.encode("a")[0])
    row = CountedLogits(np.arange(len(model.vocabulary), dtype=np.float32))
    assert sampler.draw(row) in model.vocabulary.end_tokens
    assert not row.fetches["whole"]


@pytest.mark.parametrize("count", [0, 3, 300])
def test_log_probabilities_are_the_whole_rows(vocabulary, count):
    logits = any_row(np.random.default_rng(1), len(vocabulary))
    wanted, order = log_softmax(np.float64(logits)), np.argsort(-logits, kind="stable")[:count]
    own, best = Sampler(Sampling(logprobs=count), vocabulary, []).log_probabilities(CountedLogits(logits), 77)
    assert own == pytest.approx(wanted[77], abs=1e-5)
    assert [token for token, _ in best] == order.tolist()
    assert [value for _, value in best] == pytest.approx(wanted[order], abs=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"ignore_eos": True}, {"repeat_penalty": 0.8, "logit_bias": {0: 3.0}}], ids=str
)
def test_ranking_never_fetches(vocabulary, settings):
    row = CountedLogits(np.arange(len(vocabulary), dtype=np.float32) / 50)
    sampler = Sampler(Sampling(seed=0, **settings), vocabulary, PROMPT)
    assert 9 in sampler.rank(row, [5], [9])
    assert 9 not in sampler.rank(row, [5], [])
    assert not +row.fetches


def test_a_row_that_is_offered_again_is_ranked_for_its_new_place(vocabulary):
    logits = np.float32(np.random.default_rng(0).normal(size=len(vocabulary)))
    sampler, row = Sampler(Sampling(seed=0), vocabulary, PROMPT), HostLogits(logits)
    for drafted in ([5], [6], [6, 7], []):
        fresh = Sampler(Sampling(seed=0), vocabulary, PROMPT).rank(logits, drafted, [9])
        assert sampler.rank(row, drafted, [9]) == fresh


@pytest.mark.parametrize("settings", [{}, {"temperature": 0, "repeat_penalty": 1.2, "logprobs": 3}], ids=str)
@pytest.mark.parametrize("controller", ["fixed", "adaptive"])
def test_speculative_rounds_fetch_nothing(model, draft_model, monkeypatch, controller, settings):
    settings = {"seed": 2, "max_tokens": 40, "ignore_eos": True, **settings}
    plain, fetches, scores = Engine(model).generate(PROMPT, **settings), Counter(), type(model.backend).scores
    monkeypatch.setattr(
        type(model.backend), "scores", lambda *arguments: CountedScores(scores(*arguments).numpy(), fetches)
    )
    drafters = [NgramDrafter(lasting=True), DraftModel(draft_model, model.vocabulary)]
    reply = Engine(model, drafters, controller).generate(PROMPT, **settings)
    assert reply.ids == plain.ids
    assert reply.statistics.drafted > 0
    assert "whole" in fetches
    assert not +fetches
