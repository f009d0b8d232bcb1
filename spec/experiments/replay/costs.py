"""What a replay charges for passes and for drafting: as measured here, or as a file says."""

import logging
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from spec.experiments.records import FORMAT_VERSION
from spec.support.errors import SpecError
from spec.support.text_input import json_object, read_text
from spec.support.toml_file import Table, checked, read_toml

log = logging.getLogger(__name__)

Milliseconds = Annotated[float, Field(ge=0, le=1e9)]
# Milliseconds by rows. TOML's keys are text.
Curve = dict[Annotated[int, Field(ge=1, le=1 << 16, strict=False)], Annotated[float, Field(ge=1e-6, le=1e9)]]


class DrafterCosts(Table):
    step_ms: Curve = {}  # for one that works a level at a time
    round_ms: Milliseconds = 0.0  # each time that it runs
    node_ms: Milliseconds = 0.0  # for each node that it continues outside a step
    read_ms: Milliseconds = 0.0  # for each token that it catches up on


class Costs(Table):
    format_version: int = FORMAT_VERSION
    pass_ms: Annotated[Curve, Field(min_length=1)]
    overhead_ms: Milliseconds = 0.0  # in each round
    drafters: dict[str, DrafterCosts] = {}


def seconds_by_rows(curve: Mapping[int, float], most: int) -> list[float]:
    """For 0 to `most` rows. It is straight between its points, and keeps its mean slope after the last."""
    if not curve:
        return [0.0] * (most + 1)
    rows, times = zip(*sorted(curve.items()), strict=True)
    slope = max(times[-1] - times[0], 0) / max(rows[-1] - rows[0], 1)
    counts = np.arange(most + 1)
    milliseconds = np.interp(counts, rows, times) + slope * np.maximum(counts - rows[-1], 0)
    return [*(milliseconds / 1e3).tolist()]


def median_curve(points: Iterable[tuple[int, float]]) -> dict[int, float]:
    times: dict[int, list[float]] = {}
    for rows, time in points:
        times.setdefault(rows, []).append(time)
    return {rows: statistics.median(times[rows]) for rows in sorted(times)}


def _median_shape(curves: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """A machine's speed drifts, so each curve is taken relative to its own first point."""
    if not (curves := [curve for curve in curves if curve]):
        return {}
    level = statistics.median(curve[min(curve)] for curve in curves)
    return median_curve(
        (rows, level * time / each[min(each)]) for each in curves for rows, time in each.items()
    )


def median_costs(samples: Sequence[Costs]) -> Costs:
    def drafter(name: str) -> DrafterCosts:
        own = [each.drafters[name] for each in samples if name in each.drafters]
        rates = {
            key: statistics.median(getattr(each, key) for each in own)
            for key in ("round_ms", "node_ms", "read_ms")
        }
        return DrafterCosts(step_ms=_median_shape([each.step_ms for each in own]), **rates)

    return Costs(
        pass_ms=_median_shape([each.pass_ms for each in samples]),
        overhead_ms=statistics.median(each.overhead_ms for each in samples),
        drafters={
            name: drafter(name) for name in sorted({name for each in samples for name in each.drafters})
        },
    )


def read_costs(name: str, drafters: set[str]) -> Costs:
    """`drafters` are those that the traces have."""
    values: dict[str, Any]
    values = json_object(read_text(name), name) if name.lower().endswith(".json") else read_toml(name)
    if isinstance(version := values.get("format_version"), int) and version > FORMAT_VERSION:
        raise SpecError(f"{name} has the format version {version}; upgrade spec")
    costs = checked(Costs, values, name)
    if 1 not in costs.pass_ms or len(costs.pass_ms) < 2:
        raise SpecError(f"{name}: pass_ms needs the time of 1 row and of more, as in {{ 1 = 20, 16 = 24 }}")
    for drafter in sorted(drafters - costs.drafters.keys()):
        log.warning("%s has no [drafters.%s], so that drafter costs what it did when recorded", name, drafter)
    for drafter in sorted(costs.drafters.keys() - drafters):
        log.warning("%s: drafters.%s has no effect, as no trace has that drafter", name, drafter)
    return costs
