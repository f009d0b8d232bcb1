"""A stand-in for a GPU's `Scores`, for host_share.py: each row's best tokens are there, and no others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spec.kernels.scores import AT_HAND, Logits, Scores
from spec.kernels.stored import Floats

_FETCH = "a GPU would have been asked again, which this benchmark does not time"


class RankedLogits(Logits):
    def __init__(self, tokens: NDArray[np.int64], values: Floats) -> None:
        self._tokens, self._values = tokens, values

    def best(self, count: int) -> dict[int, float]:
        assert count < AT_HAND, _FETCH
        return dict(zip(self._tokens[:count].tolist(), self._values[:count].tolist(), strict=True))

    def at(self, tokens: Sequence[int]) -> list[float]:
        assert set(tokens) <= set(self._tokens.tolist()), _FETCH
        return self.about(tokens)

    def about(self, tokens: Sequence[int]) -> list[float]:
        known = self._tokens.tolist()
        return [self._values.item(known.index(token) if token in known else -1) for token in tokens]

    def usable(self) -> bool:
        return True

    def numpy(self) -> Floats:
        raise AssertionError(_FETCH)


class RankedScores(Scores):
    """Both arrays are [rows, AT_HAND], best first."""

    def __init__(self, tokens: NDArray[np.int64], values: Floats) -> None:
        self._tokens, self._values = tokens, values

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, row: int) -> Logits:
        return RankedLogits(self._tokens[row], self._values[row])

    def part(self, first: int, count: int) -> Scores:
        return RankedScores(self._tokens[first : first + count], self._values[first : first + count])

    def numpy(self) -> Floats:
        raise AssertionError(_FETCH)
