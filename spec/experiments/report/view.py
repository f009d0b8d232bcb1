"""A run's figures and names, as every part of its report uses them."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from spec.experiments.contrasts import Ranking, rankings
from spec.experiments.measures import MEASURES, Summary
from spec.experiments.report import plots
from spec.experiments.report.document import Block, Plot, Table, Terms
from spec.experiments.results import Cell, Run, cell_labels, varying_axes

# A path's folders, or a repository's owner. A URL keeps all of itself.
_FOLDERS = re.compile(r"(?<![^\s+='\"])(?!\w+://)[^\s+='\"(]*/(?=[^\s/,])")


def cell_heading(cells: Sequence[Cell]) -> str:
    return ", ".join(varying_axes(cells) or ["drafter"]).capitalize()


def short_labels(cells: Sequence[Cell]) -> dict[Cell, str]:
    """Without folders, unless those are what sets two apart."""
    labels = cell_labels(cells)
    short = {cell: _FOLDERS.sub("", label) for cell, label in labels.items()}
    return short if len({*short.values()}) == len(short) else labels


class View:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.summaries = {cell: Summary(pairs) for cell, pairs in run.cells().items()}
        self.cells = [*self.summaries]
        self.labels, self.heading = short_labels(self.cells), cell_heading(self.cells)
        self.plotted = dict(itertools.islice(self.summaries.items(), plots.MAX_SERIES))
        self._explained: set[str] = set()

    @functools.cached_property
    def categories(self) -> dict[Cell, dict[str, Summary]]:
        return {cell: summary.by_category() for cell, summary in self.summaries.items()}

    @functools.cached_property
    def seeds(self) -> dict[Cell, dict[int, Summary]]:
        return {cell: summary.split(self.run.seed_of) for cell, summary in self.summaries.items()}

    @functools.cached_property
    def rankings(self) -> list[Ranking]:
        return rankings(self.summaries)

    def explain(self, *measures: str, others: Mapping[str, str] = {}) -> Iterator[Block]:
        """The terms that have not appeared yet."""
        meanings = dict(others) | {MEASURES[name].title: MEASURES[name].meaning for name in measures}
        if fresh := {term: text for term, text in meanings.items() if term not in self._explained}:
            self._explained.update(fresh)
            yield Terms(fresh)

    def table(self, measures: Sequence[str], intervals: bool = True, cells: Sequence[Cell] = ()) -> Table:
        return Table(
            [self.heading, *(MEASURES[name].title for name in measures)],
            [
                [self.labels[cell], *(self.summaries[cell].show(name, intervals) for name in measures)]
                for cell in cells or self.cells
            ],
        )

    def plot(self, measure: str, mark: float | None = None) -> Plot:
        estimates = {self.labels[cell]: each.estimates[measure] for cell, each in self.plotted.items()}
        title = MEASURES[measure].title
        return Plot(measure, title, plots.intervals({"": estimates}, title, mark))
