"""From the values of `spec bench`'s flags to its printed results."""

import itertools
import logging
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from spec.bench import comparison, results, tables
from spec.bench.results import Result, Settings
from spec.cli.bench import MAX_GRID
from spec.cli.options import placement_from
from spec.engine.engine import PROMPT_ROWS
from spec.kernels import check_backend
from spec.kernels.backend import CacheTypes
from spec.loading.sources import find_models
from spec.loading.steps import DEFAULT_MODEL, load
from spec.support.errors import SpecError
from spec.support.text import one_line
from spec.support.text_input import read_text
from spec.target.model import Model
from spec.target.timing import Test, Timer, bytes_per_token, read_bandwidth, sweep_tests

log = logging.getLogger(__name__)


class Plan:
    """Making one checks the flags, and opens nothing."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._axes = {
            "model": values["models"] or [DEFAULT_MODEL],
            "backend": values["backends"] or ["auto"],
            "threads": values["threads"] or [None],
            "cache_type_k": values["key_types"] or ["f16"],
            "cache_type_v": values["value_types"] or ["f16"],
            "gpu_layers": values["gpu_layers"] or ["auto"],
            "n_cpu_moe": values["n_cpu_moe"] or [0],
        }
        sizes = (*self._axes.values(), *(values[name] for name in ("batches", "passes", "depths")))
        count = math.prod(len(each) or 1 for each in sizes) * max(
            len(values["prompts"] + values["generated"]), 1
        )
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
        pairs = itertools.product(values["batches"] or [math.inf], values["passes"] or [PROMPT_ROWS])
        self._batches = list(dict.fromkeys(map(min, pairs)))
        kinds = [
            *((p, 0) for p in values["prompts"] or [512]),
            *((0, n) for n in values["generated"] or [128]),
            *values["both"],
        ]
        self._tests = [Test(p, n, depth) for depth in values["depths"] or [0] for p, n in kinds if p or n]
        if not self._tests:
            raise click.UsageError("-p 0 with -n 0 leaves nothing to time")
        for options in self._loads():
            check_backend(options["backend"], options["threads"])
            CacheTypes(options["cache_type_k"], options["cache_type_v"]).check()

    def _loads(self) -> Iterator[dict[str, Any]]:
        values = self._values
        longest = values["context"] if values["sweep"] else max(map(sum, self._tests))
        context = max(longest, 2) if longest else None
        batch = max(self._batches) if values["passes"] else None
        for each in itertools.product(*self._axes.values()):
            options = dict(zip(self._axes, each, strict=True))
            flags = {**values, **{name: options.pop(name) for name in ("gpu_layers", "n_cpu_moe")}}
            yield options | {"placement": placement_from(flags, context=context, batch=batch)}

    def run(self) -> bool:
        """Returns whether anything regressed."""
        values, groups = self._values, list[list[Result]]()
        earlier = (
            None
            if values["compare"] is None
            else results.parse(read_text(values["compare"]), values["compare"])
        )
        if earlier and not values["sweep"] and not {result.test for result in earlier} & {*self._tests}:
            raise SpecError(
                f"{values['compare']} has none of these tests; it starts with {earlier[0].test.name}"
            )
        path = None if values["save"] is None else _writable(Path(values["save"]).expanduser())
        find_models(self._axes["model"])
        mmap = not values["no_mmap"] and values["mmap"] is not False
        try:
            for options in self._loads():
                engine = load(spec_type="none", mmap=mmap, weights_ram=values["weights_ram"], **options)
                planned = dict.fromkeys(
                    min(each, engine.prompt_rows) for each in values["batches"] or [1 << 30]
                )
                for batch in self._batches if values["passes"] else planned:
                    groups.append([])
                    for result in self._measure(engine.model, batch):
                        groups[-1].append(result)
                del engine
        finally:
            # What was measured before an error or Ctrl-C is still shown.
            if groups := [group for group in groups if group]:
                self._show(groups)
        measured = [*itertools.chain(*groups)]
        regressed = earlier is not None and self._compare(earlier, measured)
        if path:
            results.save(measured, path)
        return regressed

    def _measure(self, model: Model, batch: int) -> Iterator[Result]:
        values, settings, timer = self._values, Settings.of(model, batch), Timer(model, batch)
        sweep, bandwidth = values["sweep"], read_bandwidth(model) if values["machine"] else None
        curve = {rows: 1e3 * each for rows, each in timer.verify_curve().items()} if values["machine"] else {}
        context = values["context"] or model.config.context_length
        for test in (
            sweep_tests(context, batch, next(iter(values["generated"]), None)) if sweep else self._tests
        ):
            warm_up = values["warm_up"] and not (sweep and test.depth)
            result = Result.timed(
                settings, test, timer.samples(test, values["repetitions"] or (1 if sweep else 5), warm_up)
            )
            result.read_bandwidth, result.verify_ms = bandwidth, curve
            if bandwidth and not test.prompt:
                result.bandwidth_share = (
                    bytes_per_token(model, test.depth + test.generated // 2) * result.avg_ts / bandwidth
                )
            if sys.stderr.isatty():
                log.info("%s: %.2f t/s", test.name, result.avg_ts)
            yield result

    def _show(self, groups: list[list[Result]]) -> None:
        output, sweep, measured = self._values["output"], self._values["sweep"], [*itertools.chain(*groups)]
        if output == "json":
            print(results.as_json(measured))
        elif output == "jsonl":
            print(*(result.model_dump_json() for result in measured), sep="\n")
        elif output == "csv":
            print(tables.as_csv(measured))
        elif not sweep:
            print(tables.results_table(measured), end="\n\n")
        varied = [name for name in Settings.model_fields if len({getattr(r, name) for r in measured}) > 1]
        for group in groups:
            parts = [
                *([tables.sweep_table(group)] if sweep and output == "md" else []),
                *tables.machine_report(group),
            ]
            heading = one_line(", ".join(f"{name} {getattr(group[0], name)}" for name in varied))
            for part in [f"With {heading}:", *parts] if varied and parts else parts:
                print(part, end="\n\n", file=sys.stdout if output == "md" else sys.stderr)
        if output == "md":
            print(f"build: spec {measured[0].version}")

    def _compare(self, earlier: list[Result], measured: list[Result]) -> bool:
        percent = self._values["tolerance"]
        tolerance = comparison.DEFAULT_TOLERANCE if percent is None else percent / 100
        compared = [comparison.compare(earlier, result, tolerance) for result in measured]
        if not any(compared):
            raise SpecError(f"{self._values['compare']} has none of these tests; use the flags that made it")
        for result, each in zip(measured, compared, strict=True):
            line = each.describe() if each else f"{result.test.name}: not in the earlier run"
            print(one_line(line), file=sys.stdout if self._values["output"] == "md" else sys.stderr)
        return any(each and each.regressed for each in compared)


def _writable(path: Path) -> Path:
    """Checked first, since a run is long. Only earlier results may be replaced."""
    if not path.parent.is_dir():
        raise SpecError(f"the folder {path.parent} does not exist; create it first")
    try:
        if path.exists() and (text := read_text(str(path))):
            results.parse(text, str(path))
    except SpecError as error:
        raise SpecError(f"{path} exists and is not a saved benchmark; choose another name") from error
    return path
