"""Runs a study from its file to its results."""

import contextlib
import logging
from collections.abc import Generator, Iterable
from pathlib import Path

from spec.experiments.study.cluster import run_on_ray
from spec.experiments.study.folder import RunFolder, facts_of
from spec.experiments.study.loaded import resolved
from spec.experiments.study.plan import Plan, Unit, make_plan
from spec.experiments.study.worker import Outcome, Worker
from spec.support.errors import SpecError
from spec.support.progress import Pace
from spec.target.architectures.registry import config_of

log = logging.getLogger(__name__)


def _check_models(plan: Plan) -> None:
    """The last grid's wrong name should not wait for the first grid's hours."""
    local = [setting for setting in plan.settings if not setting.is_server]
    for model in dict.fromkeys(setting.model for setting in local):
        found = resolved(plan.study, plan.load_for(model))
        size = found.settings.context_size or config_of(found.target.source.stored).context_length
        for setting in local:
            if setting.model == model and setting.context and setting.context >= size:
                raise SpecError(f"{setting.target} holds {size} tokens with its reply; lower grid.context")


def _run_here(worker: Worker, units: Iterable[Unit]) -> Generator[Outcome, None, None]:
    yield from map(worker.run, units)


def run_study(path: Path, output: Path, on_ray: bool = False, ray_address: str | None = None) -> None:
    """Units that `output` already holds are not run again."""
    plan = make_plan(path)
    folder, worker, total = RunFolder(output, facts_of(plan, path.stem)), Worker(plan.study), plan.size()
    if len({row.unit for row in folder.check()}) < total and not ray_address:
        _check_models(plan)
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
