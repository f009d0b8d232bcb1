"""Speculation changes speed and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import families, tiny
from support.scripted import Bushy, Everything, Oracle, Silent

from spec import Engine
from spec.adaptive import CONTROLLERS
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.engine.candidates import log_softmax
from spec.target.model import Segment

LENGTH = 40
prompts = st.lists(st.integers(2, tiny.TOKENS - 1), min_size=1, max_size=70)
samplings = st.fixed_dictionaries(
    {
        "temperature": st.sampled_from([0, 0, 0.7, 1.5]),
        "seed": st.integers(0, 2**32),
        "max_tokens": st.just(LENGTH),
        "ignore_eos": st.just(True),
    },
    optional={
        "top_k": st.sampled_from([0, 3]),
        "top_p": st.sampled_from([0.6, 1]),
        "min_p": st.sampled_from([0, 0.2]),
        "repeat_penalty": st.just(1.4),
        "presence_penalty": st.just(0.5),
        "frequency_penalty": st.sampled_from([-0.2, 0.4]),
        "repeat_last_n": st.sampled_from([-1, 4]),
        "logit_bias": st.just({50: 3.0, 51: -np.inf}),
        "logprobs": st.just(2),
    },
)


def outputs(generation):
    return [(token.id, token.text, token.logprob, token.alternatives) for token in generation.tokens]


def compare(model, make_drafters, controller, prompt, sampling, **options):
    plain = Engine(model).generate(prompt, **sampling)
    drafted = Engine(model, make_drafters(prompt + plain.ids), controller, **options).generate(
        prompt, **sampling
    )
    assert outputs(drafted) == outputs(plain)
    return drafted.statistics


@given(prompt=prompts, sampling=samplings, depth=st.integers(1, 20))
def test_a_perfect_drafter(model, prompt, sampling, depth):
    numbers = compare(model, lambda text: [Oracle(text)], "fixed", prompt, sampling, draft_max=depth)
    assert numbers.accepted == numbers.drafted > 0
    assert numbers.rounds == -(-(LENGTH - 1) // (depth + 1))


@given(prompt=prompts, sampling=samplings)
def test_an_empty_and_an_always_wrong_drafter(model, prompt, sampling):
    assert compare(model, lambda _: [Silent()], "fixed", prompt, sampling).drafted == 0
    numbers = compare(model, lambda text: [Oracle(text, lambda _: False)], "fixed", prompt, sampling)
    assert numbers.accepted == 0 < numbers.drafted


@given(prompt=prompts, sampling=samplings)
def test_a_rejection_at_every_position_in_turn(model, prompt, sampling):
    wrong = set(len(prompt) + np.cumsum(range(1, 8)))
    numbers = compare(
        model, lambda text: [Oracle(text, lambda p: p not in wrong)], "fixed", prompt, sampling, draft_max=7
    )
    assert set(range(8)) <= set(numbers.accepted_lengths)


@given(prompt=prompts, sampling=samplings, seed=st.integers(0, 99))
def test_random_trees(model, prompt, sampling, seed):
    numbers = compare(model, lambda text: [Bushy(seed, text)], Everything(), prompt, sampling)
    assert 0 < numbers.accepted < numbers.drafted


@pytest.mark.parametrize(
    "controller", ["fixed", "adaptive", Everything()], ids=["fixed", "adaptive", "trees"]
)
@given(prompt=prompts, sampling=samplings)
def test_the_built_in_drafters_together(model, draft_model, controller, prompt, sampling):
    drafters = [NgramDrafter(), DraftModel(draft_model, model.vocabulary)]
    numbers = compare(model, lambda _: drafters, controller, prompt, sampling, draft_max=5)
    assert controller == "adaptive" or 0 < numbers.accepted < numbers.drafted


@pytest.mark.parametrize("name", families.SETTINGS)
@settings(max_examples=12)
@given(prompt=prompts, sampling=samplings, seed=st.integers(0, 99))
def test_every_architecture_with_every_drafter(family, name, prompt, sampling, seed):
    model, drafters = family(name).model, family(name).drafters
    trees = compare(
        model, lambda text: [Bushy(seed, text), *drafters()], Everything(), prompt, sampling, draft_max=4
    )
    assert trees.drafted_by.keys() >= {"bushy", "draft", "dflash"}
    assert 0 < trees.accepted < trees.drafted
    compare(model, lambda _: drafters(), "adaptive", prompt, sampling)


@pytest.mark.parametrize("name", families.SETTINGS)
def test_every_architecture_drafts_for_itself_without_a_miss(family, name):
    model, sampling = family(name).model, {"temperature": 0, "max_tokens": LENGTH, "ignore_eos": True}
    numbers = compare(
        model, lambda _: [DraftModel(model, model.vocabulary)], "fixed", [9] * 30, sampling, draft_max=5
    )
    assert numbers.accepted == numbers.drafted > 0


@pytest.mark.parametrize("controller", sorted(CONTROLLERS.keys() - {"fixed", "adaptive"}))
def test_the_baselines(model, draft_model, controller):
    drafters = [NgramDrafter(lasting=True), DraftModel(draft_model, model.vocabulary)]
    sampling = {"temperature": 0, "max_tokens": 90, "ignore_eos": True}
    assert compare(model, lambda _: drafters, controller, [5, 6, 7] * 6, sampling, draft_max=5).drafted > 0


@given(first=prompts, second=prompts, shared=st.integers(0, 110), sampling=samplings)
def test_a_reused_prefix_changes_neither_tokens_nor_drafts(
    model, draft_model, first, second, shared, sampling
):
    def engine():
        return Engine(
            model, [NgramDrafter(), DraftModel(draft_model, model.vocabulary)], "fixed", draft_max=4
        )

    used = engine()
    earlier = first + used.generate(first, **sampling).ids[:-1]
    prompt = earlier[:shared] + second
    warm, cold = used.generate(prompt, **sampling), engine().generate(prompt, **sampling)
    assert warm.tokens == cold.tokens
    assert warm.statistics.drafted_by == cold.statistics.drafted_by
    assert warm.statistics.cached_tokens >= len(earlier[:shared])
    assert warm.statistics.cached_tokens + warm.statistics.prompt_tokens == len(prompt)


@pytest.mark.parametrize("controller", ["fixed", "adaptive"])
def test_requests_that_share_passes_equal_their_solo_runs(model, draft_model, controller):
    drafters = [NgramDrafter(), DraftModel(draft_model, model.vocabulary)]
    engine = Engine(model, drafters, controller, slots=3, draft_max=4)

    def reply(engine, seed):
        prompt = np.random.default_rng(seed).integers(2, tiny.TOKENS, 1 + 37 * seed).tolist()
        return engine.generate(prompt, seed=seed, max_tokens=50, logprobs=1)

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda seed: outputs(reply(engine, seed)), range(10)))
    assert together == [outputs(reply(Engine(model), seed)) for seed in range(10)]


def test_drafted_tokens_carry_the_real_log_probabilities(model):
    prompt, sampling = [9, 8, 7], {"seed": 3, "max_tokens": 12, "logprobs": 3, "repeat_penalty": 1.5}
    text = prompt + Engine(model).generate(prompt, **sampling).ids
    reply = Engine(model, [Oracle(text)], "fixed").generate(prompt, **sampling)
    (logits,) = model.forward([Segment(model.new_state(), text[:-1], scored=12)])
    assert sum(token.source == "oracle" for token in reply.tokens) == 10
    for token, row in zip(reply.tokens, logits.astype(float), strict=True):
        wanted = row - np.log(np.exp(row).sum())
        assert token.logprob == pytest.approx(wanted[token.id], abs=1e-5)
        assert [other for other, _ in token.alternatives] == np.argsort(-row)[:3].tolist()
        np.testing.assert_allclose(log_softmax(row), wanted, atol=1e-9)


@pytest.mark.hub
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_real_model_drafted_by_its_4_bit_self(smol, temperature):
    import spec

    engine = spec.load(f"{smol}:Q8_0", f"{smol}:Q4_0", controller="fixed", draft_max=4)
    sampling = {"temperature": temperature, "seed": 1, "max_tokens": 48}
    question = "What is the capital of France? Tell me about its history."
    reply = engine.generate(question, **sampling)
    assert "Paris" in reply.text
    assert reply.ids == Engine(engine.model).generate(question, **sampling).ids
    assert 0.25 < reply.statistics.acceptance < 1
