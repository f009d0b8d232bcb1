"""Runs a study from its file to its results."""

import contextlib
import functools
import logging
from collections.abc import Generator, Iterable
from pathlib import Path

from spec.experiments.study.cluster import run_on_ray
from spec.experiments.study.folder import RunFolder
from spec.experiments.study.loaded import resolved
from spec.experiments.study.plan import Plan, Study, make_plan
from spec.experiments.study.units import Unit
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


def _run_here(study: Study, units: Iterable[Unit]) -> Generator[Outcome, None, None]:
    yield from map(Worker(study).run, units)


def run_study(path: Path, output: Path, on_ray: bool = False, ray_address: str | None = None) -> None:
    """What `output` already holds is not run again, unless a file that it came from has changed."""
    plan = make_plan(path)
    folder, check = RunFolder(output, plan, path.stem), functools.cache(lambda: _check_models(plan))
    if not folder.stored()[1] and not ray_address:
        check()  # before the folder is made
    with folder.opened() as (done, missing, units):
        resumed = f", of which {done} are done" if done else ""
        counts = len(plan.cells), len(plan.prompts), done + missing
        log.info("Cells: %d. Prompts: %d. Comparisons: %d%s", *counts, resumed)
        if not missing:
            return
        if not ray_address:
            check()
        pace = Pace(done, done + missing)
        outcomes = run_on_ray(plan.study, units, ray_address) if on_ray else _run_here(plan.study, units)
        with contextlib.closing(outcomes):
            for count, outcome in enumerate(outcomes, done + 1):
                folder.add(outcome)
                if words := pace.report(count):
                    log.info("Compared %s", words)
