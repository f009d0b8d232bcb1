"""The default controller on a simulated clock, where a plain pass takes one second."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripted import PROMPT, ScriptedModel, TimedOracle, random_reply, with_chance


def linear(slope):
    return lambda rows, position: 1 + slope * (rows - 1)


def simulate(vocabulary, cost, chance, step=0.1, length=600, controller="adaptive", depth=16, reading=0.01):
    target = ScriptedModel(vocabulary, random_reply(length), cost)
    drafter = TimedOracle(target, with_chance(chance), step, reading)
    engine = target.engine([drafter], controller, draft_max=depth)
    reply = engine.generate(PROMPT, max_tokens=length, temperature=0)
    assert reply.ids == target.text[len(PROMPT) :]
    reply.target, reply.drafter, reply.engine = target, drafter, engine
    return reply


def seconds(reply):
    return reply.statistics.seconds


def best_fixed(*args, **options):
    depths = (0, 1, 2, 3, 5, 7, 11, 16)
    return min(seconds(simulate(*args, controller="fixed", depth=depth, **options)) for depth in depths)


def rows_between(reply, first, last):
    rows = [rows for position, rows in reply.target.passes if first <= position < last]
    return sum(rows) / len(rows)


def test_a_useless_drafter_is_switched_off_and_named(vocabulary, caplog):
    reply = simulate(vocabulary, linear(0.05), 0)
    assert seconds(reply) < 1.02 * 599
    assert reply.drafter.spent < 0.02 * 599
    assert rows_between(reply, 50, 600) < 1.05
    assert "oracle is off" in reply.engine.controller.explain()
    assert "guessed 0 of 8 tokens" in caplog.text


def test_a_good_drafter_draws_no_warning(vocabulary, caplog):
    assert "oracle is on" in simulate(vocabulary, linear(0.05), 0.5).engine.controller.explain()
    assert not caplog.text


def test_perfect_drafts_are_refused_when_rows_cost_more_than_passes(vocabulary):
    assert seconds(simulate(vocabulary, linear(8 / 7), 1)) < 1.03 * 599


def test_a_drafter_as_dear_as_its_target_is_refused(vocabulary):
    assert seconds(simulate(vocabulary, linear(0.05), 1, step=1, reading=0.05)) < 1.03 * 599


def test_depth_follows_the_text(vocabulary):
    def chance(position):
        return 0.97 if 400 <= position < 1000 else 0.02

    reply = simulate(vocabulary, linear(0.05), chance, length=1400)
    assert rows_between(reply, 100, 400) < 1.2 > rows_between(reply, 1150, 1400)
    assert rows_between(reply, 700, 1000) > 7
    assert seconds(reply) < best_fixed(vocabulary, linear(0.05), chance, length=1400)


def test_a_step_in_the_cost_is_found(vocabulary):
    def cost(rows, position):
        return 1 + 0.01 * rows + 0.9 * ((rows - 1) // 4)

    assert seconds(simulate(vocabulary, cost, 0.75)) < 1.08 * best_fixed(vocabulary, cost, 0.75)


@pytest.mark.parametrize("when", [3, 4, 6, 200])
def test_one_stall_misleads_nothing(vocabulary, when):
    stalls = [30]

    def cost(rows, position):
        return linear(0.05)(rows, position) + (stalls.pop() if stalls and position >= when else 0)

    assert seconds(simulate(vocabulary, cost, 0.8)) - 30 < 1.05 * seconds(
        simulate(vocabulary, linear(0.05), 0.8)
    )


@pytest.mark.parametrize(("early", "late"), [(0.02, 1.2), (1.2, 0.02)])
def test_old_timings_expire(vocabulary, early, late):
    def cost(rows, position):
        return linear(early if position < 300 else late)(rows, position)

    reply = simulate(vocabulary, cost, 0.8, length=2000)
    assert (rows_between(reply, 1500, 2000) > 3) == (late < early)
    assert (rows_between(reply, 100, 300) > 3) == (early < late)


@settings(max_examples=8)
@given(slope=st.floats(0, 0.6), chance=st.floats(0, 1), step=st.floats(0.02, 0.8))
def test_the_loss_against_the_best_fixed_depth_is_bounded(vocabulary, slope, chance, step):
    taken = seconds(simulate(vocabulary, linear(slope), chance, step))
    assert taken < 1.03 * 599
    assert taken < 1.1 * best_fixed(vocabulary, linear(slope), chance, step)
