"""Runs a study from its file to its results."""

import contextlib
import logging
from collections.abc import Generator, Iterable
from pathlib import Path

from spec.experiments.study.cluster import run_on_ray
from spec.experiments.study.folder import RunFolder, facts_of
from spec.experiments.study.loaded import find_sources
from spec.experiments.study.plan import Plan, Unit, make_plan
from spec.experiments.study.worker import Outcome, Worker
from spec.support.errors import SpecError
from spec.support.progress import Pace

log = logging.getLogger(__name__)


def _check_models(plan: Plan, worker: Worker) -> None:
    """The last grid's wrong name should not wait for the first grid's hours."""
    for setting, entrants in plan.settings.items():
        if not setting.is_server:
            target = find_sources(plan.study, setting.model, entrants, worker.backend)[""].stored
            size = target.metadata.integer(f"{target.architecture}.context_length")
            if setting.context and setting.context >= size:
                raise SpecError(f"{setting.target} holds {size} tokens with its reply; lower grid.context")


def _run_here(worker: Worker, units: Iterable[Unit]) -> Generator[Outcome, None, None]:
    yield from map(worker.run, units)


def run_study(path: Path, output: Path, on_ray: bool = False, ray_address: str | None = None) -> None:
    """Units that `output` already holds are not run again."""
    plan = make_plan(path)
    folder, worker, total = RunFolder(output, facts_of(plan, path.stem)), Worker(plan.study), plan.size()
    if len({row.unit for row in folder.check()}) < total and not ray_address:
        _check_models(plan, worker)
    with folder.opened():
        cells = sum(map(len, plan.settings.values()))
        resumed = f", of which {len(folder.done)} are done" if folder.done else ""
        log.info("Cells: %d. Prompts: %d. Comparisons: %d%s", cells, len(plan.prompts), total, resumed)
        if len(folder.done) == total:
            return
        units, pace = (
            (unit for unit in plan.units() if unit.id not in folder.done),
            Pace(len(folder.done), total),
        )
        outcomes = run_on_ray(plan.study, units, ray_address) if on_ray else _run_here(worker, units)
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                folder.add(outcome)
                if words := pace.report(len(folder.done)):
                    log.info("Compared %s", words)
