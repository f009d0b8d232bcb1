"""Logits with a scale and a soft cap. Both keep their order, so only those that are read need them."""

from collections.abc import Sequence

import numpy as np

from spec.kernels.scores import Logits
from spec.kernels.stored import Floats


class CappedLogits(Logits):
    def __init__(self, raw: Logits, scale: float, cap: float | None) -> None:
        self._raw, self._scale, self._cap = raw, np.float32(scale), cap and np.float32(cap)

    def _capped(self, values: Sequence[float] | Floats) -> Floats:
        scaled = np.asarray(values, np.float32) * self._scale
        return np.tanh(scaled / self._cap) * self._cap if self._cap else scaled

    def best(self, count: int) -> dict[int, float]:
        best = self._raw.best(count)
        return dict(zip(best, self._capped([*best.values()]).tolist(), strict=True))

    def at(self, tokens: Sequence[int]) -> list[float]:
        return [*self._capped(self._raw.at(tokens)).tolist()]

    def about(self, tokens: Sequence[int]) -> list[float]:
        return [*self._capped(self._raw.about(tokens)).tolist()]

    def usable(self) -> bool:
        return self._raw.usable()

    def numpy(self) -> Floats:
        return self._capped(self._raw.numpy())
