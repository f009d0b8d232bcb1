"""Draws a report's plots as SVG."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from spec.experiments.intervals import Estimate
from spec.support.text import one_line

MAX_SERIES = 20
_LONGEST_LABEL = 48
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333")
_MARKERS = "os^Dv"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spec",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6eaee",
    "legend.frameon": False,
}


def _label(text: str) -> str:
    text = one_line(text).replace("\ufffe", "?").replace("\uffff", "?")  # which XML cannot hold
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


@contextlib.contextmanager
def _drawing(svg: io.StringIO, width: float, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The viewer's fonts draw the text, so a glyph that ours lack is no loss.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure((width, height))
        yield figure.subplots()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})


def _looks() -> Iterator[dict[str, str]]:
    for colour, marker in zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        yield {"color": colour, "marker": marker}


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    if len(labels) > 1:
        axes.legend(handles, list(map(_label, labels)), loc="upper left", bbox_to_anchor=(1.01, 1))


def intervals(
    series: Mapping[str, Mapping[str, Estimate | None]],
    title: str,
    mark: float | None = None,
    shares: bool = False,
) -> str:
    """A row for each key of the series, with a dot and its interval from each. `mark` is a line to beat."""
    rows, svg = [*dict.fromkeys(row for each in series.values() for row in each)], io.StringIO()
    with _drawing(svg, 6, 0.7 + len(rows) * (0.2 + 0.11 * len(series))) as axes:
        handles = []
        for index, (estimates, look) in enumerate(zip(series.values(), _looks(), strict=False)):
            shift = 0.7 * ((index + 0.5) / len(series) - 0.5)
            points = [(rows.index(row) + shift, each) for row, each in estimates.items() if each]
            for place, (_, low, high) in points:
                if low is not None and high is not None:
                    axes.plot([low, high], [place, place], color=look["color"], linewidth=1.2)
            values, places = [each.value for _, each in points], [place for place, _ in points]
            handles += axes.plot(values, places, linestyle="none", markersize=5, **look)  # type: ignore[arg-type]
        if mark is not None:
            axes.axvline(mark, color="#57606a", linestyle="--", linewidth=1)
        if shares:
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_yticks(range(len(rows)), list(map(_label, rows)))
        axes.set(xlabel=title, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x")
        _legend(axes, handles, [*series])
    return svg.getvalue()


def lines(
    series: Mapping[str, Sequence[tuple[float, float]]], across: str, up: str, diagonal: bool = False
) -> str:
    """Shares against counts, or with a `diagonal` against other shares."""
    with _drawing(svg := io.StringIO(), 6, 3.4) as axes:
        handles = []
        for points, look in zip(series.values(), _looks(), strict=False):
            handles += axes.plot(*np.reshape(points, (-1, 2)).T, markersize=4, linewidth=1.3, **look)  # type: ignore[arg-type]
        if diagonal:
            axes.axline((0, 0), (1, 1), color="#57606a", linestyle="--", linewidth=1)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=across, ylabel=up, ylim=(0, None))
        axes.grid()
        _legend(axes, handles, [*series])
    return svg.getvalue()


def stacks(rows: Mapping[str, Sequence[float]], parts: Sequence[str], title: str) -> str:
    """A bar for each row, cut into its shares."""
    with _drawing(svg := io.StringIO(), 6, 0.7 + 0.31 * len(rows)) as axes:
        shares, places = np.array(list(rows.values())), range(len(rows))
        starts = shares.cumsum(axis=1) - shares
        handles = [
            axes.barh(places, shares[:, part], left=starts[:, part], color=_COLOURS[part], height=0.7)
            for part in range(len(parts))
        ]
        axes.set_yticks(places, list(map(_label, rows)))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=title, xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
        _legend(axes, handles, parts)
    return svg.getvalue()
