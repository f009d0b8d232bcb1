import math

import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from support import tiny

from spec import Engine, Sampling, SpecError
from spec.drafters.draft_model import DraftModel
from spec.engine.noise import Noise, Purpose
from spec.engine.sampler import Sampler
from spec.kernels.native import native
from spec.target.model import Segment


def distribution(logits, temperature, top_k, top_p, min_p):
    """By transformers, in llama.cpp's order."""
    steps = [transformers.TopKLogitsWarper(top_k or len(logits)), transformers.TopPLogitsWarper(top_p)]
    steps += [transformers.MinPLogitsWarper(min_p), transformers.TemperatureLogitsWarper(temperature)]
    scores = torch.tensor(logits[None], dtype=torch.float64)
    return transformers.LogitsProcessorList(steps)(None, scores).softmax(-1)[0].numpy()


def assert_drawn_from(tokens, probabilities):
    counts, expected = np.bincount(tokens, minlength=len(probabilities)), probabilities * len(tokens)
    assert not counts[expected == 0].any()
    common = expected >= 5
    counts, expected = (np.append(each[common], each[~common].sum()) for each in (counts, expected))
    assert common.sum() > 2
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize(
    "values",
    [(1.0, 0, 1.0, 0.0), (0.8, 40, 0.95, 0.05), (3.0, 5, 1.0, 0.0), (2.0, 0, 0.99, 0.0), (1.5, 0, 1.0, 0.1)],
)
def test_frequencies_along_one_reply(vocabulary, values):
    settings = dict(zip(("temperature", "top_k", "top_p", "min_p"), values, strict=True))
    logits = np.float32(np.random.default_rng(0).normal(size=len(vocabulary)) * 1.3)
    sampler = Sampler(Sampling(seed=5, **settings), vocabulary, [])
    for _ in range(6000):
        sampler.accept(sampler.draw(logits))
    assert_drawn_from(sampler.text, distribution(logits, **settings))


def test_frequencies_across_seeds_under_a_biased_drafter(model, draft_model):
    settings = {"temperature": 1.2, "top_k": 4, "top_p": 0.9, "min_p": 0.1}
    engine = Engine(model, [DraftModel(draft_model, model.vocabulary)], "fixed")
    prompt = [20, 30, 40]
    replies = [engine.generate(prompt, seed=seed, max_tokens=3, **settings) for seed in range(2500)]
    assert 0.3 < np.mean([reply.statistics.accepted for reply in replies]) < 0.95

    def after(text):
        return distribution(model.forward([Segment(model.new_state(), text)])[0][-1], **settings)

    first = after(prompt)
    second = sum(first[token] * after([*prompt, token]) for token in np.flatnonzero(first).tolist())
    assert_drawn_from([reply.ids[1] for reply in replies], second)


def test_noise_is_uniform_and_independent_in_each_key():
    streams = [
        np.exp(-np.exp(-np.array(native.keyed_gumbels(Noise(seed, choice).key(index), range(20000)))))
        for seed, choice, index in ((1, 0, 0), (2, 0, 0), (1, 1, 0), (1, 0, 1))
    ]
    assert all(stats.kstest(stream, "uniform").pvalue > 1e-3 for stream in streams)
    assert abs(np.corrcoef([*streams, np.roll(streams[0], 1)]) - np.eye(5)).max() < 0.03
    assert Noise(1).uniform(Purpose.DRAW, 0) == pytest.approx(streams[0][0])
    assert native.keyed_gumbels(5, [77]) == native.keyed_gumbels(5, range(99))[77:78]


@pytest.mark.parametrize("spread", [0.1, 2, 30])
def test_a_draw_from_a_whole_vocabulary_skips_no_token_that_could_win(spread):
    tokens = np.arange(20000)
    for key in range(40):
        logits = np.random.default_rng(key).normal(0, spread, len(tokens)).astype(np.float32)
        logits[0] += 8  # so that a winner from far behind is common
        scores = logits + np.array(native.keyed_gumbels(key, range(len(tokens))))
        assert native.gumbel_max(key, tokens, logits) == scores.argmax()


def test_the_noise_is_splitmix64():
    # Its first outputs from the state 1234567, as its author's C program gives them.
    outputs = (6457827717110365317, 3203168211198807973, 9817491932198370423)
    assert [native.keyed_uniform(1234567, counter) for counter in (1, 2, 3)] == pytest.approx(
        [output / 2**64 for output in outputs], abs=1e-15
    )


def test_a_seed_gives_the_same_draws_in_every_release(vocabulary):
    sampler = Sampler(Sampling(seed=42, top_k=0, top_p=1), vocabulary, [])
    for _ in range(5):
        sampler.accept(sampler.draw(np.zeros(len(vocabulary), np.float32)))
    assert sampler.text == [297, 53, 83, 346, 144]


@pytest.mark.parametrize(
    ("settings", "logit", "becomes"),
    [
        ({"repeat_penalty": 2}, 6, 3),
        ({"repeat_penalty": 2}, -1, -2),
        ({"presence_penalty": 1.5}, 6, 4.5),
        ({"frequency_penalty": 1}, 6, 3),
        ({"frequency_penalty": 1, "repeat_last_n": 3}, 6, 4),
        ({"frequency_penalty": 1, "repeat_last_n": -1}, 6, 3),
        ({"frequency_penalty": 1, "repeat_last_n": 0}, 6, 6),
        ({"logit_bias": {7: 2}, "repeat_penalty": 2, "presence_penalty": 1}, 6, 3),
    ],
)
def test_penalties_and_bias(vocabulary, settings, logit, becomes):
    sampler = Sampler(Sampling(temperature=0, **settings), vocabulary, [7, 8, 7])
    sampler.accept(7)
    logits = np.full(len(vocabulary), -50, np.float32)
    for rival, winner in ((becomes - 0.01, 7), (becomes + 0.01, 9)):
        logits[[7, 9]] = logit, rival
        assert sampler.draw(logits) == winner


def test_a_draft_is_ranked_with_its_own_earlier_tokens_and_leaves_no_trace(vocabulary):
    sampler = Sampler(Sampling(temperature=0, presence_penalty=5), vocabulary, [3])
    logits = np.zeros(len(vocabulary), np.float32)
    logits[[7, 9]] = 10, 8
    for drafted, best in (([7], 9), ([], 7)):
        guesses = sampler.rank(logits, drafted, [300])
        assert max(guesses, key=guesses.get) == best
        assert 0 < guesses[300] < 0.01
    assert sampler.draw(logits) == 7


def test_ignoring_the_end_bans_it(vocabulary):
    logits = np.zeros(len(vocabulary), np.float32)
    logits[[tiny.END, 9]] = 10, 5
    assert Sampler(Sampling(temperature=0, ignore_eos=True), vocabulary, []).draw(logits) == 9


def test_banning_everything_is_an_error(model):
    with pytest.raises(SpecError, match="every token is banned"):
        Engine(model).generate([3], logit_bias=dict.fromkeys(range(len(model.vocabulary)), -math.inf))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature must be a number from 0"),
        ({"temperature": math.nan}, "temperature must be"),
        ({"temperature": None}, "temperature must be"),
        ({"top_k": 1.5}, "top_k must be a whole number"),
        ({"top_p": 2}, "top_p must be"),
        ({"seed": True}, "seed must be"),
        ({"max_tokens": "9"}, "max_tokens must be"),
        ({"stop": [""]}, "none of them empty"),
        ({"ignore_eos": "no"}, "true or false"),
        ({"logit_bias": {3: math.inf}}, "logit_bias must be"),
        ({"logit_bias": {9999: 1}}, "logit_bias holds 9999"),
        ({"temprature": 1}, "did you mean temperature"),
    ],
)
def test_bad_settings_are_named(model, settings, message):
    with pytest.raises(SpecError, match=message):
        Engine(model).stream([3], **settings)
