"""Latency against throughput, where requests arrive at a rate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from spec.experiments.report import plots
from spec.experiments.report.document import Block, Heading, Paragraph, Plot, Table
from spec.experiments.report.view import View, short_labels
from spec.experiments.results import Cell, Entrant, Reply

_PLAIN = Entrant(drafter="plain", controller="none", depth=None)
_TERMS = {
    "Rate": "The mean number of requests that arrive in a second, at random (a Poisson process).",
    "95th percentile": "The latency that 19 requests in 20 stayed under.",
    "To the first token": "The median time from arrival to the first token.",
}


def _point(replies: Sequence[Reply]) -> tuple[float, float]:
    throughput = sum(reply.tokens for reply in replies) / sum(reply.busy_seconds for reply in replies)
    return throughput, float(np.mean([reply.latency_seconds for reply in replies]))


def _figures(replies: Sequence[Reply]) -> list[str]:
    throughput, latency = _point(replies)
    tail = np.percentile([reply.latency_seconds for reply in replies], 95)
    first = np.median([reply.latency_seconds - reply.decode_seconds for reply in replies])
    return [f"{throughput:.1f}", *(f"{seconds:.2f}" for seconds in (latency, tail, first))]


def under_load(view: View) -> Iterator[Block]:
    if not (cells := [cell for cell in view.cells if cell.setting.rate]):
        return
    # By cell without its rate, and then by rate.
    sweeps: dict[Cell, dict[float, list[Reply]]] = defaultdict(dict)
    gains: dict[tuple[Cell, float], str] = {}
    for cell in sorted(cells, key=lambda each: each.setting.rate or 0):
        setting, rate = cell.setting.model_copy(update={"rate": None}), cell.setting.rate or 0
        summary = view.summaries[cell]
        sweeps[Cell(setting, _PLAIN)].setdefault(rate, [pair.plain.reply for pair in summary.pairs])
        sweeps[Cell(setting, cell.entrant)][rate] = summary.replies
        gains[Cell(setting, cell.entrant), rate] = summary.show("latency_speed_up")
    drafting = short_labels([cell for cell in sweeps if cell.entrant != _PLAIN])
    plain = short_labels([cell for cell in sweeps if cell.entrant == _PLAIN])
    names = drafting | {cell: f"plain, {name}" if len(plain) > 1 else "plain" for cell, name in plain.items()}
    curves = {
        names[cell]: list(map(_point, sweep.values()))
        for cell, sweep in [*sweeps.items()][: plots.MAX_SERIES]
    }
    yield Heading("Under load")
    yield Paragraph("Each line is a sweep of the rate. Lower and further right is better.")
    yield from view.explain("throughput", "latency", "latency_speed_up", others=_TERMS)
    yield Plot(
        "latency",
        "Latency against throughput",
        plots.curves(curves, "Throughput, tokens/s", "Mean latency, s"),
    )
    yield Table(
        [
            "Cell",
            "Rate",
            "Throughput",
            "Latency, s",
            "95th percentile",
            "To the first token",
            "Latency speed-up",
        ],
        [
            [names[cell], f"{rate:g}", *_figures(replies), gains.get((cell, rate), "")]
            for cell, sweep in sweeps.items()
            for rate, replies in sweep.items()
        ],
    )
