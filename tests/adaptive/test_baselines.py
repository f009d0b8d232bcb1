"""Each baseline does what its description says, its known weakness included."""

from collections import Counter

import pytest
from support.scripted import PROMPT, ScriptedModel, random_reply
from support.simulation import best_fixed, linear, rows_between, seconds, simulate

from spec import Drafter


def depths(reply, first=0, last=None):
    """Of each round."""
    return [rows - 1 for _, rows in reply.target.passes[1:]][first:last]


def commonest(values):
    return Counter(values).most_common(1)[0][0]


@pytest.mark.parametrize("controller", ["profit", "fringe", "bandit"])
def test_each_goes_deep_on_a_perfect_drafter_within_the_cap(vocabulary, controller):
    reply = simulate(vocabulary, linear(0.02), 1, step=0.02, controller=controller, depth=7, length=1500)
    assert commonest(depths(reply, -60)) == max(depths(reply)) == 7
    assert reply.engine.controller.explain().startswith(f"{controller}: depth 7")


def test_profit_starts_plain_then_deep_and_ends_near_the_best_depth(vocabulary):
    reply = simulate(vocabulary, linear(0.1), 0.7, controller="profit", length=2000)
    assert depths(reply, 0, 6) == [0, 0, 0, 16, 16, 16]
    assert seconds(reply) < 1.3 * best_fixed(vocabulary, linear(0.1), 0.7, length=2000)


@pytest.mark.parametrize("controller", ["profit", "fringe"])
def test_when_off_every_sixteenth_round_probes_a_quarter_of_the_cap(vocabulary, controller):
    assert Counter(depths(simulate(vocabulary, linear(0.1), 0, controller=controller), 160, 480)) == {
        0: 300,
        4: 20,
    }


def test_profit_has_a_clock_and_fringe_has_none(vocabulary):
    profit, fringe = (simulate(vocabulary, linear(2), 1, controller=name) for name in ("profit", "fringe"))
    assert commonest(depths(profit)) == 0
    assert commonest(depths(fringe)) == 16


def test_the_bandit_tries_each_arm_three_times_and_never_stops_exploring(vocabulary):
    reply = simulate(vocabulary, linear(0.1), 0, controller="bandit", depth=3, length=2000)
    assert depths(reply, 0, 12) == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert rows_between(reply, 100, 2000) == pytest.approx(1 + 0.15 * 1.5, abs=0.05)


def test_the_threshold_stops_drafting_at_the_first_doubt(vocabulary):
    class Fading(Drafter):
        steps = 0

        def propose(self, job):
            for step in job.steps:
                self.steps += 1
                for draft, (node,) in step:
                    draft.offer(node, {9: (0.9, 0.8, 0.7, 0.99)[draft.tree.depths[node]]})

    target, drafter = ScriptedModel(vocabulary, random_reply(30)), Fading()
    reply = target.engine([drafter], "threshold").stream(PROMPT, temperature=0)
    tokens = iter(reply)
    next(tokens), next(tokens)
    assert (reply.statistics.drafted, drafter.steps) == (2, 3)
