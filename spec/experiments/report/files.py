"""Writes a run's report as HTML, Markdown and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spec.experiments.measures import Summary
from spec.experiments.replay.evaluation import read_replay
from spec.experiments.report.document import PLOT_FOLDER, Plot, as_html, as_markdown
from spec.experiments.report.sections import Sections
from spec.experiments.report.tables import Summaries
from spec.experiments.results import Cell, Entrant, Run
from spec.support.atomic import write_text
from spec.support.text import printable

PAGE = "report.html"
_FORMULA_STARTS = ("=", "+", "-", "@")
_NESTED = {"ids", "depths", "accepted_lengths", "calibration", "flags", "difference"}


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith("\t") else text


def as_csv(records: Iterable[Mapping[str, Any]]) -> str:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    for number, record in enumerate(records):
        if not number:
            writer.writerow(record)
        writer.writerow(map(_cell, record.values()))
    return text.getvalue()


def _summary_record(cell: Cell, category: str | None, summary: Summary) -> dict[str, Any]:
    record = cell.axes | {"category": category, "replies": len(summary.replies)}
    for name, estimate in summary.estimates.items():
        record |= zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True)
    rounds, lengths = summary.rounds, summary.rounds.accepted_lengths
    return record | {
        "acceptance_by_position": " ".join(f"{rate:.4f}" for rate in rounds.acceptance_by_position),
        "rounds_by_accepted": " ".join(str(lengths[n]) for n in range(max(lengths, default=-1) + 1)),
    }


def _reply_records(run: Run) -> Iterator[dict[str, Any]]:
    plain = Entrant(drafter="none", controller="none", depth=0)
    for row in run.rows:
        found = row.reply.difference
        yield {
            **Cell(row.setting, row.entrant or plain).axes,
            **row.model_dump(include={"unit", "prompt_id", "turn", "category", "prompt", "machine"}),
            **row.reply.model_dump(exclude=_NESTED),
            "flags": "; ".join(row.reply.flags),
            "first_difference": found and found.position,
            "logit_margin": found and found.margin,
        }


def write_report(folder: Path, run: Run, summaries: Summaries) -> None:
    categories = {cell: summary.by_category() for cell, summary in summaries.items()}
    blocks = Sections(run, summaries, categories).blocks(read_replay(folder))
    (folder / PLOT_FOLDER).mkdir(exist_ok=True)
    for block in blocks:
        if isinstance(block, Plot):
            write_text(folder / PLOT_FOLDER / f"{block.name}.svg", block.svg)
    write_text(folder / PAGE, as_html(run.facts.name, blocks))
    write_text(folder / "report.md", as_markdown(blocks))
    records = (
        _summary_record(cell, category, each)
        for cell, whole in summaries.items()
        for category, each in [(None, whole), *categories[cell].items()]
    )
    write_text(folder / "summary.csv", as_csv(records))
    write_text(folder / "replies.csv", as_csv(_reply_records(run)))
