"""Learns from the clock what a pass costs, by its rows and their context."""

import bisect
import functools
import itertools
import operator

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Cost is linear in rows between these counts, so it can have steps, and goes on straight after the last.
_KNOTS = np.array([1, 2, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 20, 24, 32, 48, 64])
_WIDTHS = np.append(np.diff(_KNOTS), np.inf)
_KNOT_LIST: list[int] = _KNOTS.tolist()
_WIDTH_LIST: list[float] = _WIDTHS.tolist()
# The weights: a pass of one row; the slope after each knot; reading a context; attending to it, per row.
_SLOPES = slice(1, 1 + len(_KNOTS))
_CONTEXT_UNIT = 4096
_CONTEXT_STEP = 64

_LEVEL_DRIFT = 0.025  # each pass, as a share of every cost
_FORGETTING = 0.004  # each pass, as a share of the way back to knowing nothing
_SURPRISE = 4.0  # standard deviations
_BASELINE_PASSES = 200
_MOST_HOPE = 0.12  # as a share of one sequence's part of a cost
_LEAST_NOISE = 0.02
_LEAST_SLOPE = 0.004  # of a plain pass: no row is free


def _covariance(roughness: float | Array) -> Array:
    """In units of one plain pass. Slopes are alike, and the more so the closer their knots."""
    covariance = np.diag(np.square([0.3, *(roughness / np.minimum(_WIDTHS, 16)), 0.4, 0.03]))
    distances = np.abs(np.subtract.outer(np.log(_KNOTS), np.log(_KNOTS)))
    covariance[_SLOPES, _SLOPES] += 0.2**2 + 0.02**2 * np.exp(-distances)
    return covariance


_PRIOR_MEAN = np.array([1.0, *[0.03] * len(_KNOTS), 0.2, 0.01])
# Kernels take rows in fours or eights, so a step is likeliest just past a multiple of four.
_PRIOR_COVARIANCE = _covariance(roughness=np.where((_KNOTS % 4 == 0) & (_WIDTHS == 1), 0.07, 0.03))
# A surprise may well be a step.
_SURPRISE_COVARIANCE = _covariance(roughness=0.6)


@functools.lru_cache(256)
def _features(first: int, last: int, sequences: int, context: int) -> Array:
    """[each row count, weights]. Callers must not change it."""
    rows = np.arange(first, last + 1, dtype=float)
    features = np.empty((len(rows), len(_PRIOR_MEAN)))
    features[:, 0] = 1
    features[:, _SLOPES] = np.minimum(np.maximum(rows[:, None] - _KNOTS, 0), _WIDTHS)
    features[:, -2] = sequences * context / _CONTEXT_UNIT
    features[:, -1] = rows * (context / _CONTEXT_UNIT)
    return features


def _rounded(context: float) -> int:
    return round(context / _CONTEXT_STEP) * _CONTEXT_STEP


class CostModel:
    """A Kalman filter over the weights above. `context` is the mean length of a pass's sequences.

    Uncertainty grows back with every pass, so old timings expire. A slow surprise counts only when
    a second confirms it, so one stall changes nothing.
    """

    def __init__(self) -> None:
        self.samples = 0
        self._noise = 0.06  # relative
        self._start_over(1.0)

    def _start_over(self, unit: float) -> None:
        self._unit = unit
        self._weights = _PRIOR_MEAN * unit
        self._covariance = _PRIOR_COVARIANCE * unit**2
        self._suspect_rows = 0
        self.most_rows = 0
        self._baseline, self._baseline_age = unit, 0
        self._forget_answers()

    def _forget_answers(self) -> None:
        # A round asks many times, and numpy is slow on so few values.
        self._listed: list[float] = self._weights.tolist()
        # From one row up to each knot.
        self._rises = [0.0, *itertools.accumulate(map(operator.mul, self._listed[_SLOPES], _WIDTH_LIST[:-1]))]
        self._curves: dict[tuple[int, ...], list[float]] = {}

    @property
    def wants_baseline(self) -> bool:
        """Whether a pass without drafts is due. Only those tell a slower machine from dearer rows."""
        drift = self._unit / self._baseline
        return not self.samples or not 0.75 < drift < 1.25 or self._baseline_age >= _BASELINE_PASSES

    def expected(self, rows: int, sequences: int, context: float) -> float:
        weights, knot = self._listed, bisect.bisect(_KNOT_LIST, rows) - 1
        seconds = weights[0] + self._rises[knot] + weights[1 + knot] * (rows - _KNOT_LIST[knot])
        per_sequence, per_row = weights[-2:]
        seconds += (per_sequence * sequences + per_row * rows) * _rounded(context) / _CONTEXT_UNIT
        return max(seconds, 0.1 * self._unit)

    def hopeful(self, rows: int, extra: int, sequences: int, context: float) -> list[float]:
        """The seconds for `rows` to `rows + extra`, each up to a standard deviation low.

        Choosing by these tries a row count again whenever it might plausibly be the best.
        """
        key = rows, rows + extra, sequences, _rounded(context)
        if key not in self._curves:
            self._curves[key] = self._lower_curve(_features(*key), _MOST_HOPE / sequences)
        return self._curves[key]

    def _lower_curve(self, features: Array, most_hope: float) -> list[float]:
        means, variances = features @ self._weights, np.vecdot(features @ self._covariance, features)
        lows = means - np.minimum(np.sqrt(np.abs(variances)), most_hope * means)
        lows[0] = first = max(lows.item(0), 0.1 * self._unit)
        least_rise = np.arange(len(lows)) * (_LEAST_SLOPE * first)
        curve: list[float] = (np.maximum.accumulate(lows - least_rise) + least_rise).tolist()
        return curve

    def observe(self, rows: int, sequences: int, context: float, seconds: float) -> None:
        if seconds > 0:
            self._update(rows, sequences, _features(rows, rows, sequences, _rounded(context))[0], seconds)
            self._forget_answers()

    def _update(self, rows: int, sequences: int, features: Array, seconds: float) -> None:
        # More rows cannot be faster than one, so the timings until now were of a slower machine.
        if self.samples == 0 or seconds < 0.6 * self._baseline:
            self._start_over(seconds / float(features @ _PRIOR_MEAN))
        self.samples += 1
        self._weights += _FORGETTING / 2 * (_PRIOR_MEAN * self._unit - self._weights)
        self._covariance += _FORGETTING * (_PRIOR_COVARIANCE * self._unit**2 - self._covariance)
        self._covariance += self._weights[:, None] * (_LEVEL_DRIFT**2 * self._weights)

        expected = max(float(features @ self._weights), 0.1 * self._unit)
        error, noise = seconds - expected, (self._noise * expected) ** 2
        doubt = float(features @ self._covariance @ features)
        if error**2 > _SURPRISE**2 * (doubt + noise):
            if error > 0 and not self._suspect_rows:
                self._suspect_rows = rows
                return
            self._suspect_rows = 0
            self._doubt_everything(features, error)
        elif rows >= 0.75 * self._suspect_rows:
            self._suspect_rows = 0
        if doubt < noise:
            relative = min(abs(error) / expected, 2 * self._noise)
            self._noise = max(_LEAST_NOISE, (0.9 * self._noise**2 + 0.1 * relative**2) ** 0.5)

        spread = self._covariance @ features
        variance = float(features @ spread) + noise
        self._weights += spread * (error / variance)
        self._covariance -= spread[:, None] * (spread / variance)
        self._unit = max(float(self._weights[0]), 0.5 * self._unit)
        self.most_rows = max(self.most_rows, rows)
        self._baseline_age += 1
        if rows == sequences:
            self._baseline, self._baseline_age = self._unit, 0

    def _doubt_everything(self, features: Array, error: float) -> None:
        """Either the machine's speed or the curve's shape has changed, by enough to explain `error`."""
        doubt = _SURPRISE_COVARIANCE * self._unit**2 + 0.5**2 * np.outer(self._weights, self._weights)
        self._covariance += doubt * (error**2 / float(features @ doubt @ features))
