"""Logits that stay on the GPU. Each row's best few come to the host, and the rest only when asked for."""

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.scores import AT_HAND, HostLogits, Logits, Scores
from spec.kernels.stored import Floats
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces


@triton.jit(do_not_specialize=["tokens", "banned"])
def draw_kernel(
    LOGITS: Pointer, TABLE: Pointer, OUT: Pointer, tokens: Value, banned: Value, TOKENS: tl.constexpr
) -> None:
    """A block's best score with the noise of kernels/noise.h, and its token.

    The table has the largest logit and the temperature as doubles, the key, and the banned tokens.
    """
    token, doubles = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS), TABLE.to(tl.pointer_type(tl.float64))
    bits = tl.load(TABLE + 2).to(tl.uint64, bitcast=True) + token.to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    uniform = (((bits ^ bits >> 31) >> 12).to(tl.float64) + 0.5) * 2.0**-52
    logits = tl.load(LOGITS + token, token < tokens, float("-inf"))
    for index in range(banned):
        logits = tl.where(token == tl.load(TABLE + 3 + index), float("-inf"), logits)
    scaled = ((logits.to(tl.float64) - tl.load(doubles)) / tl.load(doubles + 1)).to(tl.float32)
    scores, out = scaled.to(tl.float64) - tl.log(-tl.log(uniform)), OUT + 2 * tl.program_id(0)
    best = tl.max(scores, 0)
    tl.store(out, best)
    tl.store(out + 1, tl.min(tl.where(scores == best, token, tokens), 0).to(tl.float64))


class PassLogits:
    """All the scored rows of one pass. Making this waits for the pass."""

    def __init__(self, gpu: Gpu, values: Tensor) -> None:
        self.gpu, self.values = gpu, values
        # torch ranks NaN above everything, so a row that has one starts with it.
        best, tokens = values.topk(min(AT_HAND, values.shape[1]))
        self.best_values, self.best_tokens = gpu.fetch([best, tokens.int()])

    @functools.cached_property
    def log_totals(self) -> list[float]:
        totals: list[float] = self.gpu.fetch([self.values.double().logsumexp(1)])[0].tolist()
        return totals


class DeviceLogits(Logits):
    def __init__(self, source: PassLogits, row: int) -> None:
        self._source, self._row = source, row
        self._values, self._tokens = source.best_values[row], source.best_tokens[row]

    @functools.cached_property
    def _known(self) -> dict[int, float]:
        return dict(zip(self._tokens.tolist(), self._values.tolist(), strict=True))

    @functools.cached_property
    def _whole(self) -> Floats:
        return self._source.gpu.fetch([self._source.values[self._row]])[0]

    def best(self, count: int) -> dict[int, float]:
        values, floor = self._values[: count + 1].tolist(), self._values.item(-1)
        if not self.usable():
            return HostLogits(self._whole).best(count)
        if len(set(values)) > count:  # nothing ties, so they are in order already
            return dict(zip(self._tokens[:count].tolist(), values, strict=False))
        # A token that was not fetched may tie with the last one that was.
        complete = floor == -math.inf or len(self._values) == self._source.values.shape[1]
        if complete or (count < len(values) and values[count - 1] > floor):
            ranked = sorted(self._known.items(), key=lambda pair: (-pair[1], pair[0]))
            return {token: value for token, value in ranked[:count] if value > -math.inf}
        return HostLogits(self._whole).best(count)

    def at(self, tokens: Sequence[int]) -> list[float]:
        gpu, known = self._source.gpu, self._known
        if missing := [token for token in tokens if token not in known]:
            values = gpu.fetch([self._source.values[self._row][gpu.send(np.array(missing, np.int64))]])[0]
            known = known | dict(zip(missing, values.tolist(), strict=True))
        return [known[token] for token in tokens]

    def about(self, tokens: Sequence[int]) -> list[float]:
        floor = self._values.item(-1)
        return [self._known.get(token, floor) for token in tokens]

    def usable(self) -> bool:
        return math.isfinite(self._values.item(0))

    def log_total(self) -> float:
        return self._source.log_totals[self._row]

    def draw(self, key: int, temperature: float, banned: Collection[int] = ()) -> int:
        largest = next((value for token, value in self._known.items() if token not in banned), None)
        if largest is None:
            return super().draw(key, temperature, banned)
        gpu, values, tile = self._source.gpu, self._source.values[self._row], self._source.gpu.tiles.values
        table = np.array([0, 0, key, *banned], np.uint64)
        table.view(np.float64)[:2] = largest, temperature
        out, words = (
            gpu.empty(pieces(len(values), tile), 2, dtype=torch.float64),
            gpu.send(table.view(np.int64)),
        )
        gpu.launch(draw_kernel, (len(out),), values, words, out, len(values), len(banned), tile)
        scores, tokens = gpu.fetch([out])[0].T
        return int(tokens[scores.argmax()])

    def numpy(self) -> Floats:
        return self._whole


class DeviceScores(Scores):
    def __init__(self, source: PassLogits, rows: range) -> None:
        self._source, self._rows = source, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Logits:
        return DeviceLogits(self._source, self._rows[row])

    def part(self, first: int, count: int) -> Scores:
        return DeviceScores(self._source, self._rows[first : first + count])

    @functools.cached_property
    def _whole(self) -> Floats:
        return self._source.gpu.fetch([self._source.values[self._rows.start : self._rows.stop]])[0]

    def numpy(self) -> Floats:
        return self._whole
