"""The tables that both the terminal and the report show."""

from collections.abc import Mapping, Sequence

from spec.experiments.measures import MEASURES, SHARE, TIMES, Summary
from spec.experiments.replay.evaluation import Replay
from spec.experiments.report.document import Table
from spec.experiments.results import Cell, Run, cell_labels, varying_axes

Summaries = Mapping[Cell, Summary]


def summarise(run: Run) -> Summaries:
    return {cell: Summary(pairs) for cell, pairs in run.cells().items()}


def cell_heading(cells: Sequence[Cell]) -> str:
    return ", ".join(varying_axes(cells) or ["drafter"]).capitalize()


def measure_table(summaries: Summaries, names: Sequence[str], intervals: bool = True) -> Table:
    labels = cell_labels([*summaries])
    return Table(
        [cell_heading([*summaries]), *(MEASURES[name].title for name in names)],
        [[labels[cell], *(each.show(name, intervals) for name in names)] for cell, each in summaries.items()],
    )


def headline_table(summaries: Summaries) -> Table:
    table = measure_table(summaries, ("speed_up", "tokens_per_round", "acceptance"))
    counts = (
        f"{sum(not reply.difference for reply in each.replies)} of {len(each.replies)}"
        for each in summaries.values()
    )
    return Table(
        [*table.header, "Same text"], [[*row, same] for row, same in zip(table.rows, counts, strict=True)]
    )


def replay_table(replay: Replay) -> Table:
    cells = [each.cell for each in replay.results]
    labels = cell_labels(cells)
    return Table(
        [cell_heading(cells), "Speed-up", "Regret", "Avoidable", "Tokens a round", "Live speed-up"],
        [
            [
                labels[each.cell],
                each.speed_up.show(TIMES),
                each.regret.show(SHARE),
                each.avoidable.show(SHARE) if each.avoidable else "",
                f"{each.tokens_per_round.value:.2f}",
                TIMES.format(each.live_speed_up) if each.live_speed_up else "",
            ]
            for each in replay.results
        ],
    )
