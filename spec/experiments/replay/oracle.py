"""The least time that any controller could take on a trace, if it knew the reply."""

import itertools
from collections.abc import Iterator, Sequence

from spec.experiments.replay.player import Played, Prices
from spec.experiments.replay.trace import Trace


def _cheapest_from(curve: Sequence[float]) -> list[float]:
    """More rows may cost less than fewer, and then it would add some."""
    return list(itertools.accumulate(reversed(curve), min))[::-1]


def _right_drafts(trace: Trace, position: int, depth: int, levels: dict[str, float]) -> Iterator[float]:
    """The seconds to draft 1, 2, ... right tokens, for as long as one of the drafters offers each."""
    path, seconds = "", 0.0
    for level, token in enumerate(trace.reply[position + 1 : position + 1 + depth]):
        able = [cost for name, cost in levels.items() if token in trace.guesses(name, position, path, level)]
        if not able:
            return
        yield (seconds := seconds + min(able))
        path += f" {token}"


def play_oracle(trace: Trace, depth: int, prices: Prices) -> Played:
    """It verifies only tokens that will be accepted, and its drafters need no catching up."""
    passes, last = _cheapest_from(prices.passes), len(trace.reply) - 1
    levels = {
        name: min(prices.steps[name][1:]) if manner == "steps" else prices.drafters[name].node_ms / 1e3
        for name, manner in trace.drafters.items()
    }
    # Of the drafters that cost something just to start, it may leave any out.
    dear = [name for name in levels if prices.drafters[name].round_ms]
    teams = [
        {name: cost for name, cost in levels.items() if name not in left_out}
        for size in range(len(dear) + 1)
        for left_out in itertools.combinations(dear, size)
    ]
    best = {last: Played(0.0, 0, 0, 0)}  # from each position to the end
    for position in reversed(range(last)):
        options = [(0.0, 0)]
        for team in teams:
            start = sum(prices.drafters[name].round_ms for name in team) / 1e3
            drafts = _right_drafts(trace, position, min(depth, last - position - 1), team)
            options += [(start + seconds, count) for count, seconds in enumerate(drafts, 1)]
        seconds, count = min(
            (drafting + passes[1 + count] + prices.overhead + best[position + count + 1].seconds, count)
            for drafting, count in options
        )
        rest = best[position + count + 1]
        best[position] = Played(seconds, rest.rounds + 1, rest.drafted + count, rest.accepted + count)
    return best[0]
