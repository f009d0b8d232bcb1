"""`spec plan`"""

import json
import logging
from typing import Any

import click

from spec.cli.command import Command
from spec.cli.options import PLACEMENT_OPTIONS, model_options, placement_from
from spec.support.errors import SpecError
from spec.support.text import aligned, one_line

log = logging.getLogger(__name__)

_MODEL_OPTIONS = model_options(
    *("model", "draft", "context_size", "threads", "backend"),
    *("cache_type_k", "cache_type_v", "draft_cache_type_k", "draft_cache_type_v"),
)


@click.command(cls=Command, params=[*_MODEL_OPTIONS, *PLACEMENT_OPTIONS])
@click.option("--machine", metavar="FILE.toml", help="Plan for the machine that this describes (this one).")
@click.option(
    "-np",
    "--parallel",
    "slots",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Slots, each with a context of -c (1).",
)
@click.option(
    "-ub",
    "--ubatch-size",
    "batch",
    type=click.IntRange(1, 1 << 20),
    metavar="N",
    help="Tokens of a prompt in one pass.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def plan(machine: str | None, slots: int, batch: int | None, as_json: bool, **values: Any) -> None:
    """Say where a model's tensors would go, and how fast it would run. Only its header is read."""
    from spec.engine.engine import check_limits
    from spec.kernels import check_backend, gpu_backends, why_no_gpu
    from spec.kernels.backend import CacheTypes
    from spec.kernels.cpu import CpuBackend
    from spec.loading.sources import find_models
    from spec.loading.steps import DEFAULT_DRAFT, DEFAULT_MODEL, require_fit
    from spec.support.host import default_threads
    from spec.target.model import check_loadable
    from spec.target.placement import report
    from spec.target.placement.backends import warn_without_gpu
    from spec.target.placement.described import read_machine
    from spec.target.placement.measuring import measured
    from spec.target.placement.planner import Needs, Planner
    from spec.target.placement.sizes import ModelSizes

    options, backend = placement_from(values, batch=batch), values["backend"] or "auto"
    check_backend(backend, values["threads"])
    if backend == "reference" or (machine and (values["threads"] or values["backend"])):
        raise click.UsageError("-t and --backend choose among this machine's CPU and GPUs, without --machine")
    caches = [
        CacheTypes(*(values[f"{prefix}_{part}"] or "f16" for part in "kv")).check(prefix)
        for prefix in ("cache_type", "draft_cache_type")
    ]
    host = CpuBackend(values["threads"] or default_threads())
    hardware = measured(host, gpu_backends(backend, host)) if machine is None else read_machine(machine)
    if not hardware.gpus:
        warn_without_gpu(options, f"{machine} has no [[gpu]]" if machine else why_no_gpu(backend) or "")
    names = (
        [values["model"], values["draft"]]
        if values["model"] is not None
        else [DEFAULT_MODEL, values["draft"] or DEFAULT_DRAFT]
    )
    files = [source.header() for source in find_models([name for name in names if name is not None])]
    for index, file in enumerate(files):
        check_loadable(file, host, may_be_dflash=index > 0)
    for file in files[1:]:
        require_fit(files[0], file)
    target, *drafters = map(ModelSizes, files, caches)
    check_limits(0, values["context_size"], slots, target.config.context_length)
    planner = Planner(
        Needs(target, next(iter(drafters), None), values["context_size"], slots), options, hardware
    )
    facts = report.facts_of(planner.plan(), target, hardware, planner.speeds)

    if as_json:
        print(json.dumps(facts))
    else:
        for table in report.tables_of(facts):
            print(*aligned(table), "", sep="\n")
        for label, finding in report.findings_of(facts):
            print(f"{label:<12}{one_line(finding)}")
    for warning in facts["warnings"]:
        log.warning("%s", warning)
    if facts["problem"]:
        raise SpecError(facts["problem"])
