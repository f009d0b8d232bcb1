"""The samplers beyond top-k, top-p and min-p."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import Bushy, Oracle

from spec import Engine, Sampling, SpecError
from spec.engine.sampler import Sampler

NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "logprobs": 380, "post_sampling_probs": True}
# From llama.cpp b9222's samplers, on the logits below. A step is the token that it drew, how many it kept,
# and the best three with their probabilities.
RECORDED = (Path(__file__).parents[1] / "data" / "llama_cpp_samplers.jsonl").read_text().splitlines()


def final_distribution(sampler, logits):
    _, alternatives = sampler.log_probabilities(logits, sampler.draw(logits))
    return {token: math.exp(logprob) for token, logprob in alternatives}


@pytest.mark.parametrize("case", list(map(json.loads, RECORDED)), ids=lambda case: " ".join(case["settings"]))
def test_distributions_equal_llama_cpps(vocabulary, case):
    sampler = Sampler(Sampling(**NEUTRAL | case["settings"]), vocabulary, [])
    for step, (token, kept, best, probabilities) in enumerate(case["steps"]):
        ours = final_distribution(sampler, np.float32(3 * np.random.RandomState(step % 3).normal(size=380)))
        assert len(ours) == kept
        assert [ours[each] for each in best] == pytest.approx(probabilities, abs=2e-4)
        sampler.accept(token)


def test_xtc_acts_as_often_as_asked(vocabulary):
    sampler = Sampler(Sampling(temperature=0, xtc_probability=0.3, seed=0), vocabulary, [])
    logits = np.full(len(vocabulary), -20, np.float32)
    logits[[10, 11]] = 1, 0
    for _ in range(2000):
        sampler.accept(sampler.draw(logits))
    assert set(sampler.text) == {10, 11}
    assert sampler.text.count(11) == pytest.approx(600, abs=70)


def dry_penalties(model, text, **settings):
    sampler = Sampler(
        Sampling(**NEUTRAL, dry_multiplier=0.5, dry_base=1.5, **settings), model.vocabulary, text
    )
    found = final_distribution(sampler, np.zeros(len(model.vocabulary), np.float32))
    return {token: math.log(found[300] / p) for token, p in found.items() if p < found[300]}


@given(letters=st.text("ab:", min_size=1, max_size=12), allowed=st.integers(1, 3), window=st.integers(1, 14))
def test_dry_follows_its_definition(model, letters, allowed, window):
    ids = {letter: model.tokenizer.encode(letter)[0] for letter in "ab:"}
    recent, expected = letters[-window:], {}
    for letter in "ab":
        ends = (recent[-n:] for n in range(allowed, len(recent) + 1))
        if repeats := [len(end) for end in ends if ":" not in end and end + letter in recent]:
            expected[ids[letter]] = 0.5 * 1.5 ** (max(repeats) - allowed)
    text = [ids[letter] for letter in letters]
    found = dry_penalties(model, text, dry_allowed_length=allowed, dry_penalty_last_n=window)
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_dry_breaker_may_span_tokens(model):
    text = [model.tokenizer.encode(letter)[0] for letter in "xyabcxyab"]
    assert dry_penalties(model, text, dry_sequence_breakers=[]) == pytest.approx({text[4]: 0.5 * 1.5**2})
    assert dry_penalties(model, text, dry_sequence_breakers=["xy"]) == pytest.approx({text[4]: 0.5})


@pytest.mark.parametrize(
    "settings",
    [
        {"typical_p": 0.7, "top_n_sigma": 2.0},
        {"xtc_probability": 0.5, "dynatemp_range": 0.6},
        {"dry_multiplier": 2.0, "dry_allowed_length": 1, "temperature": 0},
        {"mirostat": 1, "mirostat_eta": 0.6},
        {"mirostat": 2, "mirostat_eta": 0.6},
        {"adaptive_target": 0.2, "adaptive_decay": 0.3},
        {"grammar": 'root ::= ("(" root ")" | [a-z ]+ [0-9]){12}', "temperature": 1.5},
        {"json_schema": {"type": "array", "items": {"type": "integer"}, "minItems": 30}},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_every_sampler_is_exact_under_speculation(model, settings):
    prompt, settings = [20, 30, 40], {"seed": 3, "max_tokens": 48, "ignore_eos": True, **settings}
    plain = Engine(model).generate(prompt, **settings)
    drafters = [Oracle(prompt + plain.ids, lambda position: position % 5), Bushy(0)]
    drafted = Engine(model, drafters, "fixed").generate(prompt, **settings)
    assert drafted.ids == plain.ids
    assert 10 < drafted.statistics.accepted < drafted.statistics.drafted


@given(data=st.data())
def test_extreme_settings_still_draw_a_token(vocabulary, data):
    ranges = {
        name: field.metadata["range"]
        for name, field in Sampling.__dataclass_fields__.items()
        if field.metadata
    }
    names = data.draw(st.lists(st.sampled_from(sorted(ranges)), unique=True, min_size=6))
    sampling = Sampling(**{name: data.draw(st.sampled_from(ranges[name])) for name in names})
    sampler = Sampler(sampling, vocabulary, [5, 6, 7] * 9)
    for step in range(4):
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            sampler.accept(sampler.draw(np.float32(np.random.default_rng(step).normal(size=380) * 9)))
    assert all(0 <= token < 380 for token in sampler.text)


def test_sampler_names_are_checked():
    assert (
        Sampling(samplers="top-k; temp").samplers
        == Sampling(samplers="kt").samplers
        == ("top_k", "temperature")
    )
    with pytest.raises(SpecError, match="samplers has no 'tfs'"):
        Sampling(samplers=["tfs"])
