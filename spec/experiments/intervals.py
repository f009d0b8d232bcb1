"""Bootstrap intervals and paired tests, of measures that are ratios of sums."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 2000
_CONFIDENCE = 95
_BATCH = 100  # resamples at a time

Values = NDArray[np.float64]
Terms = Mapping[str, float]
Sums = Mapping[str, Values]  # for each name, its total in each resample
Formula = Callable[[Sums], Any]


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None with one cluster, which has no spread to tell
    high: float | None = None

    def show(self, form: str) -> str:
        ends = "" if self.low is None else f" ({form.format(self.low)} to {form.format(self.high)})"
        return form.format(self.value) + ends

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and self.low * self.high > 0


class _Table:
    """A row of totals for each cluster."""

    def __init__(self, samples: Iterable[tuple[Hashable, Terms]]) -> None:
        clusters: dict[Hashable, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for cluster, terms in samples:
            for name, term in terms.items():
                clusters[cluster][name] += term
        self._names = [*dict.fromkeys(name for terms in clusters.values() for name in terms)]
        self._rows = np.array([[terms[name] for name in self._names] for terms in clusters.values()])
        self.indices = np.arange(len(clusters))

    def totals(self, indices: NDArray[np.int64], axis: int = -1) -> Values:
        """[..., rows chosen] -> [names, ...]"""
        counts = np.apply_along_axis(np.bincount, axis, indices.astype(int), minlength=len(self._rows))
        totals: Values = np.moveaxis(counts @ self._rows, -1, 0)
        return totals

    def named(self, totals: Values) -> Sums:
        return defaultdict(lambda: np.zeros(totals.shape[1:]), zip(self._names, totals, strict=True))


def _resampled(table: _Table, indices: NDArray[np.int64], shift: int = 0) -> Values:
    """[names, 1 + resamples], the sample itself first. Every call makes the same draws, which pairs them."""

    def totals(chosen: NDArray[np.int64], axis: int) -> Values:
        return table.totals(chosen + shift, axis)

    whole = totals(indices[None], -1)
    if len(indices) < 2:
        return whole
    found = stats.bootstrap(
        (indices,), totals, n_resamples=RESAMPLES, batch=_BATCH, method="percentile", rng=0
    )
    return np.hstack([whole, found.bootstrap_distribution])


def _estimate(values: Values) -> Estimate | None:
    """None where it is undefined, as acceptance is without drafts."""
    if not np.isfinite(values[0]):
        return None
    if len(values) < 2:
        return Estimate(float(values[0]))
    tail = (100 - _CONFIDENCE) / 2
    low, high = np.percentile(values[np.isfinite(values)], [tail, 100 - tail])
    return Estimate(float(values[0]), float(low), float(high))


class Bootstrap:
    """Resamples clusters: replies that are not independent, such as a prompt's turns, stay together."""

    def __init__(self, samples: Iterable[tuple[Hashable, Terms]]) -> None:
        table = _Table(samples)
        self.size, self._sums = len(table.indices), table.named(_resampled(table, table.indices))

    def total(self, name: str) -> float:
        return float(self._sums[name][0])

    @np.errstate(all="ignore")
    def estimate(self, formula: Formula) -> Estimate | None:
        return _estimate(formula(self._sums))


class Change(NamedTuple):
    before: float
    after: float
    difference: Estimate


class Paired:
    """Two sets of replies to the same prompts. Each sample is a cluster, and the terms of both sides."""

    def __init__(self, samples: Sequence[tuple[Hashable, Terms, Terms]]) -> None:
        sides = (((side, cluster), terms[side]) for side in (0, 1) for cluster, *terms in samples)
        self._table = table = _Table(sides)
        self.size = len(table.indices) // 2
        first = table.indices[: self.size]
        self._sides = [table.named(_resampled(table, first, shift)) for shift in (0, self.size)]

    @np.errstate(all="ignore")
    def change(self, formula: Formula) -> Change | None:
        before, after = map(formula, self._sides)
        difference = _estimate(after - before)
        return difference and Change(float(before[0]), float(after[0]), difference)

    @np.errstate(all="ignore")
    def p_value(self, formula: Formula) -> float | None:
        """How often swapping the sides of random clusters gives so large a difference, either way."""
        if self.size < 2:
            return None
        table = self._table

        def difference(first: NDArray[np.int64], second: NDArray[np.int64], axis: int) -> Any:
            before, after = (formula(table.named(table.totals(each, axis))) for each in (first, second))
            return np.nan_to_num(after - before)

        sides, options = np.split(table.indices, 2), {"n_resamples": RESAMPLES, "batch": _BATCH, "rng": 0}
        return float(stats.permutation_test(sides, difference, permutation_type="samples", **options).pvalue)
