"""Replays a run's traces under some controllers, beside the oracle and beside what was measured live."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from spec.adaptive import CONTROLLER_PLUGINS, CONTROLLERS
from spec.adaptive.controller import Controller
from spec.engine.rules import KEYED
from spec.engine.statistics import ratio
from spec.experiments.intervals import Bootstrap, Estimate
from spec.experiments.measures import MEASURES, terms_of
from spec.experiments.records import Record, Versioned, parse
from spec.experiments.replay.costs import Costs, median_costs
from spec.experiments.replay.informed import play_informed
from spec.experiments.replay.oracle import play_oracle
from spec.experiments.replay.player import Played, Prices, play, play_plain
from spec.experiments.replay.trace import Trace
from spec.experiments.results import Cell, Entrant, Pair, Reply, Run, Setting
from spec.support.errors import SpecError
from spec.support.plugins import Plugin
from spec.support.text_input import read_text

REPLAY_FILE = "replay.json"
ORACLE = "oracle"
_NEIGHBOURS = 9  # traces whose timings are pooled


class Replayed(Record):
    setting: Setting
    entrant: Entrant
    speed_up: Estimate
    regret: Estimate
    avoidable: Estimate | None = None  # the part of the regret that an informed controller would save
    tokens_per_round: Estimate
    live_speed_up: float | None  # if the run has this cell, and the costs are the measured ones

    @property
    def cell(self) -> Cell:
        return Cell(self.setting, self.entrant)


class Replay(Versioned):
    costs: str | None  # the file's name; None is as measured
    traces: int
    results: list[Replayed]
    doubts: list[str] = []  # where it differs from the live cells


def recorded_costs(traces: Sequence[Trace]) -> Costs:
    if len({trace.setting.model for trace in traces}) > 1:
        raise SpecError("the run has several targets, each with its own costs; save those of a run with one")
    return median_costs([trace.costs for trace in traces])


def prices_of(traces: Sequence[Trace], given: Costs | None) -> list[Prices]:
    """One trace's timings are noisy, so each gets the median of those with the most similar contexts."""
    order = sorted(range(len(traces)), key=lambda index: traces[index].prompt_tokens)
    prices: dict[int, Prices] = {}
    groups = max(len(order) // _NEIGHBOURS, 1)
    for group in range(groups):
        near = order[group * len(order) // groups : (group + 1) * len(order) // groups]
        costs = median_costs([traces[index].costs for index in near])
        if given:
            costs = given.model_copy(update={"drafters": costs.drafters | given.drafters})
        prices |= dict.fromkeys(near, Prices(costs))
    return [prices[index] for index in range(len(traces))]


def _own_arithmetic(cells: Mapping[Entrant, Sequence[Pair]]) -> dict[str, float]:
    """For each controller that ran live: its rounds' seconds of overhead beyond plain decoding's."""

    def overhead(replies: Sequence[Reply]) -> float:
        outside = (r.decode_seconds - (r.draft_seconds or 0) - (r.verify_seconds or 0) for r in replies)
        return ratio(sum(outside), sum(reply.rounds for reply in replies))

    pairs = defaultdict[str, list[Pair]](list)
    for entrant, some in cells.items():
        pairs[entrant.controller] += some
    return {
        name: max(overhead([p.row.reply for p in some]) - overhead([p.plain.reply for p in some]), 0.0)
        for name, some in pairs.items()
    }


def _estimates(
    traces: Sequence[Trace],
    played: Sequence[Played],
    plain: Sequence[Played],
    oracle: Sequence[Played],
    informed: Sequence[Played],
) -> dict[str, Any]:
    bootstrap = Bootstrap(
        (
            trace.prompt_id,
            {
                "own": own.seconds,
                "plain": bare.seconds,
                "best": best.seconds,
                "informed": known.seconds,
                "rounds": own.rounds,
                "tokens": bare.rounds,
            },
        )
        for trace, own, bare, best, known in zip(traces, played, plain, oracle, informed, strict=True)
    )
    return {
        "speed_up": bootstrap.estimate(lambda sums: sums["plain"] / sums["own"]),
        "regret": bootstrap.estimate(lambda sums: 1 - sums["best"] / sums["own"]),
        "avoidable": bootstrap.estimate(lambda sums: 1 - sums["informed"] / sums["own"]),
        "tokens_per_round": bootstrap.estimate(lambda sums: sums["tokens"] / sums["rounds"]),
    }


def _replay_team(
    traces: Sequence[Trace],
    live: Mapping[Entrant, Sequence[Pair]],
    wanted: Sequence[tuple[Plugin[Controller], int]],
    costs: Costs | None,
) -> Iterator[Replayed]:
    priced, deepest = (
        list(zip(traces, prices_of(traces, costs), strict=True)),
        max(depth for _, depth in wanted),
    )
    plain = [play_plain(trace, prices) for trace, prices in priced]
    oracle = [play_oracle(trace, deepest, prices) for trace, prices in priced]
    outcomes, arithmetic = {(ORACLE, deepest): oracle}, _own_arithmetic(live)
    informed = play_informed(priced, deepest, min(arithmetic.values(), default=0.0))
    for plugin, depth in wanted:
        controller, own = plugin.create(), arithmetic.get(plugin.name, min(arithmetic.values(), default=0.0))
        played = (play(trace, controller, depth, prices) for trace, prices in priced)
        outcomes[plugin.name, depth] = [p._replace(seconds=p.seconds + p.rounds * own) for p in played]
    for (name, depth), outcome in outcomes.items():
        entrant, measured = Entrant(drafter=traces[0].team, controller=name, depth=depth), None
        if pairs := live.get(entrant):
            measured = Bootstrap((0, terms_of(pair)) for pair in pairs).estimate(MEASURES["speed_up"].formula)
        yield Replayed(
            setting=traces[0].setting,
            entrant=entrant,
            live_speed_up=measured.value if measured else None,
            **_estimates(traces, outcome, plain, oracle, informed),
        )


def replay(
    run: Run, traces: Sequence[Trace], controllers: Sequence[str], depths: Sequence[int], costs: Costs | None
) -> list[Replayed]:
    """By default, every built-in controller, at the depths that the run gave it or else at the run's deepest.

    A plug-in that the results name is not loaded for that alone, since they may be a stranger's.
    """
    live_ones = filter(
        CONTROLLER_PLUGINS.is_built_in, (row.entrant.controller for row in run.rows if row.entrant)
    )
    plugins = {
        name: CONTROLLER_PLUGINS.find(name)
        for name in controllers or dict.fromkeys([*CONTROLLERS, *live_ones])
    }
    if max(depths, default=0) > (recorded := min(trace.depth for trace in traces)):
        raise SpecError(
            f"the traces go {recorded} tokens deep; lower --depth, or run a study with that depth"
        )
    groups: dict[tuple[Setting, str], list[Trace]] = defaultdict(list)
    for trace in traces:
        groups[trace.setting, trace.team].append(trace)
    cells, results = run.cells(), list[Replayed]()
    for key, group in groups.items():
        live = {
            entrant: pairs
            for (setting, entrant), pairs in cells.items()
            if (setting, entrant.drafter) == key and entrant.verification == KEYED
        }
        deepest = max((each.depth or 0 for each in live), default=0) or recorded
        wanted = [
            (plugin, depth)
            for name, plugin in plugins.items()
            for depth in sorted(
                {*depths} or {e.depth or deepest for e in live if e.controller == name} or {deepest}
            )
        ]
        results += _replay_team(group, {} if costs else live, wanted, costs)
    return results


def read_replay(folder: Path) -> Replay | None:
    path = folder / REPLAY_FILE
    return parse(Replay, read_text(str(path)), str(path)) if path.exists() else None
