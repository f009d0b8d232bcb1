"""On a simulated clock, one costly request leaves the others their pace."""

from dataclasses import replace

import pytest
from support.scripted import PROMPT, ScriptedModel, random_reply

from spec import Sampling, SpecError
from spec.engine.generation import Request


@pytest.fixture
def scripted(vocabulary):
    return ScriptedModel(vocabulary, random_reply(500), cost=lambda rows, _: 0.02 + 0.004 * rows)


def start(engine, prompt=PROMPT, tokens=1000, **more):
    request = Request(prompt, Sampling(max_tokens=tokens, temperature=0), cache_prompt=False, **more)
    engine.submit(generation := engine.prepare(request))
    return generation


def slow_down(generation, model, seconds):
    draw = generation.sampler.draw

    def slow_draw(logits):
        model.clock.now += seconds
        return draw(logits)

    generation.sampler.draw = slow_draw


def seconds_per_token(engine, model, generation):
    began = model.clock.now
    while not generation.finish_reason:
        engine.step()
    return (model.clock.now - began) / len(generation.tokens)


def test_a_long_prompt_and_a_reply_both_go_on(scripted):
    engine = scripted.engine(slots=2)
    reply, _ = start(engine, tokens=100), engine.step()
    start(engine, [9] * 100_000)
    assert seconds_per_token(engine, scripted, reply) < 2.2 * 0.024
    assert len(engine.slots[1].state.tokens) > 400


def test_a_slow_sampler_sits_out(scripted):
    engine = scripted.engine(slots=2)
    reply, slow = start(engine, tokens=200), start(engine)
    slow_down(slow, scripted, 0.3)
    assert seconds_per_token(engine, scripted, reply) < 2 * 0.024
    assert len(slow.tokens) > 5
    assert seconds_per_token(engine, scripted, slow) < 0.33


def test_samplers_that_are_all_slow_still_share_their_passes(scripted):
    engine = scripted.engine(slots=3)
    for seconds in (0.03, 0.0301, 0.0302):
        slow_down(reply := start(engine, tokens=50), scripted, seconds)
    seconds_per_token(engine, scripted, reply)
    assert len(scripted.passes) == 50


def test_a_long_prompt_is_read_among_endless_short_ones(scripted):
    engine = scripted.engine(slots=3)
    long, short, served = start(engine, [9] * 3000, 1), [], 0
    while not long.finish_reason:
        short = [each for each in short if not each.finish_reason]
        for _ in range(2 - len(short)):
            short, served = [*short, start(engine, [8] * 600, 1)], served + 1
        engine.step()
        assert served < 20


def test_a_request_for_many_replies_lets_a_later_one_in(scripted):
    engine = scripted.engine()
    many = [start(engine, tokens=2, behind=index) for index in range(50)]
    seconds_per_token(engine, scripted, many[5])
    seconds_per_token(engine, scripted, start(engine, tokens=2))
    assert sum(bool(each.tokens) for each in many) <= 8


def test_too_many_alternatives_fail_their_request_alone(scripted):
    engine = scripted.engine(slots=2)
    other, request = start(engine, tokens=9), Request(PROMPT, Sampling(logprobs=5))
    with pytest.raises(SpecError, match="over 20 alternatives"):
        list(engine.prepare(replace(request, most_alternatives=20)))
    assert len(list(other)) == 9
