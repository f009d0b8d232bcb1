"""Spreads units over a Ray cluster. A unit is one task, so a comparison never spans workers."""

import contextlib
import functools
import itertools
import json
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from spec.experiments.study.plan import Study
from spec.experiments.study.units import Unit
from spec.experiments.study.worker import Outcome, Worker
from spec.support.errors import SpecError, first_line
from spec.support.host import default_threads
from spec.support.plugins import blaming

log = logging.getLogger(__name__)

MAX_RETRIES = 3  # for each unit whose worker is lost


@functools.lru_cache(1)
def _worker(study: str) -> Worker:
    """Ray keeps its processes between tasks, so the models stay loaded."""
    return Worker(Study.model_validate_json(study))


def _run_unit(study: str, unit: str) -> str:
    """Only JSON travels: an outcome, or the text of a refusal."""
    try:
        with blaming():
            return _worker(study).run(Unit.model_validate_json(unit)).model_dump_json()
    except SpecError as error:
        _worker.cache_clear()
        return json.dumps(str(error))


def _import_ray(local: bool) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if local:  # this keeps its ports on the loopback address, on any system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise SpecError(
            '--executor ray needs Ray; install spec with its extra: pip install ".[ray]"'
        ) from error
    return ray


def _start_here(ray: Any, cores: int, stack: contextlib.ExitStack) -> None:
    """Unless its home has a cluster's file, Ray asks cloud metadata servers where it runs."""
    home, own = Path(stack.enter_context(tempfile.TemporaryDirectory())), str(Path.home())
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # What Ray and Python would have looked for in the home that its workers get back.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(home)
    try:
        options = {"include_dashboard": False, "runtime_env": {"env_vars": {"HOME": own}}}
        ray.init("local", num_cpus=cores, logging_level=logging.ERROR, **options)
    finally:
        os.environ["HOME"] = own


@contextlib.contextmanager
def _connected(address: str | None, threads: int) -> Iterator[Any]:
    ray = _import_ray(address is None)
    with contextlib.ExitStack() as stack:
        try:
            if address:
                ray.init(address, logging_level=logging.ERROR)
            else:
                _start_here(ray, max(threads, default_threads()), stack)
        except Exception as error:
            raise SpecError(
                f"cannot reach Ray ({first_line(error)}); check --ray-address, and `ray status` on its head"
            ) from error
        stack.callback(ray.shutdown)
        yield ray


def run_on_ray(study: Study, units: Iterable[Unit], address: str | None) -> Generator[Outcome, None, None]:
    """Without an address, Ray is started on this machine."""
    address = address or os.environ.get("RAY_ADDRESS")
    with _connected(address, study.definition.threads or 1) as ray:
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        # A task that has fewer cores than threads would time its neighbours too.
        threads = study.definition.threads or min(filter(None, cores), default=1)
        if threads > max(cores, default=0):
            raise SpecError(f"no machine of the cluster has {threads} cores; add one, or set fewer threads")
        definition = study.definition.model_copy(update={"threads": threads})
        shipped = study.model_copy(update={"definition": definition}).model_dump_json()
        task = ray.remote(num_cpus=threads, max_retries=MAX_RETRIES)(_run_unit)
        # Tasks at one URL would time each other.
        alone = any(grid.server for grid in definition.grid)
        log.info("Ray has room for %d workers of %d threads", sum(each // threads for each in cores), threads)
        waiting, running = iter(units), list[Any]()
        while True:
            room = 1 if alone else 1 + int(ray.cluster_resources().get("CPU", 0)) // threads
            for unit in itertools.islice(waiting, max(0, room - len(running))):
                running.append(task.remote(shipped, unit.model_dump_json()))
            if not running:
                return
            (finished,), running = ray.wait(running)
            try:
                answer = ray.get(finished)
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", None) or error)
                raise SpecError(
                    f"Ray gave up on a comparison ({cause}); check that each machine has spec and "
                    "enough memory, then run the same command to go on"
                ) from error
            if answer.startswith('"'):
                raise SpecError(json.loads(answer))
            yield Outcome.model_validate_json(answer)
