"""The default controller on a simulated clock, where a plain pass takes one second."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from support.scripted import PROMPT, Oracle, ScriptedModel, TimedOracle, random_reply, with_chance
from support.simulation import best_fixed, linear, rows_between, seconds, simulate

from spec import DraftTree, Lane, Round
from spec.adaptive.account import PROBE_BUDGET, SHORT_WINDOW
from spec.adaptive.controller import WHOLE_TEXT
from spec.adaptive.market import Market
from spec.drafters.window import LONGEST_HELD, restart_point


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


def test_short_plain_passes_are_only_sampled_and_a_drafter_still_returns(vocabulary):
    def cost(rows, position):
        return 0.002 * linear(0.05)(rows, position)

    off = simulate(vocabulary, cost, 0, step=0.0002, reading=0)
    assert off.engine.controller._cost.samples < 599 / 4
    back = simulate(vocabulary, cost, lambda at: 0.97 * (at >= 400), step=0.0002, reading=0, length=1200)
    assert rows_between(back, 100, 400) < 1.2
    assert rows_between(back, 900, 1200) > 5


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


@settings(max_examples=8, phases=[Phase.generate])
@given(slope=st.floats(0, 0.6), chance=st.floats(0, 1), step=st.floats(0.02, 0.8))
@pytest.mark.slow
def test_the_loss_against_the_best_fixed_depth_is_bounded(vocabulary, slope, chance, step):
    taken = seconds(simulate(vocabulary, linear(slope), chance, step))
    assert taken < 1.03 * 599
    assert taken < 1.1 * best_fixed(vocabulary, linear(slope), chance, step)


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@example(steps=[0] * 17, chances=[0, 1, 0, 1], jitter=0)
@given(
    steps=st.lists(st.floats(0, 0.3), min_size=17, max_size=17),
    chances=st.lists(st.floats(0, 1), min_size=1, max_size=4),
    jitter=st.floats(0, 0.08),
)
def test_the_loss_is_bounded_on_rough_curves_and_changing_text(vocabulary, steps, chances, jitter):
    def cost(rows, position):
        return (1 + sum(steps[: rows - 1])) * (1 + jitter * math.sin(position**2))

    def chance(position):
        return chances[position * len(chances) // 700]

    taken = seconds(simulate(vocabulary, cost, chance))
    assert taken < 1.03 * seconds(simulate(vocabulary, cost, chance, depth=0))
    # A drafter that was rightly stopped waits for its next probe.
    assert taken < 1.2 * best_fixed(vocabulary, cost, chance)


def test_probes_keep_to_their_budget_with_catching_up_and_back_off(vocabulary):
    spent = [
        simulate(vocabulary, linear(0.05), 0, length=n, reading=0.03).drafter.spent for n in (1500, 3000)
    ]
    assert spent[0] < PROBE_BUDGET * 1500 + 3
    assert 0 < spent[1] - spent[0] < 0.5 * PROBE_BUDGET * 1500


@pytest.mark.parametrize("seed", range(8))
def test_bad_luck_at_the_start_does_not_lose_a_good_drafter(vocabulary, seed):
    reply = simulate(vocabulary, linear(0.15), lambda at: 0.75 * (at > 7), reading=0.025, seed=seed)
    assert seconds(reply) < 1.15 * seconds(simulate(vocabulary, linear(0.15), 0.75, reading=0.025, seed=seed))


def test_a_free_drafter_is_scored_without_rows_and_is_back_at_once(vocabulary):
    target = ScriptedModel(vocabulary, random_reply(600), linear(0.3))
    target.engine([Oracle(target.text, lambda at: at > 400)]).generate(PROMPT, max_tokens=600, temperature=0)
    reply = SimpleNamespace(target=target)
    assert rows_between(reply, 40, 400) < 1.02
    assert rows_between(reply, 480, 600) > 3


def long_prompt(vocabulary, chance, slots=1):
    prompt = random_reply(1000, seed=1)
    target = ScriptedModel(vocabulary, random_reply(300), linear(0.02), prompt)
    drafter = TimedOracle(target, with_chance(chance), 0.1, 0.02)
    return prompt, drafter, target.engine([drafter], slots=slots)


@pytest.mark.parametrize(("chance", "length"), [(0.8, 6), (0, 100)])
def test_a_prompt_is_not_read_for_a_short_reply_or_a_useless_drafter(vocabulary, chance, length):
    prompt, drafter, engine = long_prompt(vocabulary, chance)
    reply = iter(engine.stream(prompt, max_tokens=length, temperature=0))
    next(reply)
    assert drafter.spent == 0
    list(reply)
    assert 0 < drafter.spent < 3 * SHORT_WINDOW * 0.02 + 2


def test_a_drafter_does_not_delay_another_request_s_first_token(vocabulary):
    prompt, drafter, engine = long_prompt(vocabulary, 0.8, slots=2)
    running = iter(engine.stream(prompt, max_tokens=200, temperature=0))
    for _ in range(50):
        next(running)
    before = drafter.spent
    engine.generate(random_reply(300, seed=2), max_tokens=1)
    assert drafter.spent == before > 0


def test_what_was_learned_carries_over(vocabulary):
    reply = simulate(vocabulary, linear(0.05), 0, length=300)
    first = reply.drafter.spent
    reply.engine.generate(PROMPT, max_tokens=300, temperature=0)
    assert reply.drafter.spent - first < 0.7 * first


def test_a_stopped_drafter_is_tried_at_the_start_of_a_new_reply(vocabulary):
    chances = [0.0]
    reply = simulate(vocabulary, linear(0.05), lambda _: chances[0], length=700, reading=0.03)
    chances[0] = 0.95
    again = reply.engine.generate(PROMPT, max_tokens=40, temperature=0)
    assert again.statistics.tokens_per_round > 2


def test_a_drafter_holds_no_more_text_as_the_context_grows(vocabulary):
    reply = simulate(vocabulary, linear(0.05), 0.9, reading=1e-6)
    window = reply.engine.controller._accounts["oracle"].window(horizon=1e6, lanes=1)
    skipped = position = most = 0
    for length in range(1, 30_000, 7):
        start = restart_point(skipped, position, length, window, 1 << 20)
        skipped, position = skipped if start is None else start, length
        most = max(most, position - skipped)
    assert LONGEST_HELD - 7 < most <= LONGEST_HELD
    assert restart_point(0, 29_999, 30_000, WHOLE_TEXT, 1 << 20) is None


def test_shared_rows_go_to_the_request_that_gains_most():
    trees = [DraftTree(1, 4), DraftTree(1, 4)]
    for tree, confidence in zip(trees, (0.55, 0.9), strict=True):
        for node in range(4):
            tree.offer("any", node, {7: confidence})
    round = Round([Lane(tree, 0, 0, 99) for tree in trees])
    # Five rows are nearly free, and a sixth is dear.
    assert Market(round, [1, 1.01, 1.02, 1.03, 1.04, 1.05, 2, 2.01, 2.02], rate=2).choose() == [
        [1],
        [1, 2, 3, 4],
    ]
    assert Market(round, [1 + 0.35 * rows for rows in range(9)], rate=2).choose() == [[], [1, 2, 3]]


def test_many_requests_on_dear_rows_are_not_slowed(vocabulary):
    def total(depth):
        target = ScriptedModel(vocabulary, random_reply(200), lambda rows, _: 0.3 + 0.25 * rows)
        engine = target.engine([TimedOracle(target, with_chance(0.6), 0.2, 0.02)], slots=8, draft_max=depth)
        for _ in range(8):
            engine.submit(engine.stream(PROMPT, max_tokens=200, temperature=0))
        while engine.step():
            pass
        return target.clock.now

    assert total(16) < 1.02 * total(0)


def crowd_seconds(vocabulary, cost, depth, seed=0):
    """Of eight requests at once, after one alone."""
    prompt = random_reply(200, seed=9)
    target = ScriptedModel(vocabulary, random_reply(100), cost, prompt)
    drafter = TimedOracle(target, with_chance(0.75, seed), 0.2, 0.016)
    engine = target.engine([drafter], slots=8, draft_max=depth)
    engine.generate(prompt, max_tokens=100, temperature=0)
    start = target.clock.now
    for _ in range(8):
        engine.submit(engine.stream(prompt, max_tokens=100, temperature=0))
    while engine.step():
        pass
    return target.clock.now - start


@pytest.mark.parametrize("seed", range(3))
def test_what_a_drafter_earned_alone_is_not_spent_in_a_crowd(vocabulary, seed):
    def cost(rows, position):
        """As on AVX2: the first rows are cheap, and one past eight costs nearly as much as the average."""
        return max(1, 0.3 + 0.22 * rows)

    assert crowd_seconds(vocabulary, cost, 16, seed) < 1.04 * crowd_seconds(vocabulary, cost, 0)


def test_a_crowd_on_cheap_rows_still_gains(vocabulary):
    assert crowd_seconds(vocabulary, linear(0.02), 16) < 0.85 * crowd_seconds(vocabulary, linear(0.02), 0)
