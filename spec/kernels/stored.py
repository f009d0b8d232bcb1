"""A tensor that is still in its file."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from spec.kernels.grids import grid_of
from spec.kernels.native import native

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

FLOAT_TYPES = ("F32", "F16", "BF16")
_INTEGER_TYPES = {"I8": "i1", "I32": "<i4", "I64": "<i8"}


class _Sizes(NamedTuple):
    id: int
    block_bytes: int  # of one row
    block_values: int = 256
    row_prefix: int = 0
    rows_together: int = 1


# ik_llama.cpp's own types, which the gguf package does not know.
_IK_TYPES = {
    "Q6_0": _Sizes(133, 26, 32),
    "IQ2_K": _Sizes(137, 76),
    "IQ3_K": _Sizes(138, 110),
    "IQ4_K": _Sizes(139, 144),
    "IQ5_K": _Sizes(140, 176),
    "IQ6_K": _Sizes(141, 212),
    "IQ4_KS": _Sizes(144, 136, row_prefix=4),
    "IQ2_KS": _Sizes(145, 70, row_prefix=2),
    "IQ4_KSS": _Sizes(146, 128, row_prefix=4),
    "IQ5_KS": _Sizes(152, 168, row_prefix=4),
    "IQ2_KT": _Sizes(153, 68, row_prefix=4),
    "IQ3_KT": _Sizes(154, 100, row_prefix=4),
    "IQ4_KT": _Sizes(155, 128, row_prefix=4),
    "IQ3_KS": _Sizes(156, 102, row_prefix=2),
    "IQ2_KL": _Sizes(157, 86, row_prefix=2),
    "IQ1_KT": _Sizes(158, 56, row_prefix=4),
    "IQ1_S_R4": _Sizes(219, 48, row_prefix=2, rows_together=4),
    "IQ1_M_R4": _Sizes(229, 56, row_prefix=2, rows_together=4),
}
# These interleave so many rows of the type before the suffix, in as many bytes.
_INTERLEAVED = {
    "Q4_0_R8": 202, "Q5_0_R4": 206, "Q8_0_R8": 208, "Q2_K_R4": 210, "Q3_K_R4": 211, "Q4_K_R4": 212,
    "Q5_K_R4": 213, "Q6_K_R4": 214, "IQ2_XXS_R4": 216, "IQ2_XS_R4": 217, "IQ3_XXS_R4": 218, "IQ4_NL_R4": 220,
    "IQ3_S_R4": 221, "IQ2_S_R4": 222, "IQ4_XS_R8": 223, "Q6_0_R4": 233, "IQ2_K_R4": 337, "IQ3_K_R4": 338,
    "IQ4_K_R4": 339, "IQ5_K_R4": 340, "IQ4_KS_R4": 344, "IQ5_KS_R4": 352, "MXFP4_R8": 353,
}  # fmt: skip
# Types that no kernel reads. A refusal calls them by name.
OTHER_TYPE_NAMES = {
    31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 36: "I2_S", 97: "Q8_0_X4", 98: "Q8_1_X4", 99: "Q8_2_X4",
    134: "IQ1_BN", 135: "IQ2_BN", 136: "Q8_K64", 147: "Q8_K16", 148: "Q8_K32", 149: "Q8_KR8", 150: "Q8_K128",
    151: "Q8_KV", 230: "BF16_R16", 335: "IQ2_BN_R4", 397: "Q8_K_R16", 398: "Q8_KV_R8", 399: "Q8_K_R8",
}  # fmt: skip


def plain_type(type_name: str) -> str:
    """The type whose rows an interleaved one holds; any other is its own."""
    return type_name.removesuffix("_R4").removesuffix("_R8")


def _sizes(type_name: str) -> _Sizes:
    if type_name in _IK_TYPES:
        return _IK_TYPES[type_name]
    if type_name in _INTERLEAVED:
        plain = _sizes(plain_type(type_name))
        return plain._replace(id=_INTERLEAVED[type_name], rows_together=int(type_name[-1]))
    values, size = GGML_QUANT_SIZES[kind := GGMLQuantizationType[type_name]]
    return _Sizes(kind.value, size, values)


_SIZES = {name: _sizes(name) for name in (*GGMLQuantizationType.__members__, *_IK_TYPES, *_INTERLEAVED)}
TYPE_NAMES = {sizes.id: name for name, sizes in _SIZES.items()}


def block_size(type_name: str) -> tuple[int, int]:
    """How many values a block of this GGUF type holds, and in how many bytes."""
    return _SIZES[type_name].block_values, _SIZES[type_name].block_bytes


def rows_together(type_name: str) -> int:
    return _SIZES[type_name].rows_together


def row_bytes(type_name: str, columns: int) -> int:
    sizes = _SIZES[type_name]
    return sizes.row_prefix + columns // sizes.block_values * sizes.block_bytes


def empty_matrix(device: "native.Device", type_name: str, rows: int, columns: int) -> "native.Matrix":
    return native.Matrix(device, type_name, rows, columns, grid_of(plain_type(type_name)))


def to_floats(data: Bytes, type_name: str) -> Floats:
    """`data` is [rows, row bytes]."""
    if type_name not in GGMLQuantizationType.__members__:
        values, size = block_size(type_name)
        shape = len(data), data.shape[1] // size * values
        matrix = empty_matrix(native.Device("portable", 1, []), type_name, *shape)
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
