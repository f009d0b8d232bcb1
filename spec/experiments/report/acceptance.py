"""The report's parts on how drafts fared."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from spec.experiments.intervals import Estimate
from spec.experiments.measures import Position
from spec.experiments.report import plots
from spec.experiments.report.document import Block, Heading, Paragraph, Plot, Table
from spec.experiments.report.view import View

_MOST_POSITIONS = 16
_PERCENT = "{:.0%}"


def _by_position(heading: str, rows: Mapping[str, Sequence[str]]) -> Table:
    deepest = min(max(map(len, rows.values())), _MOST_POSITIONS)
    padded = ([label, *each[:deepest], *[""] * (deepest - len(each))] for label, each in rows.items())
    return Table([heading, *map(str, range(1, deepest + 1))], list(padded))


def _rates(
    view: View, name: str, title: str, rate: Callable[[Position], tuple[Estimate | None, int]]
) -> Iterator[Block]:
    """`rate` gives a position's estimate, and the count that it is a share of."""
    found = {
        view.labels[cell]: [(position.accepted, *rate(position)) for position in summary.positions]
        for cell, summary in view.summaries.items()
    }
    curves = {
        label: points
        for label, each in found.items()
        if (points := [(at, e.value) for at, (_, e, _) in enumerate(each[:_MOST_POSITIONS], 1) if e])
    }
    if curves:
        plotted = dict([*curves.items()][: plots.MAX_SERIES])
        yield Plot(name, title, plots.lines(plotted, "Position in the draft", title))
        shown = {
            label: [f"{e.show(_PERCENT)}, {part} of {whole}" if e else "" for part, e, whole in found[label]]
            for label in curves
        }
        yield _by_position(view.heading, shown)


def acceptance(view: View) -> Iterator[Block]:
    yield Heading("Acceptance")
    yield view.plot("tokens_per_round")
    rounds = {
        view.labels[cell]: each.rounds for cell, each in view.summaries.items() if any(each.rounds.depths)
    }
    if not rounds:
        return
    yield Heading("By position, over all drafts", 3)
    yield Paragraph(
        "Of the rounds that had a draft, those that accepted at least so many tokens. vLLM counts it so."
    )
    yield from _rates(
        view, "of_drafts", "Accepted, of all drafts", lambda each: (each.of_drafts, each.drafts)
    )
    if conditional := list(
        _rates(view, "conditional", "Accepted, if tried", lambda each: (each.conditional, each.tried))
    ):
        yield Heading("By position, conditionally", 3)
        yield Paragraph(
            "Of the rounds that accepted every token before a position and had a guess there, those that "
            "accepted that too. This shows whether a drafter weakens with depth."
        )
        yield from conditional
    yield Heading("By position, over drafts so deep", 3)
    yield Paragraph("Of the rounds that verified so deep a draft, the share that got there.")
    rates = {label: each.acceptance_by_position[:_MOST_POSITIONS] for label, each in rounds.items()}
    plotted = [*rounds][: plots.MAX_SERIES]
    curves = {label: list(enumerate(rates[label], 1)) for label in plotted}
    yield Plot(
        "by_position", "Acceptance by position", plots.lines(curves, "Position in the draft", "Accepted")
    )
    yield _by_position(
        view.heading, {label: list(map(_PERCENT.format, each)) for label, each in rates.items()}
    )
    lengths = {label: rounds[label].accepted_lengths for label in plotted}
    shares = {
        label: [(n, each[n] / each.total()) for n in range(max(each, default=-1) + 1)]
        for label, each in lengths.items()
    }
    yield Heading("Rounds, by the drafted tokens that they accepted", 3)
    yield Plot(
        "histogram", "Accepted lengths", plots.lines(shares, "Drafted tokens accepted", "Share of rounds")
    )


def calibration(view: View) -> Iterator[Block]:
    if curves := {
        view.labels[cell]: points for cell, each in view.plotted.items() if (points := each.reliability)
    }:
        yield Heading("Calibration")
        yield Paragraph(
            "The chance that the controller gave each best guess, against how often it was right."
        )
        yield Plot(
            "calibration", "Calibration", plots.lines(curves, "Predicted chance", "Right", diagonal=True)
        )
        yield from view.explain("calibration_error")
        yield view.table(["calibration_error"])
