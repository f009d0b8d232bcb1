"""The tables that both the terminal and the report show."""

from spec.experiments.measures import SHARE, TIMES
from spec.experiments.replay.evaluation import Replay
from spec.experiments.report.document import Table
from spec.experiments.report.view import View, cell_heading, short_labels

HEADLINE = ("speed_up", "tokens_per_round", "acceptance")


def headline_table(view: View) -> Table:
    table = view.table(HEADLINE)
    counts = (
        f"{sum(not reply.difference for reply in each.replies)} of {len(each.replies)}"
        for each in view.summaries.values()
    )
    return Table(
        [*table.header, "Same text"], [[*row, same] for row, same in zip(table.rows, counts, strict=True)]
    )


def replay_table(replay: Replay) -> Table:
    cells = [each.cell for each in replay.results]
    labels = short_labels(cells)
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
