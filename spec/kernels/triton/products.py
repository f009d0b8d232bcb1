"""Products with quantized weights, which are unpacked on their way into the tensor cores.

The inputs are cut into splits at places that depend on the matrix alone. For a few rows, each split has
programs of its own, and for many, one program adds them up in the same order.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import MlpSpec, Norm
from spec.kernels.stored import Floats
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.rowwise import DeviceNorm, Normalisation, Operand, copy_rows, finish, prepare
from spec.kernels.triton.weights import Matrix, Stack, dequantize

FEW_ROWS = 64
_LEAST_ROWS = 16  # that tensor cores take
_WANTED_PROGRAMS = 1024  # several for each multiprocessor, to hide memory's latency
_LEAST_SPLIT, _MOST_SPLITS = 256, 16


@triton.jit(do_not_specialize=["rows", "capacity"])
def product_kernel(
    W: Pointer, CODEBOOK: Pointer, X: Pointer, SUMS: Pointer,
    ACTIVE: Pointer, PLACES: Pointer, COUNTS: Pointer, MEMBERS: Pointer,
    rows: Value, capacity: Value, outputs: Value, columns: Value, stride: Value, span: Value, spans: Value,
    sharing: Value, matrix_bytes: Value,
    L: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """The grid's last axis is the split, or with ACTIVE, the matrix of a stack."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    split, count = tl.program_id(2), rows
    if ACTIVE is not None:
        group = tl.load(ACTIVE + split)
        count = tl.load(COUNTS + group, group >= 0, 0)
        W += tl.load(PLACES + split).to(tl.int64) * matrix_bytes
        split = split * 0
    if tl.program_id(0) * ROWS < count:
        live = row < count
        if ACTIVE is not None:
            row = tl.load(MEMBERS + group * capacity + row, live, 0)
        output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
        panel, inputs = (
            tl.minimum(output // 32, (outputs - 1) // 32),
            X + (row // sharing).to(tl.int64) * columns,
        )
        total = tl.full((OUTPUTS, ROWS), 0, tl.float32)
        for index in range(spans):
            start = (split + index) * span
            sums = tl.full((OUTPUTS, ROWS), 0, tl.float32)
            for first in range(start, tl.minimum(start + span, columns), INPUTS):
                weights = dequantize(W, CODEBOOK, panel, output % 32, first, columns, L, OUTPUTS, INPUTS)
                column = (first + tl.arange(0, INPUTS))[:, None]
                x = tl.load(inputs[None, :] + column, live[None, :] & (column < columns), 0)
                sums = tl.dot(weights.to(tl.float16), x, sums)
            total += sums
        places = (split * rows + row).to(tl.int64)[None, :] * stride + output[:, None]
        tl.store(SUMS + places, total, live[None, :] & (output < outputs)[:, None])


def _row_tile(rows: int) -> int:
    return min(power_of_two(rows, _LEAST_ROWS), FEW_ROWS)


def _constants(stack: Stack, tile: int) -> dict[str, object]:
    tiles = stack.gpu.tiles
    outputs, inputs = (power_of_two(each, 64) for each in (stack.rows, stack.columns))
    sizes = {"OUTPUTS": min(outputs, tiles.outputs), "ROWS": tile, "INPUTS": min(inputs, tiles.inputs)}
    # Left to itself, ptxas spills the largest tile's registers to fit one more program on a multiprocessor.
    return {"L": stack.layout, **sizes, "maxnreg": 255 if tile == FEW_ROWS else None}


def multiply(parts: Sequence[Matrix], x: Operand) -> Tensor:
    """Sums, [splits, rows, the parts' outputs side by side], for `finish`."""
    gpu, (rows, columns) = parts[0].stack.gpu, x.values.shape
    tiles, width, first = gpu.tiles, sum(part.stack.rows for part in parts), 0
    wanted = min(pieces(_WANTED_PROGRAMS, pieces(parts[0].stack.rows, tiles.outputs)), _MOST_SPLITS)
    span = pieces(pieces(columns, wanted), _LEAST_SPLIT) * _LEAST_SPLIT
    splits, spans = (pieces(columns, span), 1) if rows <= FEW_ROWS else (1, pieces(columns, span))
    sums = gpu.empty(splits, rows, width)
    for part in parts if rows else ():
        stack, tile = part.stack, _row_tile(rows)
        gpu.launch(
            product_kernel, (pieces(rows, tile), pieces(stack.rows, tiles.outputs), splits),
            part.data, stack.codebook, x.values, sums[:, :, first:], None, None, None, None,
            rows, 0, stack.rows, columns, width, span, spans, 1, 0,
            **_constants(stack, tile),
        )  # fmt: skip
        first += stack.rows
    return sums


class Groups(NamedTuple):
    """Which rows of a result each matrix of a stack makes."""

    active: Tensor  # the matrices that make any, and then -1s
    counts: Tensor  # by matrix
    members: Tensor  # [matrices, the most rows of one]
    rows: int
    listed: Sequence[int] | None = None  # `active`, if the host has fetched it


class Family(NamedTuple):
    """Matrices that lie evenly spaced in one stack."""

    stack: Stack
    first: int
    step: int

    @classmethod
    def of(cls, matrices: Sequence[Matrix]) -> "Family":
        (stack, first), step = matrices[0], matrices[:2][-1].place - matrices[0].place
        if list(matrices) != [Matrix(stack, first + step * index) for index in range(len(matrices))]:
            raise ValueError("the matrices are not evenly spaced in one stack")
        return cls(stack, first, step)


def multiply_grouped(parts: Sequence[Family], x: Operand, groups: Groups, expected_rows: int) -> Tensor:
    """Sums, [1, groups.rows, outputs]. Several rows in turn may share each row of `x`.

    Of a stack that is only lent, the matrices in `groups.listed` are copied over.
    """
    gpu, columns, capacity = parts[0].stack.gpu, x.values.shape[1], groups.members.shape[1]
    tiles, width, first = gpu.tiles, sum(part.stack.rows for part in parts), 0
    sums, tile = gpu.empty(1, groups.rows, width), _row_tile(expected_rows)
    for stack, start, step in parts:
        if stack.data is not None:
            data, places, stride = stack.data[start:], groups.active, step * stack.matrix_bytes
        else:
            listed = range(len(groups.active)) if groups.listed is None else groups.listed
            data, stride = (
                stack.upload([stack.lent[start + step * each] for each in listed]),
                stack.matrix_bytes,
            )
            places = gpu.send(np.arange(len(groups.active), dtype=np.int32))
        gpu.launch(
            product_kernel, (pieces(capacity, tile), pieces(stack.rows, tiles.outputs), len(groups.active)),
            data, stack.codebook, x.values, sums[:, :, first:], groups.active, places, groups.counts,
            groups.members, groups.rows, capacity, stack.rows, columns, width, columns, 1,
            groups.rows // len(x.values), stride,
            **_constants(stack, tile),
        )  # fmt: skip
        first += stack.rows
        del data  # so that the next part's copy can take its room
    return sums


class Projection:
    def __init__(self, gpu: Gpu, parts: Sequence[Matrix], norm: Norm | None, bias: Floats | None) -> None:
        self._gpu, self._parts, self._norm = gpu, parts, DeviceNorm.of(gpu, norm)
        self._bias = None if bias is None else gpu.send(bias)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        operand = prepare(self._gpu, x, self._norm)
        sums = multiply(self._parts, operand)
        return finish(self._gpu, sums, operand.scales, bias=self._bias, residual=residual)


def add_mlp(
    gpu: Gpu,
    matrices: Sequence[Matrix],
    x: Operand,
    residual: Tensor | None,
    gate: Tensor | None = None,
    activation: str = "silu",
) -> Tensor:
    """`matrices` are the gate, up and down."""
    inner = prepare(gpu, finish(gpu, multiply(matrices[:2], x), x.scales, activation=activation))
    return finish(gpu, multiply(matrices[2:], inner), inner.scales, gate=gate, residual=residual)


class GatedMlp:
    def __init__(self, gpu: Gpu, spec: MlpSpec, matrices: Sequence[Matrix]) -> None:
        self._gpu, self._matrices, self._activation = gpu, matrices, spec.activation
        self._norm = DeviceNorm.of(gpu, spec.norm)
        self._output_norm = spec.output_norm and Normalisation(gpu, spec.output_norm)

    def __call__(self, x: Tensor) -> Tensor:
        operand, residual = prepare(self._gpu, x, self._norm), None if self._output_norm else x
        out = add_mlp(self._gpu, self._matrices, operand, residual, activation=self._activation)
        return self._output_norm(out, x) if self._output_norm else out


@functools.cache  # never dropped, since a graph may have recorded their addresses
def _by_head(gpu: Gpu, heads: int, rows: int) -> Groups:
    members = np.arange(rows * heads, dtype=np.int32).reshape(rows, heads).T
    counts = np.full(heads, rows, np.int32)
    return Groups(
        gpu.send(np.arange(heads, dtype=np.int32)), gpu.send(counts), gpu.send(members), rows * heads
    )


class HeadProjection:
    def __init__(self, gpu: Gpu, heads: Sequence[Matrix], passed: int) -> None:
        self._gpu, self._heads, self._family, self._passed = gpu, len(heads), Family.of(heads), passed

    def __call__(self, x: Tensor) -> Tensor:
        gpu, stack, rows = self._gpu, self._family.stack, len(x)
        by_head, out = (
            x.view(rows * self._heads, -1),
            gpu.empty(rows * self._heads, stack.rows + self._passed),
        )
        operand = prepare(gpu, by_head[:, : stack.columns])
        groups = (_by_head if rows <= FEW_ROWS else _by_head.__wrapped__)(gpu, self._heads, rows)
        sums = multiply_grouped([self._family], operand, groups, rows)
        finish(gpu, sums, operand.scales, out=out[:, : stack.rows])
        if self._passed:
            copy_rows(gpu, by_head[:, stack.columns :], None, out[:, stack.rows :])
        return out.view(rows, -1)
