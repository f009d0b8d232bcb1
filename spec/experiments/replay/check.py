"""Replays the cells that also ran live, since a trace cannot hold all that a drafter does."""

from collections.abc import Collection, Iterator, Sequence

from spec.adaptive import CONTROLLER_PLUGINS
from spec.engine.rules import KEYED
from spec.engine.statistics import ratio
from spec.experiments.replay.evaluation import prices_of
from spec.experiments.replay.player import play
from spec.experiments.replay.trace import Trace, TraceKey
from spec.experiments.results import Run, cell_labels

# Of tokens a round. A controller that learns from times drafts a little differently in each run.
TOLERANCE = 0.1


def doubts(run: Run, traces: Sequence[Trace], named: Collection[str]) -> Iterator[str]:
    """Of the controllers that are plug-ins, only the `named` are loaded."""
    cells, by_key = run.cells(), {trace.key: trace for trace in traces}
    labels = cell_labels([*cells])
    for cell, pairs in cells.items():
        name, depth = cell.entrant.controller, cell.entrant.depth
        rows = [pair.row for pair in pairs if TraceKey.of(pair.row) in by_key]
        trusted = name in named or CONTROLLER_PLUGINS.is_built_in(name)
        if not (rows and depth and trusted and cell.entrant.verification == KEYED):
            continue
        own, controller = [by_key[TraceKey.of(row)] for row in rows], CONTROLLER_PLUGINS.find(name).create()
        played = [
            play(trace, controller, depth, prices)
            for trace, prices in zip(own, prices_of(own, None), strict=True)
        ]
        replayed = ratio(sum(len(trace.reply) - 1 for trace in own), sum(each.rounds for each in played))
        live = ratio(sum(row.reply.tokens - 1 for row in rows), sum(row.reply.rounds for row in rows))
        if abs(replayed - live) > TOLERANCE * live:
            yield (
                f"for the cell {labels[cell]}, replay gives {replayed:.2f} tokens a round against "
                f"{live:.2f} live; the traces miss something that the drafter does or costs, "
                "so trust only its live cells"
            )
