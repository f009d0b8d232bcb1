"""A tensor that is still in its file."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from spec.kernels.native import native

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

FLOAT_TYPES = ("F32", "F16", "BF16")
_INTEGER_TYPES = {"I8": "i1", "I32": "<i4", "I64": "<i8"}


class _IkType(NamedTuple):
    id: int
    block_bytes: int  # for 256 values
    row_prefix: int = 0
    rows_together: int = 1


# ik_llama.cpp's own types, which the gguf package does not know.
_IK_TYPES = {
    "IQ2_K": _IkType(137, 76),
    "IQ3_K": _IkType(138, 110),
    "IQ4_K": _IkType(139, 144),
    "IQ5_K": _IkType(140, 176),
    "IQ6_K": _IkType(141, 212),
    "IQ4_KS": _IkType(144, 136, row_prefix=4),
    "IQ4_K_R4": _IkType(339, 144, rows_together=4),
    "IQ5_K_R4": _IkType(340, 176, rows_together=4),
}
TYPE_NAMES = {kind.value: kind.name for kind in GGMLQuantizationType}
TYPE_NAMES |= {kind.id: name for name, kind in _IK_TYPES.items()}


def block_size(type_name: str) -> tuple[int, int]:
    """How many values a block of this GGUF type holds, and in how many bytes."""
    if type_name in _IK_TYPES:
        return 256, _IK_TYPES[type_name].block_bytes
    return GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]


def rows_together(type_name: str) -> int:
    return _IK_TYPES[type_name].rows_together if type_name in _IK_TYPES else 1


def row_bytes(type_name: str, columns: int) -> int:
    values, size = block_size(type_name)
    return columns // values * size + (_IK_TYPES[type_name].row_prefix if type_name in _IK_TYPES else 0)


def to_floats(data: Bytes, type_name: str) -> Floats:
    """`data` is [rows, row bytes]."""
    if type_name in _IK_TYPES:
        columns = data.shape[1] // _IK_TYPES[type_name].block_bytes * 256
        matrix = native.Matrix(native.Device("portable", 1), type_name, len(data), columns, [])
        matrix.append(data)
        return matrix.take(range(len(data))).numpy()
    with np.errstate(all="ignore"):
        return np.asarray(dequantize(data, GGMLQuantizationType[type_name]), dtype=np.float32)


@dataclass(frozen=True)
class StoredTensor:
    type: str  # as GGUF names it
    shape: tuple[int, ...]  # slowest dimension first
    read: Callable[[int, int], Bytes]  # (first row, count) -> [count, row bytes]
    map: Callable[[], Bytes] | None = None  # all the rows, if they can be used from where they lie
    name: str = ""  # set as a model takes it, for a back end that places tensors by name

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

    def split(self, count: int) -> list["StoredTensor"]:
        """Its rows as so many matrices. They share one map, as the system allows only so many."""
        rows, whole = self.rows // count, self.map and functools.cache(self.map)

        def part(start: int) -> StoredTensor:
            return StoredTensor(
                self.type,
                (rows, self.shape[-1]),
                lambda first, size: self.read(start + first, size),
                (lambda: whole()[start : start + rows]) if whole else None,
            )

        return [part(index * rows) for index in range(count)]

    def floats(self) -> Floats:
        return to_floats(self.read(0, self.rows), self.type).reshape(self.shape)

    @property
    def is_table(self) -> bool:
        """A list of whole numbers, such as token ids. It is never quantized, and no kernel reads it."""
        return self.type in _INTEGER_TYPES and len(self.shape) == 1

    def integers(self) -> Integers:
        return self.read(0, 1).view(_INTEGER_TYPES[self.type]).astype(np.int64).ravel()

    @classmethod
    def from_integers(cls, values: Integers) -> "StoredTensor":
        return cls.from_bytes("I64", values.shape, np.ascontiguousarray(values, "<i8").view(np.uint8))

    @classmethod
    def from_bytes(cls, type_name: str, shape: tuple[int, ...], data: Bytes) -> "StoredTensor":
        rows = data.reshape(-1, row_bytes(type_name, shape[-1]))
        return cls(type_name, shape, lambda first, count: rows[first : first + count])

    @classmethod
    def zeros(cls, type_name: str, shape: tuple[int, ...]) -> "StoredTensor":
        """A tensor that takes no memory until it is read."""
        return cls(
            type_name, shape, lambda _, count: np.zeros((count, row_bytes(type_name, shape[-1])), np.uint8)
        )

    @classmethod
    def from_floats(cls, values: Floats) -> "StoredTensor":
        return cls.from_bytes("F32", values.shape, np.ascontiguousarray(values, np.float32).view(np.uint8))
