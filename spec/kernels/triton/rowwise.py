"""Kernels that take each row by itself: norms, gates, and the end of a product."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import Norm
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two


class DeviceNorm(NamedTuple):
    weight: Tensor
    epsilon: float

    @classmethod
    def of(cls, gpu: Gpu, norm: Norm | None) -> "DeviceNorm | None":
        return None if norm is None else cls(gpu.send(norm.weight), norm.epsilon)


class Operand(NamedTuple):
    """Rows in float16, each divided by its scale, so that an outlier cannot overflow."""

    values: Tensor
    scales: Tensor


def tile_of(gpu: Gpu, width: int) -> tuple[int, int]:
    """(rows, columns). It does not depend on the number of rows, so neither does any sum's order."""
    columns = min(power_of_two(width), gpu.tiles.values)
    return min(gpu.tiles.values // columns, 32), columns


@triton.jit
def sigmoid(x: Value) -> Value:
    return 1 / (1 + tl.exp(-x))


@triton.jit(do_not_specialize=["rows"])
def prepare_kernel(
    X: Pointer, NORM: Pointer, OUT: Pointer, SCALES: Pointer, rows: Value, width: Value, stride: Value,
    epsilon: Value, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64)
    squares = tl.full((ROWS, COLUMNS), 0, tl.float32)
    sizes = tl.full((ROWS, COLUMNS), 1e-20, tl.float32)
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(X + row[:, None] * stride + column, (row < rows)[:, None] & (column < width), 0)
        if NORM is not None:
            squares += x * x
            x *= tl.load(NORM + column, column < width, 0)
        sizes = tl.maximum(sizes, tl.abs(x))
    scale = tl.max(sizes, 1) / 1024
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = (row < rows)[:, None] & (column < width)
        x = tl.load(X + row[:, None] * stride + column, inside, 0)
        if NORM is not None:
            x *= tl.load(NORM + column, column < width, 0)
        tl.store(OUT + row[:, None] * width + column, (x / scale[:, None]).to(tl.float16), inside)
    if NORM is not None:
        scale *= tl.rsqrt(tl.sum(squares, 1) / width + epsilon)
    tl.store(SCALES + row, scale, row < rows)


def prepare(gpu: Gpu, x: Tensor, norm: DeviceNorm | None = None) -> Operand:
    (rows, width), (weight, epsilon) = x.shape, norm or (None, 0.0)
    operand, tile = Operand(gpu.empty(rows, width, dtype=torch.float16), gpu.empty(rows)), tile_of(gpu, width)
    gpu.launch(
        prepare_kernel,
        (pieces(rows, tile[0]),),
        x,
        weight,
        *operand,
        rows,
        width,
        x.stride(0),
        epsilon,
        *tile,
    )
    return operand


@triton.jit(do_not_specialize=["rows"])
def normalise_kernel(
    X: Pointer, NORM: Pointer, RESIDUAL: Pointer, OUT: Pointer, rows: Value, width: Value, epsilon: Value,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    squares = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(X + row * width + column, (row < rows) & (column < width), 0)
        squares += x * x
    gain = tl.rsqrt(tl.sum(squares, 1) / width + epsilon)[:, None]
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside, place = (row < rows) & (column < width), row * width + column
        out = tl.load(X + place, inside, 0) * gain * tl.load(NORM + column, column < width, 0)
        if RESIDUAL is not None:
            out += tl.load(RESIDUAL + place, inside, 0)
        tl.store(OUT + place, out, inside)


class Normalisation:
    def __init__(self, gpu: Gpu, norm: Norm) -> None:
        self._gpu, self._weight, self._epsilon = gpu, gpu.send(norm.weight), norm.epsilon

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        gpu, (rows, width) = self._gpu, x.shape
        out, tile = gpu.empty(rows, width), tile_of(gpu, width)
        grid = (pieces(rows, tile[0]),)
        gpu.launch(normalise_kernel, grid, x, self._weight, residual, out, rows, width, self._epsilon, *tile)
        return out


@triton.jit(do_not_specialize=["rows"])
def finish_kernel(
    SUMS: Pointer, SCALES: Pointer, BIAS: Pointer, GATE: Pointer, RESIDUAL: Pointer, OUT: Pointer,
    rows: Value, width: Value, stride: Value, splits: Value, sharing: Value,
    PAIRED: tl.constexpr, GELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    out = tl.full((ROWS, COLUMNS), 0, tl.float32)
    second = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for split in range(splits):
        sums = SUMS + (split * rows + row) * width * (1 + PAIRED) + column
        out += tl.load(sums, inside, 0)
        if PAIRED:
            second += tl.load(sums + width, inside, 0)
    scale = tl.load(SCALES + row // sharing, row < rows, 0)
    out *= scale
    if PAIRED:
        # GELU's (1 + tanh(z)) / 2 is sigmoid(2z).
        logit = out * (1.59576912 + 0.0713548163 * out * out) if GELU else out
        out *= sigmoid(logit) * second * scale
    if BIAS is not None:
        out += tl.load(BIAS + column, column < width, 0)
    if GATE is not None:
        out *= sigmoid(tl.load(GATE + row, row < rows, 0))
    if RESIDUAL is not None:
        out += tl.load(RESIDUAL + row * width + column, inside, 0)
    tl.store(OUT + row * stride + column, out, inside)


def finish(
    gpu: Gpu,
    sums: Tensor,
    scales: Tensor,
    *,
    activation: str | None = None,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Add up `sums`, [splits, rows, width], in order. Several rows in turn may share each of the `scales`.

    With an `activation`, the result is `activation(first half) * second half`. `gate` has a row's logit.
    """
    paired = activation is not None
    splits, rows, width = *sums.shape[:2], sums.shape[2] // (1 + paired)
    out, tile = gpu.empty(rows, width) if out is None else out, tile_of(gpu, width)
    gpu.launch(
        finish_kernel, (pieces(rows, tile[0]), pieces(width, tile[1])),
        sums, scales, bias, gate, residual, out,
        rows, width, out.stride(0), splits, rows // max(len(scales), 1),
        int(paired), activation == "gelu", *tile,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def copy_kernel(
    X: Pointer, INDICES: Pointer, OUT: Pointer, rows: Value, width: Value, stride: Value, out_stride: Value,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    source, inside = row, (row < rows) & (column < width)
    if INDICES is not None:
        source = tl.load(INDICES + row, row < rows, 0)
    tl.store(OUT + row * out_stride + column, tl.load(X + source * stride + column, inside), inside)


def copy_rows(gpu: Gpu, x: Tensor, indices: Tensor | None, out: Tensor) -> Tensor:
    (rows, width), tile = out.shape, tile_of(gpu, out.shape[1])
    grid = pieces(rows, tile[0]), pieces(width, tile[1])
    gpu.launch(copy_kernel, grid, x, indices, out, rows, width, x.stride(0), out.stride(0), *tile)
    return out
