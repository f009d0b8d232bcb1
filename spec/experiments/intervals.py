"""Bootstrap intervals of measures that are ratios of sums."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
_CONFIDENCE = 95

Values = NDArray[np.float64]
Sums = Mapping[str, Values]  # for each name, its total in each resample
Formula = Callable[[Sums], Any]


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None with one cluster, which has no spread to tell
    high: float | None = None

    def show(self, form: str) -> str:
        ends = "" if self.low is None else f" ({form.format(self.low)} to {form.format(self.high)})"
        return form.format(self.value) + ends


class Bootstrap:
    """Resamples clusters: replies that are not independent, such as a prompt's turns, stay together."""

    def __init__(self, samples: Iterable[tuple[Hashable, Mapping[str, float]]]) -> None:
        clusters: dict[Hashable, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for cluster, terms in samples:
            for name, term in terms.items():
                clusters[cluster][name] += term
        self.size = size = len(clusters)
        names = [*dict.fromkeys(name for terms in clusters.values() for name in terms)]
        table = np.array([[terms[name] for name in names] for terms in clusters.values()])
        random = np.random.default_rng(0)
        # The first row is the sample itself.
        totals = [table.sum(axis=0, keepdims=True)]
        for _ in range(RESAMPLES // 100):
            totals.append(random.multinomial(size, np.full(size, 1 / size), 100) @ table)
        self._sums = defaultdict(
            lambda: np.zeros(1 + RESAMPLES), zip(names, np.vstack(totals).T, strict=True)
        )

    def estimate(self, formula: Formula) -> Estimate | None:
        """None where it is undefined, as acceptance is without drafts."""
        with np.errstate(all="ignore"):
            values = formula(self._sums)
        if not np.isfinite(values[0]):
            return None
        if self.size < 2:
            return Estimate(float(values[0]))
        tail = (100 - _CONFIDENCE) / 2
        low, high = np.percentile(values[np.isfinite(values)], [tail, 100 - tail])
        return Estimate(float(values[0]), float(low), float(high))
