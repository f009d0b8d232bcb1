"""Paired differences between two runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from spec.experiments.contrasts import matched, paired
from spec.experiments.intervals import Change
from spec.experiments.measures import MEASURES, signed
from spec.experiments.report.document import Table
from spec.experiments.results import Cell, Pair, Run, cell_labels, changes, varying_axes
from spec.support.errors import SpecError

COMPARED = (
    "speed_up",
    "tokens_per_round",
    "acceptance",
    "tokens_per_second",
    "first_token_ms",
    "accuracy",
    "latency",
)


class Compared(NamedTuple):
    label: str
    replies: int
    same_text: int
    changes: dict[str, Change]


def _compared(label: str, first: Sequence[Pair], second: Sequence[Pair]) -> Compared | None:
    if not (matches := matched(first, second)):
        return None
    sides = paired(matches)
    found = {name: change for name in COMPARED if (change := sides.change(MEASURES[name].formula))}
    return Compared(label, len(matches), sum(a.row.reply.text == b.row.reply.text for a, b in matches), found)


def compare(first: Run, second: Run) -> tuple[list[Compared], int]:
    """Also returns how many cells found no partner. An axis with one value in each run need not match."""
    ours, theirs = first.cells(), second.cells()
    axes = {*varying_axes(ours), *varying_axes(theirs)}

    def key(cell: Cell) -> tuple[object, ...]:
        return tuple(value for name, value in cell.axes.items() if name in axes)

    partners: dict[object, list[Pair]] = defaultdict(
        list, {key(cell): pairs for cell, pairs in theirs.items()}
    )
    labels = cell_labels([*ours])
    found = [each for cell in ours if (each := _compared(labels[cell], ours[cell], partners[key(cell)]))]
    if not found:
        raise SpecError("the two runs share no cell and prompt; run one grid on one workload in both")
    return found, len(ours) + len(theirs) - 2 * len(found)


def changed_facts(first: Run, second: Run) -> list[tuple[str, Any, Any]]:
    def facts(run: Run) -> dict[str, Any]:
        return run.facts.definition | {"machine": list(run.facts.machines.values())}

    shared = first.facts.sources.keys() & second.facts.sources.keys()
    before, after = ({name: run.facts.sources[name] for name in sorted(shared)} for run in (first, second))
    return changes(facts(first) | before, facts(second) | after)


def _rows(cell: Compared) -> Iterator[list[str]]:
    for name, (before, after, difference) in cell.changes.items():
        title, form, *_ = MEASURES[name]
        shown = form.format(before), form.format(after), difference.show(signed(form))
        yield [title, *shown, "*" * difference.excludes_zero]
    yield ["Same text", "", "", f"{cell.same_text} of {cell.replies}", ""]


def comparison_table(cells: Sequence[Compared]) -> Table:
    rows = [[cell.label * (not number), *row] for cell in cells for number, row in enumerate(_rows(cell))]
    return Table(["Cell", "Measure", "First", "Second", "Difference", ""], rows)
