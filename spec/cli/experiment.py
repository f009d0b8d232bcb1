"""`spec experiment`"""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spec.cli.command import Command
from spec.support.text import aligned, one_line

if TYPE_CHECKING:
    from spec.experiments.report.document import Table

log = logging.getLogger(__name__)

JSON_VERSION = 1
_PATH = click.Path(path_type=Path)


@click.group()
def experiment() -> None:
    """Compare drafters and controllers with plain decoding, on your own models and prompts."""


def _show(table: "Table") -> None:
    print(*aligned([table.header, *table.rows]), sep="\n")


def _report(folder: Path) -> None:
    from spec.experiments.results import read_run

    results = read_run(folder)

    from spec.experiments.report.files import PAGE, write_report
    from spec.experiments.report.opening import answers
    from spec.experiments.report.tables import headline_table
    from spec.experiments.report.view import View

    write_report(folder, view := View(results))
    _show(headline_table(view))
    for answer in answers(view):
        print(f"\n{one_line(' '.join(answer))}")
    if any(summary.flags for summary in view.summaries.values()):
        log.warning("some replies loop or end in their reasoning; the report gives the speed-up without them")
    log.info("The report is %s", folder / PAGE)


@experiment.command(cls=Command)
@click.argument("study", type=_PATH, metavar="FILE.toml")
@click.option(
    "-o", "--output", required=True, type=_PATH, metavar="DIR", help="For the results and the report."
)
@click.option(
    "--executor", type=click.Choice(["local", "ray"]), default="local", help="Where to run (local)."
)
@click.option(
    "--ray-address", metavar="ADDRESS", help="A Ray cluster's, or auto. By default, one starts here."
)
def run(study: Path, output: Path, executor: str, ray_address: str | None) -> None:
    """Run a study and write its report. Run again, it adds what is missing or out of date."""
    if ray_address is not None and executor != "ray":
        raise click.UsageError("--ray-address needs --executor ray")
    from spec.experiments.study.runner import run_study

    run_study(study, output, executor == "ray", ray_address)
    _report(output)


@experiment.command(cls=Command)
@click.argument("folder", type=_PATH, metavar="DIR")
def report(folder: Path) -> None:
    """Write a run's report again, as HTML, Markdown, LaTeX and CSV. It includes the latest replay."""
    _report(folder)


@experiment.command(cls=Command)
@click.argument("folder", type=_PATH, metavar="DIR")
@click.option(
    "--controller",
    "controllers",
    multiple=True,
    metavar="NAME",
    help="A controller or a plug-in (all the built-in ones). May be repeated.",
)
@click.option(
    "--depth",
    "depths",
    multiple=True,
    type=click.IntRange(1),
    metavar="N",
    help="The cap on depth (the run's own). May be repeated.",
)
@click.option("--costs", metavar="PATH", help="Another machine's costs, in TOML or JSON (as recorded).")
@click.option(
    "--save-costs", type=_PATH, metavar="PATH.json", help="Write the recorded costs, for use with --costs."
)
@click.option("--json", "as_json", is_flag=True, help="Print one object in place of the table.")
def replay(
    folder: Path,
    controllers: tuple[str, ...],
    depths: tuple[int, ...],
    costs: str | None,
    save_costs: Path | None,
    as_json: bool,
) -> None:
    """Evaluate controllers against an oracle on a run's traces, with no model loaded."""
    from spec.experiments.replay.check import doubts
    from spec.experiments.replay.costs import read_costs
    from spec.experiments.replay.evaluation import REPLAY_FILE, Replay, recorded_costs, replay
    from spec.experiments.replay.trace import read_traces
    from spec.experiments.report.tables import replay_table
    from spec.experiments.results import read_run
    from spec.support.atomic import write_text

    if save_costs and save_costs.suffix.lower() != ".json":
        raise click.UsageError("--save-costs writes JSON, so end its name in .json")
    results = read_run(folder)
    traces = read_traces(folder, results)
    if save_costs:
        write_text(save_costs, recorded_costs(traces).model_dump_json(indent=2) + "\n")
    given = None if costs is None else read_costs(costs, {name for each in traces for name in each.drafters})
    outcome = Replay(
        costs=costs and Path(costs).name,
        traces=len(traces),
        results=replay(results, traces, controllers, depths, given),
        doubts=list(doubts(results, traces, controllers)),
    )
    for doubt in outcome.doubts:
        log.warning("%s", doubt)
    if as_json:
        print(outcome.model_dump_json())
    else:
        _show(replay_table(outcome))
    write_text(folder / REPLAY_FILE, outcome.model_dump_json(indent=1) + "\n")


@experiment.command(cls=Command)
@click.argument("first", type=_PATH, metavar="DIR")
@click.argument("second", type=_PATH, metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print one object in place of the table.")
def compare(first: Path, second: Path, as_json: bool) -> None:
    """Show how the second run differs from the first, on the cells and prompts that they share."""
    from spec.experiments.report import comparison
    from spec.experiments.results import read_run

    runs = read_run(first), read_run(second)
    cells, alone = comparison.compare(*runs)
    changed = comparison.changed_facts(*runs)
    if alone:
        log.warning("cells that only one run has are left out: %d", alone)
    if as_json:
        records = [
            cell._asdict()
            | {
                "changes": {
                    name: {"first": a, "second": b, **d._asdict()} for name, (a, b, d) in cell.changes.items()
                }
            }
            for cell in cells
        ]
        print(json.dumps({"version": JSON_VERSION, "cells": records, "changed": changed}))
        return
    _show(comparison.comparison_table(cells))
    print("\nBrackets hold 95% intervals of the paired difference, and * marks those without 0.")
    for key, before, after in changed:
        print(one_line(f"Changed: {key}, from {before!s:.70} to {after!s:.70}"))
