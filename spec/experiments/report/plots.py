"""Draws a report's plots as SVG. They are as narrow as a phone, so names stand above their rows."""

import contextlib
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation

from spec.experiments.intervals import Estimate
from spec.support.text import one_line

MAX_SERIES = 20
_WIDTH, _LINE = 3.9, 0.17  # inches: of a plot, and of a line of text
_LINE_CHARACTERS, _MOST_LINES = 44, 4
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c959f")
_MARKERS = "os^Dv"
_INK, _GRID, _PAPER = "#1c2128", "#e6eaee", "#fffffe"
_IN_THE_DARK = {_INK: "#e2e7ec", _GRID: "#2c343d", _PAPER: "#14181d"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spec",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "legend.frameon": False,
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), _PAPER),
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
_DASHED: dict[str, Any] = {"color": _INK, "linestyle": "--", "linewidth": 1, "alpha": 0.6}

Points = Sequence[tuple[float, float]]


def _label(text: str) -> str:
    text = one_line(text).replace("\ufffe", "?").replace("\uffff", "?")  # which XML cannot hold
    lines = textwrap.wrap(text, _LINE_CHARACTERS)
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], f"…{lines[-1]}"])


def _following_dark_mode(svg: str) -> str:
    rules = "".join(
        f'[style*="{paint}: {light}"] {{ {paint}: {dark} !important }} '
        for light, dark in _IN_THE_DARK.items()
        for paint in ("fill", "stroke")
    )
    return svg.replace("</style>", f" @media (prefers-color-scheme: dark) {{ {rules}}}</style>", 1)


@contextlib.contextmanager
def _drawing(svg: io.StringIO, height: float, left: float = 0.0) -> Iterator[Axes]:
    """The axes have this height, and leave so many inches at their left."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The viewer's fonts draw the text, so a glyph that ours lack is no loss.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure, drawn = Figure((_WIDTH, height)), io.StringIO()
        yield figure.add_axes((left / _WIDTH, 0, 1 - left / _WIDTH, 1))
        figure.savefig(drawn, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
        svg.write(_following_dark_mode(drawn.getvalue()))


def _looks() -> Iterator[dict[str, Any]]:
    for colour, marker in zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        yield {"color": colour, "marker": marker}


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the axis's title."""
    if len(labels) > 1:
        # Cropping the picture moves the figure's corner, but not the origin of its inches.
        below = axes.figure.transFigure + ScaledTranslation(0, -0.5, axes.figure.dpi_scale_trans)
        place = {"bbox_to_anchor": (0, 0), "bbox_transform": below, "borderaxespad": 0}
        axes.legend(
            handles, list(map(_label, labels)), loc="upper left", handlelength=1.2, borderpad=0, **place
        )


@contextlib.contextmanager
def _named_rows(
    svg: io.StringIO, names: Sequence[str], lines_each: float
) -> Iterator[tuple[Axes, list[float]]]:
    """Yields where each row's marks start, below its name. The unit is a line of text, downwards."""
    labels = list(map(_label, names))
    ends = list(itertools.accumulate(label.count("\n") + 1.4 + lines_each for label in labels))
    starts = [end - lines_each for end in ends]
    with _drawing(svg, _LINE * (height := ends[-1] + 0.3)) as axes:
        backing = {"facecolor": _PAPER, "edgecolor": "none", "pad": 0.5}
        for label, start in zip(labels, starts, strict=True):
            axes.text(0, start, label, va="bottom", transform=axes.get_yaxis_transform(), bbox=backing)
        axes.spines.left.set_visible(False)
        yield axes, starts
        axes.set(ylim=(height, 0), yticks=[])


def intervals(
    series: Mapping[str, Mapping[str, Estimate | None]],
    title: str,
    mark: float | None = None,
    shares: bool = False,
) -> str:
    """A row for each key of the series, with a dot and its interval from each. `mark` is a line to beat."""
    rows, step = [*dict.fromkeys(row for each in series.values() for row in each)], 0.6
    with _named_rows(svg := io.StringIO(), rows, step * len(series) + 0.2) as (axes, starts):
        handles = []
        for index, (estimates, look) in enumerate(zip(series.values(), _looks(), strict=False)):
            points = [
                (starts[rows.index(row)] + step * (index + 0.7), e) for row, e in estimates.items() if e
            ]
            for place, (_, low, high) in points:
                if low is not None and high is not None:
                    axes.plot([low, high], [place, place], color=look["color"], linewidth=1.5)
            values, places = [each.value for _, each in points], [place for place, _ in points]
            handles += axes.plot(values, places, linestyle="none", markersize=5, **look)
        if mark is not None:
            axes.axvline(mark, **_DASHED)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if shares:
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=title)
        axes.grid(axis="x")
        _legend(axes, handles, [*series])
    return svg.getvalue()


@contextlib.contextmanager
def _curves(svg: io.StringIO, series: Mapping[str, Points], across: str, up: str) -> Iterator[Axes]:
    with _drawing(svg, 2.4, left=0.65) as axes:
        handles = []
        for points, look in zip(series.values(), _looks(), strict=False):
            handles += axes.plot(*np.reshape(points, (-1, 2)).T, markersize=4, linewidth=1.3, **look)
        axes.set(xlabel=across, ylabel=up, ylim=(0, None))
        axes.grid()
        _legend(axes, handles, [*series])
        yield axes


def curves(series: Mapping[str, Points], across: str, up: str) -> str:
    with _curves(svg := io.StringIO(), series, across, up) as axes:
        axes.xaxis.set_major_locator(MaxNLocator(5))
    return svg.getvalue()


def lines(series: Mapping[str, Points], across: str, up: str, diagonal: bool = False) -> str:
    """Shares against counts, or with a `diagonal` against other shares."""
    with _curves(svg := io.StringIO(), series, across, up) as axes:
        if diagonal:
            axes.axline((0, 0), (1, 1), **_DASHED)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return svg.getvalue()


def stacks(rows: Mapping[str, Sequence[float]], parts: Sequence[str], title: str) -> str:
    """A bar for each row, cut into its shares."""
    with _named_rows(svg := io.StringIO(), [*rows], 0.9) as (axes, starts):
        shares, places = np.array(list(rows.values())), np.add(starts, 0.5)
        lefts = shares.cumsum(axis=1) - shares
        handles = [
            axes.barh(places, shares[:, part], left=lefts[:, part], color=_COLOURS[part], height=0.8)
            for part in range(len(parts))
        ]
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=title, xlim=(0, 1))
        _legend(axes, handles, parts)
    return svg.getvalue()
