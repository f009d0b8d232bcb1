"""Logits that stay on the GPU. Each row's best few come to the host, and the rest only when asked for."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from spec.kernels.scores import HostLogits, Logits, Scores
from spec.kernels.stored import Floats
from spec.kernels.triton.device import Gpu

# The default top-k is 40. The spare ones are for banned tokens, and show where a tie ends.
FETCHED_TOKENS = 64


class PassLogits:
    """All the scored rows of one pass. Making this waits for the pass."""

    def __init__(self, gpu: Gpu, values: Tensor) -> None:
        self.gpu, self.values = gpu, values
        # torch ranks NaN above everything, so a row that has one starts with it.
        self.best_values, self.best_tokens = gpu.fetch(values.topk(min(FETCHED_TOKENS, values.shape[1])))

    @functools.cached_property
    def whole(self) -> Floats:
        return self.gpu.fetch([self.values])[0]


class DeviceLogits(Logits):
    def __init__(self, source: PassLogits, row: int) -> None:
        self._source, self._row = source, row
        pairs = zip(source.best_tokens[row].tolist(), source.best_values[row].tolist(), strict=True)
        self._known: dict[int, float] = dict(pairs)

    def best(self, count: int) -> dict[int, float]:
        ranked = sorted(self._known.items(), key=lambda pair: (-pair[1], pair[0]))
        # A token that was not fetched may tie with the last one that was.
        floor = ranked[-1][1]
        if self.usable() and (floor == -math.inf or (count < len(ranked) and ranked[count - 1][1] > floor)):
            return {token: value for token, value in ranked[:count] if value > -math.inf}
        return HostLogits(self.numpy()).best(count)

    def at(self, tokens: Sequence[int]) -> list[float]:
        if all(token in self._known for token in tokens):
            return [self._known[token] for token in tokens]
        gpu, row = self._source.gpu, self._source.values[self._row]
        return list(gpu.fetch([row[gpu.send(np.array(tokens, np.int64))]])[0].tolist())

    def usable(self) -> bool:
        return math.isfinite(self._source.best_values[self._row, 0])

    def numpy(self) -> Floats:
        row: Floats = self._source.whole[self._row]
        return row


class DeviceScores(Scores):
    def __init__(self, source: PassLogits, rows: range) -> None:
        self._source, self._rows = source, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Logits:
        return DeviceLogits(self._source, self._rows[row])

    def part(self, first: int, count: int) -> Scores:
        return DeviceScores(self._source, self._rows[first : first + count])

    def numpy(self) -> Floats:
        return self._source.whole[self._rows.start : self._rows.stop]
