"""`spec bench`"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from spec.cli.arguments import print_verdicts, refusals_of, warn_of_no_effect
from spec.cli.bench_flags import AXES, FOREIGN_FLAGS, MAX_GRID, OPTIONS
from spec.cli.command import Command, uses
from spec.cli.engine_options import placement_from, settings_from
from spec.support.errors import SpecError

if TYPE_CHECKING:
    from spec.bench.run import Bench
    from spec.loading.settings import EngineSettings

Values = Mapping[str, Any]


def _check(values: Values) -> None:
    lists = (values[name] for name in (*AXES, "batches", "passes", "depths"))
    count = math.prod(len(each) or 1 for each in lists) * max(len(values["prompts"] + values["generated"]), 1)
    for wrong, message in (
        (count > MAX_GRID, f"the lists multiply to over {MAX_GRID} tests"),
        (
            values["sweep"] and (values["prompts"] or values["both"] or values["depths"]),
            "--sweep chooses its own -p, -pg and -d",
        ),
        (
            values["sweep"] and (len(values["generated"]) > 1 or 0 in values["generated"]),
            "--sweep takes one -n, from 1",
        ),
        (
            values["context"] is not None and not values["sweep"],
            "-c needs --sweep; -d sets a test's depth",
        ),
        (values["tolerance"] is not None and not values["compare"], "--tolerance needs --compare"),
    ):
        if wrong:
            raise click.UsageError(message)


def _grid(values: Values, context: int | None, batch: int | None) -> "Iterator[EngineSettings]":
    mmap = not values["no_mmap"] and values["mmap"] is not False
    for point in itertools.product(*(values[name] or [None] for name in AXES)):
        flags = {**values, **dict(zip(AXES, point, strict=True))}
        placement = placement_from(flags, context=context, batch=batch)
        yield settings_from(flags, spec_type="none", mmap=mmap, mmproj_auto=False, placement=placement)


def _bench_from(values: Values) -> "Bench":
    """This opens nothing."""
    from spec.bench.run import Bench
    from spec.target.timing import Test

    _check(values)
    kinds = [
        *((prompt, 0) for prompt in values["prompts"] or [512]),
        *((0, generated) for generated in values["generated"] or [128]),
        *values["both"],
    ]
    tests = [Test(p, n, depth) for depth in values["depths"] or [0] for p, n in kinds if p or n]
    if not tests:
        raise click.UsageError("-p 0 with -n 0 leaves nothing to time")
    longest = values["context"] if values["sweep"] else max(map(sum, tests))
    caps = values["batches"] or [1 << 30]
    batches = list(dict.fromkeys(map(min, itertools.product(caps, values["passes"]))))
    return Bench(
        settings=list(_grid(values, max(longest, 2) if longest else None, max(batches, default=None))),
        tests=tests,
        batches=batches,
        batch_caps=caps,
        sweep=values["sweep"],
        sweep_context=values["context"],
        sweep_tokens=next(iter(values["generated"]), None),
        repetitions=values["repetitions"] or (1 if values["sweep"] else 5),
        **{name: values[name] for name in ("warm_up", "machine", "output", "save", "compare", "tolerance")},
    )


@click.command(cls=Command, params=list(OPTIONS), foreign=FOREIGN_FLAGS)
def bench(**values: Any) -> None:
    """Time the model's passes, as llama-bench does.

    A LIST has commas between its values, and lists multiply into a grid.
    """
    job, refusals = _bench_from(values), refusals_of(uses())
    if values["dry_run"]:
        print_verdicts(uses(), [], refusals)
        return
    if refusals:
        raise SpecError(". ".join(refusals))
    warn_of_no_effect(uses())
    if job.run():
        raise click.exceptions.Exit(1)
