"""Tensors that rearrange others as they are read. None is held whole."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spec.kernels.stored import (
    FLOAT_TYPES,
    Bytes,
    StoredTensor,
    block_size,
    row_bytes,
    rows_together,
    to_floats,
)

Indices = NDArray[np.intp]


def reshaped(tensor: StoredTensor, *shape: int) -> StoredTensor:
    """The same rows in another shape. If they do not fit, the tensor stays as it is, and fails the load."""
    other = replace(tensor, shape=shape)
    return other if (other.rows, shape[-1]) == (tensor.rows, tensor.shape[-1]) else tensor


def rows_of(tensor: StoredTensor, rows: Indices) -> StoredTensor:
    """If they would part the rows that a type interleaves, they become floats."""
    together = rows_together(tensor.type)
    if (
        len(rows) % together
        or not (
            rows.reshape(-1, together) == rows[::together, None] // together * together + np.arange(together)
        ).all()
    ):
        tensor = _as_floats(tensor)

    def read(first: int, count: int) -> Bytes:
        wanted = rows[first : first + count]
        start = int(wanted.min())
        return tensor.read(start, int(wanted.max()) + 1 - start)[wanted - start]

    return StoredTensor(tensor.type, (len(rows), tensor.shape[-1]), read)


def reordered(tensor: StoredTensor, order: Indices) -> StoredTensor:
    """Reorder a tensor along its first axis, if that has the order's length."""
    if tensor.shape[0] != len(order) or len(tensor.shape) > 2:
        return tensor
    return (
        StoredTensor.from_floats(tensor.floats()[order]) if len(tensor.shape) == 1 else rows_of(tensor, order)
    )


def reordered_columns(tensor: StoredTensor, order: Indices) -> StoredTensor:
    """Reorder a float tensor's columns, if it has so many."""

    def read(first: int, count: int) -> Bytes:
        values = tensor.read(first, count).reshape(count, len(order), -1)
        return np.take(values.view(f"u{values.shape[2]}")[..., 0], order, axis=1).view(np.uint8)

    return replace(tensor, read=read, map=None) if tensor.shape[-1] == len(order) else tensor


def _as_floats(tensor: StoredTensor) -> StoredTensor:
    def read(first: int, count: int) -> Bytes:
        together = rows_together(tensor.type)
        early = first % together
        data = tensor.read(first - early, -(-(early + count) // together) * together)
        return to_floats(data, tensor.type)[early : early + count].view(np.uint8)

    return StoredTensor("F32", tensor.shape, read)


def _cut_at(tensor: StoredTensor, columns: int) -> StoredTensor:
    """The tensor in a type whose rows can be cut after so many columns."""
    values, size = block_size(tensor.type)
    plain = rows_together(tensor.type) == 1 and row_bytes(tensor.type, values) == size
    return tensor if plain and columns % values == 0 else _as_floats(tensor)


def columns_of(tensor: StoredTensor, first: int, count: int) -> StoredTensor:
    """`first` is a multiple of `count`."""
    tensor = _cut_at(tensor, count)
    part = slice(row_bytes(tensor.type, first), row_bytes(tensor.type, first + count))
    return StoredTensor(
        tensor.type,
        (*tensor.shape[:-1], count),
        lambda *rows: np.ascontiguousarray(tensor.read(*rows)[:, part]),
    )


def swapped_halves(tensor: StoredTensor) -> StoredTensor:
    """Each row's second half, and then its first."""
    tensor = _cut_at(tensor, half := tensor.shape[-1] // 2)
    shift = row_bytes(tensor.type, half)
    return StoredTensor(tensor.type, tensor.shape, lambda *rows: np.roll(tensor.read(*rows), shift, axis=1))


def _by_parts(rows: int, read_part: Callable[[int, int, int], Bytes]) -> Callable[[int, int], Bytes]:
    """Reads across parts of so many rows, given read_part(part, first row, count)."""

    def read(first: int, count: int) -> Bytes:
        edges = [first, *range((first // rows + 1) * rows, first + count, rows), first + count]
        return np.concatenate([read_part(a // rows, a % rows, b - a) for a, b in itertools.pairwise(edges)])

    return read


def stacked(parts: Sequence[StoredTensor]) -> StoredTensor:
    """Stack tensors of one type and shape."""
    read = _by_parts(parts[0].rows, lambda part, first, count: parts[part].read(first, count))
    return StoredTensor(parts[0].type, (len(parts), *parts[0].shape), read)


def transposed(stack: StoredTensor) -> StoredTensor:
    """Transpose each matrix of a stack. Quantized blocks run along rows, so those become float16."""
    count, rows, columns = stack.shape
    floats = stack.type in FLOAT_TYPES

    def read_part(part: int, first: int, size: int) -> Bytes:
        data = stack.read(part * rows, rows)
        if not floats:
            with np.errstate(over="ignore"):
                data = to_floats(data, stack.type).astype(np.float16).view(np.uint8)
        turned = data.reshape(rows, columns, -1)[:, first : first + size].swapaxes(0, 1)
        return np.ascontiguousarray(turned).reshape(size, -1)

    return StoredTensor(
        stack.type if floats else "F16", (count, columns, rows), _by_parts(columns, read_part)
    )
