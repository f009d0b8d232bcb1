"""A tensor that is still in its file."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

FLOAT_TYPES = ("F32", "F16", "BF16")


def block_size(type_name: str) -> tuple[int, int]:
    """How many values a block of this GGUF type holds, and in how many bytes."""
    return GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]


def row_bytes(type_name: str, columns: int) -> int:
    values, size = block_size(type_name)
    return columns // values * size


def to_floats(data: Bytes, type_name: str) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray(dequantize(data, GGMLQuantizationType[type_name]), dtype=np.float32)


@dataclass(frozen=True)
class StoredTensor:
    type: str  # as GGUF names it
    shape: tuple[int, ...]  # slowest dimension first
    read: Callable[[int, int], Bytes]  # (first row, count) -> [count, row bytes]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.rows * row_bytes(self.type, self.shape[-1])

    def chunks(self, values: int, row_multiple: int = 1) -> Iterator[Bytes]:
        """Read about `values` values at a time, so that the tensor is never held whole."""
        step = max(1, values // (self.shape[-1] * row_multiple)) * row_multiple
        for first in range(0, self.rows, step):
            yield self.read(first, min(step, self.rows - first))

    def floats(self) -> Floats:
        return to_floats(self.read(0, self.rows), self.type).reshape(self.shape)

    @classmethod
    def from_bytes(cls, type_name: str, shape: tuple[int, ...], data: Bytes) -> "StoredTensor":
        rows = data.reshape(-1, row_bytes(type_name, shape[-1]))
        return cls(type_name, shape, lambda first, count: rows[first : first + count])

    @classmethod
    def from_floats(cls, values: Floats) -> "StoredTensor":
        return cls.from_bytes("F32", values.shape, np.ascontiguousarray(values, np.float32).view(np.uint8))
