"""Handles on logits. The numbers stay where they were computed until something asks for them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from spec.kernels.native import native
from spec.kernels.stored import Floats

# The default top-k is 40. The spare ones are for banned and penalised tokens, and show where a tie ends.
AT_HAND = 128


class _Fetchable(ABC):
    @abstractmethod
    def numpy(self) -> Floats:
        """Every value. On a GPU this is the dear way to ask."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.numpy(), dtype, copy=copy)


class Logits(_Fetchable):
    """One row's logits, by token.

    On a GPU, the best `AT_HAND` tokens, `about` and `usable` come with the pass. Anything else may wait
    for the GPU again, but only `numpy` copies the row.
    """

    @abstractmethod
    def best(self, count: int) -> dict[int, float]:
        """The best tokens in order, without NaN or minus infinity. The lower id wins a tie."""

    @abstractmethod
    def at(self, tokens: Sequence[int]) -> list[float]: ...

    @abstractmethod
    def usable(self) -> bool:
        """Whether the largest value is finite, and none is NaN."""

    def about(self, tokens: Sequence[int]) -> list[float]:
        """Like `at`, but a token that is not among the best may get the value of the last that is."""
        return self.at(tokens)

    def log_total(self) -> float:
        """What a logit exceeds its log-probability by."""
        values = self.numpy()
        largest = float(values.max())
        return largest + math.log(np.exp(values - largest).sum(dtype=np.float64))

    def draw(self, key: int, temperature: float, banned: Collection[int] = ()) -> int:
        """A draw from the whole row: the token whose scaled logit is largest with keyed noise.

        The scaled logit is `(logit - largest) / temperature`, worked out in float64 and rounded to float32,
        where `largest` is of the tokens that are not banned. The noise is added in float64.
        """
        values = self.numpy().astype(np.float64)
        values[list(banned)] = -math.inf
        values -= values.max()
        with np.errstate(over="ignore"):
            scaled = np.divide(values, temperature, out=values).astype(np.float32)
        return native.gumbel_max(key, np.arange(len(values)), scaled)


class Scores(_Fetchable):
    """The logits of some rows of a pass, [rows, tokens]."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, row: int) -> Logits: ...

    @abstractmethod
    def part(self, first: int, count: int) -> "Scores": ...

    def __iter__(self) -> Iterator[Logits]:
        return map(self.__getitem__, range(len(self)))


class HostLogits(Logits):
    def __init__(self, values: Floats) -> None:
        self._values = values

    def best(self, count: int) -> dict[int, float]:
        return native.best_values(self._values, count)

    def at(self, tokens: Sequence[int]) -> list[float]:
        return [self._values.item(token) for token in tokens]

    def usable(self) -> bool:
        return math.isfinite(self._values.max())

    def numpy(self) -> Floats:
        return self._values


class HostScores(Scores):
    def __init__(self, values: Floats) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, row: int) -> Logits:
        return HostLogits(self._values[row])

    def part(self, first: int, count: int) -> Scores:
        return HostScores(self._values[first : first + count])

    def numpy(self) -> Floats:
        return self._values


def as_logits(row: Logits | Floats) -> Logits:
    """Plug-ins hand over numpy arrays."""
    return row if isinstance(row, Logits) else HostLogits(row)
