"""Activations on a GPU, and the kernels that take each row by itself: norms and gates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import Activation, Norm
from spec.kernels.stored import Floats
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two


class DeviceNorm(NamedTuple):
    weight: Tensor
    epsilon: float
    source: Norm

    @classmethod
    def of(cls, gpu: Gpu, norm: Norm | None) -> "DeviceNorm | None":
        return None if norm is None else cls(gpu.send(norm.weight), norm.epsilon, norm)


class Operand(NamedTuple):
    """Rows in float16. Each span of a row is divided by a power of two, so an outlier cannot overflow."""

    values: Tensor
    scales: Tensor | None  # [rows, spans]


class Rows:
    """Activations, as planes that are still to be added up. Whichever kernel reads them does that, in order.

    So a product that is split over many programs needs neither atomics nor a launch to finish it.
    """

    def __init__(self, gpu: Gpu, planes: Tensor) -> None:
        """`planes` is [planes, rows, width], or just one."""
        self.gpu, self.planes = gpu, planes if planes.ndim == 3 else planes[None]
        self.normed: tuple[Norm, Operand] | None = None  # kept for a second product with the same norm

    def __len__(self) -> int:
        return self.planes.shape[1]

    @property
    def width(self) -> int:
        return self.planes.shape[2]

    @property
    def source(self) -> tuple[Tensor, int, int]:
        """What a kernel needs for `summed`: the planes, and the strides of a plane and of a row."""
        return self.planes, self.planes.stride(0) if len(self.planes) > 1 else 0, self.planes.stride(1)

    def columns(self, first: int, end: int | None = None) -> "Rows":
        return Rows(self.gpu, self.planes[:, :, first:end])

    def settled(self) -> Tensor:
        """The values in float32, [rows, width]."""
        planes = self.planes
        if len(planes) > 1 or planes.dtype != torch.float32 or planes.stride(1) != self.width:
            self.planes = take_rows(self, None)[None]
        return self.planes[0]

    def numpy(self) -> Floats:
        return self.gpu.fetch([self.settled()])[0]

    def take(self, indices: Sequence[int] | Tensor) -> "Rows":
        if not isinstance(indices, Tensor) and list(indices) == list(range(len(self))):
            return self
        return Rows(self.gpu, take_rows(self, indices_on(self.gpu, indices, len(self))))

    def joined(self, others: Sequence["Rows"], axis: int) -> "Rows":
        parts = [rows.settled().to(self.gpu.where) for rows in (self, *others)]
        return Rows(self.gpu, torch.cat(parts, axis)) if others else self


def indices_on(gpu: Gpu, indices: Sequence[int] | Tensor, size: int) -> Tensor:
    """Those that are on the GPU already have been checked."""
    if isinstance(indices, Tensor):
        return indices
    if not all(0 <= index < size for index in indices):
        raise ValueError("an index is out of range")
    return gpu.send(np.array(indices, np.int64))


def tile_of(gpu: Gpu, width: int) -> tuple[int, int]:
    """(rows, columns). It does not depend on the number of rows, so neither does any sum's order."""
    columns = min(power_of_two(width), gpu.tiles.values)
    return min(gpu.tiles.values // columns, 32), columns


def whole_rows(gpu: Gpu, width: int) -> dict[str, int]:
    """A tile that holds whole rows, so that each value is read once."""
    columns = power_of_two(width)
    warps = min(max(columns // 256, 4), 32)
    return {"ROWS": tile_of(gpu, width)[0], "COLUMNS": columns, "num_warps": warps}


@triton.jit
def sigmoid(x: Value) -> Value:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def as_half(x: Value) -> Value:
    return tl.clamp(x, -65504.0, 65504.0, tl.PropagateNan.ALL).to(tl.float16)


@triton.jit
def summed(X: Pointer, inside: Value, plane_stride: Value, PLANES: tl.constexpr) -> Value:
    total = tl.load(X, inside, 0).to(tl.float32)
    for _ in tl.static_range(1, PLANES):
        X += plane_stride
        total += tl.load(X, inside, 0)
    return total


@triton.jit
def normed(x: Value, NORM: Pointer, column: Value, width: Value, epsilon: Value) -> Value:
    return (
        x * tl.rsqrt(tl.sum(x * x, 1) / width + epsilon)[:, None] * tl.load(NORM + column, column < width, 0)
    )


@triton.jit
def _store_operand(x: Value, values: Pointer, scales: Pointer, inside: Value, live: Value) -> None:
    """The scale puts the largest value from 1,024 to 2,048."""
    exponent = tl.maximum(tl.max(tl.abs(x), 1).to(tl.int32, bitcast=True) >> 23, 30) - 10
    inverse = (254 - exponent << 23).to(tl.float32, bitcast=True)
    tl.store(values, (x * inverse[:, None]).to(tl.float16), inside)
    tl.store(scales, (exponent << 23).to(tl.float32, bitcast=True), live)


@triton.jit(do_not_specialize=["rows"])
def prepare_kernel(
    X: Pointer, plane_stride: Value, stride: Value, NORM: Pointer, SETTLED: Pointer, OUT: Pointer,
    SCALES: Pointer, rows: Value, width: Value, span: Value, epsilon: Value,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, within = tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64), tl.arange(0, COLUMNS)[None, :]
    column = tl.program_id(1) * span + within
    inside, place = (row < rows)[:, None] & (within < span) & (column < width), row[:, None] * width + column
    x = summed(X + row[:, None] * stride + column, inside, plane_stride, PLANES)
    if SETTLED is not None:
        tl.store(SETTLED + place, x, inside)
    if NORM is not None:
        x = normed(x, NORM, column, width, epsilon)
    _store_operand(x, OUT + place, SCALES + row * tl.num_programs(1) + tl.program_id(1), inside, row < rows)


def _empty_operand(gpu: Gpu, rows: int, width: int, span: int) -> tuple[Tensor, Tensor]:
    return gpu.empty(rows, width, dtype=torch.float16), gpu.empty(rows, pieces(width, span))


def prepare(x: Rows, norm: DeviceNorm | None, span: int = 0) -> Operand:
    """With a norm, a row is one span, and `x` is settled on the way, since it may be a residual."""
    gpu, rows, width = x.gpu, len(x), x.width
    if norm is None and x.planes.dtype == torch.float16:
        return Operand(x.planes[0], None)
    if norm and x.normed and x.normed[0] is norm.source:
        return x.normed[1]
    span = width if norm or not span else min(span, width)
    settled = gpu.empty(rows, width) if norm and len(x.planes) > 1 else None
    (values, scales), tile = _empty_operand(gpu, rows, width, span), whole_rows(gpu, span)
    gpu.launch(
        prepare_kernel, (pieces(rows, tile["ROWS"]), scales.shape[1]),
        *x.source, norm and norm.weight, settled, values, scales, rows, width, span,
        norm.epsilon if norm else 0.0, len(x.planes), **tile,
    )  # fmt: skip
    if settled is not None:
        x.planes = settled[None]
    if norm:
        x.normed = norm.source, Operand(values, scales)
    return Operand(values, scales)


@triton.jit
def activated(gate: Value, up: Value, ACTIVATION: tl.constexpr) -> Value:
    logit = gate
    if ACTIVATION == "gelu":
        logit = gate * (1.59576912 + 0.0713548163 * gate * gate)  # (1 + tanh(z)) / 2 is sigmoid(2z)
    elif ACTIVATION == "clamped":
        gate = tl.minimum(gate, 7.0, tl.PropagateNan.ALL)
        logit, up = 1.702 * gate, 1 + tl.clamp(up, -7.0, 7.0, tl.PropagateNan.ALL)
    return gate * sigmoid(logit) * up


@triton.jit(do_not_specialize=["rows"])
def gating_kernel(
    X: Pointer, plane_stride: Value, stride: Value, OUT: Pointer, SCALES: Pointer,
    rows: Value, width: Value, span: Value, ACTIVATION: tl.constexpr, WEIGHED: tl.constexpr,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, within = tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64), tl.arange(0, COLUMNS)[None, :]
    column, source = tl.program_id(1) * span + within, X + row[:, None] * stride
    inside = (row < rows)[:, None] & (within < span) & (column < width)
    gate = summed(source + column, inside, plane_stride, PLANES)
    x = activated(gate, summed(source + width + column, inside, plane_stride, PLANES), ACTIVATION)
    if WEIGHED:
        x *= sigmoid(summed(source + 2 * width, (row < rows)[:, None], plane_stride, PLANES))
    scales = SCALES + row * tl.num_programs(1) + tl.program_id(1)
    _store_operand(x, OUT + row[:, None] * width + column, scales, inside, row < rows)


def gated(x: Rows, span: int, activation: Activation) -> Operand:
    """`activation(first half) * second half`. An odd last column is the logit of a weight for the row."""
    gpu, rows, width = x.gpu, len(x), x.width // 2
    span = min(span, width)
    (values, scales), tile = _empty_operand(gpu, rows, width, span), whole_rows(gpu, span)
    gpu.launch(
        gating_kernel, (pieces(rows, tile["ROWS"]), scales.shape[1]),
        *x.source, values, scales, rows, width, span,
        activation, x.width % 2, len(x.planes), **tile,
    )  # fmt: skip
    return Operand(values, scales)


@triton.jit(do_not_specialize=["rows"])
def normalise_kernel(
    X: Pointer, plane_stride: Value, stride: Value, NORM: Pointer, RESIDUAL: Pointer, OUT: Pointer,
    rows: Value, width: Value, epsilon: Value,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column = (
        (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None],
        tl.arange(0, COLUMNS)[None, :],
    )
    inside = (row < rows) & (column < width)
    out = normed(
        summed(X + row * stride + column, inside, plane_stride, PLANES), NORM, column, width, epsilon
    )
    if RESIDUAL is not None:
        out += tl.load(RESIDUAL + row * width + column, inside, 0)
    tl.store(OUT + row * width + column, out, inside)


class Normalisation:
    def __init__(self, gpu: Gpu, norm: Norm) -> None:
        self._gpu, self._weight, self._epsilon = gpu, gpu.send(norm.weight), norm.epsilon

    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows:
        gpu, added = self._gpu, None if residual is None else residual.settled()
        out, tile = gpu.empty(len(x), x.width), whole_rows(gpu, x.width)
        gpu.launch(
            normalise_kernel, (pieces(len(x), tile["ROWS"]),),
            *x.source, self._weight, added, out, len(x), x.width, self._epsilon, len(x.planes), **tile,
        )  # fmt: skip
        return Rows(gpu, out)


@triton.jit(do_not_specialize=["rows"])
def take_kernel(
    X: Pointer, plane_stride: Value, stride: Value, INDICES: Pointer, OUT: Pointer, rows: Value, width: Value,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    source, inside = row, (row < rows) & (column < width)
    if INDICES is not None:
        source = tl.load(INDICES + row, row < rows, 0)
    tl.store(
        OUT + row * width + column, summed(X + source * stride + column, inside, plane_stride, PLANES), inside
    )


def take_rows(x: Rows, indices: Tensor | None) -> Tensor:
    """Some rows, or with no `indices` all of them, in float32."""
    gpu, rows, tile = x.gpu, len(x if indices is None else indices), tile_of(x.gpu, x.width)
    out = gpu.empty(rows, x.width)
    gpu.launch(
        take_kernel, (pieces(rows, tile[0]), pieces(x.width, tile[1])),
        *x.source, indices, out, rows, x.width, len(x.planes), *tile,
    )  # fmt: skip
    return out
