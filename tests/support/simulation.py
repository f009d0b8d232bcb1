"""Whole replies on a simulated clock, where a plain pass takes one second."""

from support.scripted import PROMPT, ScriptedModel, TimedOracle, random_reply, with_chance


def linear(slope):
    return lambda rows, position: 1 + slope * (rows - 1)


def simulate(
    vocabulary, cost, chance, step=0.1, length=600, controller="adaptive", depth=16, reading=0.01, seed=0
):
    target = ScriptedModel(vocabulary, random_reply(length), cost)
    drafter = TimedOracle(target, with_chance(chance, seed), step, reading)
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
