"""Compares results with earlier ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from spec.bench.results import Result

DEFAULT_TOLERANCE = 0.05
_STANDARD_ERRORS = 3


class Comparison(NamedTuple):
    old: Result
    new: Result
    noise: float  # the largest relative change that means nothing

    @property
    def change(self) -> float:
        return self.new.avg_ts / self.old.avg_ts - 1

    @property
    def regressed(self) -> bool:
        return self.change < -self.noise

    def describe(self) -> str:
        verdict = "SLOWER" if self.regressed else "faster" if self.change > self.noise else "within noise"
        changed = ", ".join(f"{name} {old} -> {new}" for name, old, new in _changes(self.old, self.new))
        return (
            f"{self.new.test.name}: {self.old.avg_ts:.2f} -> {self.new.avg_ts:.2f} t/s ({self.change:+.1%}, "
            f"noise {self.noise:.1%}): {verdict}; " + (f"changed: {changed}" if changed else "same settings")
        )


def _changes(old: Result, new: Result) -> list[tuple[str, object, object]]:
    now = new.settings
    return [(name, value, now[name]) for name, value in old.settings.items() if value != now[name]]


def compare(earlier: Sequence[Result], new: Result, tolerance: float) -> Comparison | None:
    """Compare a result with the earlier run of the same test whose settings are nearest."""
    same_test = (old for old in earlier if old.test == new.test)
    if not (old := min(same_test, key=lambda old: len(_changes(old, new)), default=None)):
        return None
    error = math.hypot(*(each.stddev_ts / math.sqrt(len(each.samples_ts)) for each in (old, new)))
    return Comparison(old, new, max(tolerance, _STANDARD_ERRORS * error / old.avg_ts))
