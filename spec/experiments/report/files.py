"""Writes a run's report as HTML, Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spec.experiments.intervals import Estimate
from spec.experiments.measures import Summary
from spec.experiments.replay.evaluation import read_replay
from spec.experiments.report import spec_bench
from spec.experiments.report.document import PLOT_FOLDER, Plot, as_html, as_latex, as_markdown
from spec.experiments.report.sections import report_blocks
from spec.experiments.report.tables import headline_table
from spec.experiments.report.view import View
from spec.experiments.results import Cell, Entrant, Run
from spec.support.atomic import write_text
from spec.support.text import printable

PAGE = "report.html"
SPEC_BENCH_FOLDER = "spec-bench"
_FORMULA_STARTS = ("=", "+", "-", "@")
_NESTED = {"ids", "depths", "accepted_lengths", "calibration", "tried", "emitted", "flags", "difference"}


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


def _with_ends(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def _summary_record(cell: Cell, category: str | None, summary: Summary) -> dict[str, Any]:
    record = cell.axes | {"category": category, "replies": len(summary.replies)}
    for name, estimate in summary.estimates.items():
        record |= _with_ends(name, estimate)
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
            "seed": run.seed_of(row),
            **row.model_dump(include={"question_id", "answer"}),
        }


def _position_records(view: View) -> Iterator[dict[str, Any]]:
    for cell, summary in view.summaries.items():
        for position, (accepted, drafts, tried, of_drafts, conditional) in enumerate(summary.positions, 1):
            counts = {"position": position, "accepted": accepted, "drafts": drafts, "tried": tried}
            yield (
                cell.axes
                | counts
                | _with_ends("of_drafts", of_drafts)
                | _with_ends("conditional", conditional)
            )


def _difference_records(view: View) -> Iterator[dict[str, Any]]:
    for each in (contrast for ranking in view.rankings for contrast in ranking.contrasts):
        names = {"cell": view.labels[each.ahead], "minus": view.labels[each.behind], "measure": each.measure}
        yield (
            names
            | _with_ends("difference", each.change.difference)
            | {"p": each.p_value, "prompts": each.prompts}
        )


def _tables(view: View) -> dict[str, Iterable[Mapping[str, Any]]]:
    by_category = (
        _summary_record(cell, category, each)
        for cell, whole in view.summaries.items()
        for category, each in [(None, whole), *view.categories[cell].items()]
    )
    by_seed = (
        {"seed": seed} | _summary_record(cell, None, each)
        for cell, seeds in view.seeds.items()
        for seed, each in seeds.items()
    )
    return {
        "summary": by_category,
        "seeds": by_seed,
        "positions": _position_records(view),
        "differences": _difference_records(view),
        "replies": _reply_records(view.run),
    }


def _write_spec_bench(folder: Path, view: View) -> None:
    """The answers of cells that are gone must not pass for this report's."""
    for earlier in folder.glob("[0-9]*-seed-*.jsonl"):
        earlier.unlink()
    if spec_bench.is_spec_bench(view):
        folder.mkdir(exist_ok=True)
        for name, text in [("table.tex", as_latex(spec_bench.table(view))), *spec_bench.answer_files(view)]:
            write_text(folder / name, text)


def write_report(folder: Path, view: View) -> None:
    blocks = report_blocks(view, read_replay(folder))
    (folder / PLOT_FOLDER).mkdir(exist_ok=True)
    for block in blocks:
        if isinstance(block, Plot):
            write_text(folder / PLOT_FOLDER / f"{block.name}.svg", block.svg)
    write_text(folder / PAGE, as_html(view.run.facts.name, blocks))
    write_text(folder / "report.md", as_markdown(blocks))
    write_text(folder / "summary.tex", as_latex(headline_table(view)))
    for name, records in _tables(view).items():
        write_text(folder / f"{name}.csv", as_csv(records))
    _write_spec_bench(folder / SPEC_BENCH_FOLDER, view)
