"""Runs a grid of timings, and prints their results."""

import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from spec.bench import comparison, results, tables
from spec.bench.results import Result, Settings
from spec.loading.build import load_models
from spec.loading.plan import plan
from spec.loading.resolve import Resolved, resolve
from spec.loading.settings import EngineSettings
from spec.support.errors import SpecError
from spec.support.text import one_line
from spec.support.text_input import read_text
from spec.target.model import Model
from spec.target.timing import Test, Timer, bytes_per_token, node_bandwidths, read_bandwidth, sweep_tests

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Bench:
    settings: Sequence[EngineSettings]
    tests: Sequence[Test]
    batches: Sequence[int]  # a prompt's rows in one pass; if empty, the planned size under each cap
    batch_caps: Sequence[int]
    sweep: bool  # in place of the tests
    sweep_context: int | None
    sweep_tokens: int | None
    repetitions: int
    warm_up: bool
    machine: bool  # also measure the verify curve and memory's speed
    output: str
    save: str | None
    compare: str | None
    tolerance: float | None  # percent

    def run(self) -> bool:
        """Returns whether anything regressed."""
        earlier, groups = self._earlier(), list[list[Result]]()
        path = None if self.save is None else _writable(Path(self.save).expanduser())
        for settings in {each.model: each for each in self.settings[1:]}.values():
            resolve(settings)  # the last model's wrong name should not wait for the first one's timings
        try:
            for settings in self.settings:
                self._time_one_load(resolve(settings), groups)
        finally:
            # What was measured before an error or Ctrl-C is still shown.
            if groups := [group for group in groups if group]:
                self._show(groups)
        measured = [*itertools.chain(*groups)]
        regressed = earlier is not None and self._compare(earlier, measured)
        if path:
            results.save(measured, path)
        return regressed

    def _earlier(self) -> list[Result] | None:
        if self.compare is None:
            return None
        earlier = results.parse(read_text(self.compare), self.compare)
        if earlier and not self.sweep and not {result.test for result in earlier} & {*self.tests}:
            raise SpecError(f"{self.compare} has none of these tests; it starts with {earlier[0].test.name}")
        return earlier

    def _time_one_load(self, resolved: Resolved, groups: list[list[Result]]) -> None:
        """Adds a group for each batch size, a result at a time."""
        models = load_models(plan(resolved))
        planned = dict.fromkeys(min(cap, models.planned.plan.batch) for cap in self.batch_caps)
        for batch in self.batches or planned:
            groups.append([])
            for result in self._measure(models.target, batch):
                groups[-1].append(result)

    def _measure(self, model: Model, batch: int) -> Iterator[Result]:
        settings, timer = Settings.of(model, batch), Timer(model, batch)
        bandwidth = read_bandwidth(model) if self.machine else None
        by_node = node_bandwidths(model) if self.machine else []
        curve = {rows: 1e3 * each for rows, each in timer.verify_curve().items()} if self.machine else {}
        context = self.sweep_context or model.config.context_length
        for test in sweep_tests(context, batch, self.sweep_tokens) if self.sweep else self.tests:
            warm_up = self.warm_up and not (self.sweep and test.depth)
            result = Result.timed(settings, test, timer.samples(test, self.repetitions, warm_up))
            result.read_bandwidth, result.node_bandwidths, result.verify_ms = bandwidth, by_node, curve
            if bandwidth and not test.prompt:
                result.bandwidth_share = (
                    bytes_per_token(model, test.depth + test.generated // 2) * result.avg_ts / bandwidth
                )
            if sys.stderr.isatty():
                log.info("%s: %.2f t/s", test.name, result.avg_ts)
            yield result

    def _show(self, groups: list[list[Result]]) -> None:
        output, sweep, measured = self.output, self.sweep, [*itertools.chain(*groups)]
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
        percent = self.tolerance
        tolerance = comparison.DEFAULT_TOLERANCE if percent is None else percent / 100
        compared = [comparison.compare(earlier, result, tolerance) for result in measured]
        if not any(compared):
            raise SpecError(f"{self.compare} has none of these tests; use the flags that made it")
        for result, each in zip(measured, compared, strict=True):
            line = each.describe() if each else f"{result.test.name}: not in the earlier run"
            print(one_line(line), file=sys.stdout if self.output == "md" else sys.stderr)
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
