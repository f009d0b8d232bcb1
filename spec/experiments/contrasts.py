"""Paired differences between cells, and which cell won."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scipy import stats

from spec.experiments.intervals import Change, Paired
from spec.experiments.measures import MEASURES, Summary, terms_of
from spec.experiments.results import Cell, Pair

Summaries = Mapping[Cell, Summary]

_MOST_CELLS_FOR_ALL_PAIRS = 8


def matched(first: Sequence[Pair], second: Sequence[Pair]) -> list[tuple[Pair, Pair]]:
    def key(pair: Pair) -> tuple[object, ...]:
        return pair.row.prompt_id, pair.row.turn, pair.row.seed

    others = {key(pair): pair for pair in second}
    return [(pair, others[key(pair)]) for pair in first if key(pair) in others]


def paired(matches: Sequence[tuple[Pair, Pair]]) -> Paired:
    return Paired([(first.cluster, terms_of(first), terms_of(second)) for first, second in matches])


class Contrast(NamedTuple):
    """One cell's measure minus another's, on the replies that they share."""

    ahead: Cell
    behind: Cell
    measure: str
    change: Change
    p_value: float | None
    prompts: int


def contrasts(summaries: Summaries, ahead: Cell, behind: Cell, measures: Sequence[str]) -> Iterator[Contrast]:
    if matches := matched(summaries[behind].pairs, summaries[ahead].pairs):
        sides, prompts = paired(matches), len({first.row.prompt_id for first, _ in matches})
        for name in measures:
            if change := sides.change(formula := MEASURES[name].formula):
                yield Contrast(ahead, behind, name, change, sides.p_value(formula), prompts)


class Ranking(NamedTuple):
    """Cells that compete, the best first."""

    measure: str
    cells: list[Cell]
    contrasts: list[Contrast]

    def lead_over(self, cell: Cell, measure: str | None = None) -> Contrast | None:
        """The winner's."""
        wanted = self.cells[0], cell, measure or self.measure
        return next((each for each in self.contrasts if each[:3] == wanted), None)


def _adjusted(found: Sequence[Contrast]) -> list[Contrast]:
    """Many comparisons give a small p by chance, so each measure's are adjusted (Benjamini and Hochberg)."""
    by_measure = defaultdict(list)
    for index, each in enumerate(found):
        if each.p_value is not None:
            by_measure[each.measure].append(index)
    adjusted = list(found)
    for indices in by_measure.values():
        values = stats.false_discovery_control([found[index].p_value for index in indices])
        for index, value in zip(indices, values.tolist(), strict=True):
            adjusted[index] = found[index]._replace(p_value=value)
    return adjusted


def _ranked(summaries: Summaries, cells: Sequence[Cell]) -> Ranking:
    measure = "latency_speed_up" if all(cell.setting.rate for cell in cells) else "speed_up"
    values = {cell: estimate.value for cell in cells if (estimate := summaries[cell].estimates[measure])}
    order = sorted(values, key=values.__getitem__, reverse=True)
    count = None if len(order) <= _MOST_CELLS_FOR_ALL_PAIRS else len(order) - 1  # those of the winner
    pairs = itertools.islice(itertools.combinations(order, 2), count)
    found = [each for pair in pairs for each in contrasts(summaries, *pair, (measure, "tokens_per_round"))]
    return Ranking(measure, order, _adjusted(found))


def rankings(summaries: Summaries) -> list[Ranking]:
    """The cells of each setting compete. If each has only one, the settings do."""
    by_setting = defaultdict(list)
    for cell in summaries:
        by_setting[cell.setting].append(cell)
    groups = [[*summaries]] if len(by_setting) == len(summaries) else by_setting.values()
    return [ranking for cells in groups if (ranking := _ranked(summaries, cells)).cells]
