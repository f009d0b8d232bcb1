"""Projections and MLPs.

The inputs are cut into spans at places that depend on the matrices alone. For a few rows, each span has
programs of its own, and for many, one program adds them up in the same order.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spec.kernels.gpu_formats import PANEL, SLICE, STEP
from spec.kernels.operations import MlpSpec, Norm
from spec.kernels.stored import Floats
from spec.kernels.triton.device import Gpu, pieces, power_of_two
from spec.kernels.triton.product_kernels import Tile, head_kernel, product_kernel
from spec.kernels.triton.rowwise import DeviceNorm, Normalisation, Operand, Rows, gated, prepare
from spec.kernels.triton.weights import Family, Matrix, Stack

FEW_ROWS = 64
_LEAST_ROWS = 16  # that tensor cores take
_WANTED_PROGRAMS = 384  # a few for each multiprocessor, to hide memory's latency
_MOST_SPANS, _WIDEST_SPAN = 8, 8192
_SHARED_BYTES = 96 << 10  # every supported chip gives a program this much
_TALL_TILE_BYTES = 220 << 10


def row_tile(stacks: Sequence[Stack], rows: int) -> int:
    """A chip with the shared memory for taller tiles also has tensor cores that would outrun unpacking."""
    quantized = all(stack.format.low_bits for stack in stacks)  # floats would need too many registers
    tall = quantized and stacks[0].gpu.shared_bytes >= _TALL_TILE_BYTES
    return min(power_of_two(rows, _LEAST_ROWS), FEW_ROWS * (1 + tall))


def tiling(stacks: Sequence[Stack], rows: int) -> tuple[int, dict[str, Any]]:
    """How many blocks of outputs these parts have, and a launch's constants."""
    gpu, columns = stacks[0].gpu, stacks[0].columns
    formats = tuple(dict.fromkeys(stack.format for stack in stacks))
    outputs = min(power_of_two(max(stack.rows for stack in stacks), 128), gpu.tiles.outputs)
    slices = pieces(min(columns, STEP), SLICE)
    tile = Tile(
        formats, tuple(formats.index(stack.format) for stack in stacks), outputs, rows, slices,
        columns % (slices * SLICE) > 0, gpu.tiles.inputs, gpu.uses_ptx,
    )  # fmt: skip
    weights = max(
        2 * form.step_halves * outputs // PANEL or 4 * tile.float_inputs * outputs for form in formats
    )
    # Loads run ahead of the arithmetic by as many steps as there is room for.
    stages = min(max(1 + _SHARED_BYTES // (weights + 2 * STEP * rows), 2), 3)
    # Left to itself, ptxas spills registers to fit one more program on a multiprocessor.
    constants = {"T": tile, "num_stages": stages, "num_warps": 8 if rows >= FEW_ROWS else 4, "maxnreg": 255}
    return sum(pieces(stack.rows, outputs) for stack in stacks), constants


def part_of(stack: Stack, data: Tensor, stride: int = 0) -> tuple[Tensor, int, int, int]:
    return data, stack.rows, stack.panel_bytes, stride


class Product:
    """An operand times some matrices, side by side."""

    def __init__(self, parts: Sequence[Matrix], bias: Floats | None = None) -> None:
        self._parts, self._stacks = parts, [part.stack for part in parts]
        self._gpu, self._columns = self._stacks[0].gpu, self._stacks[0].columns
        self._bias = None if bias is None else self._gpu.send(bias)
        self.width = sum(stack.rows for stack in self._stacks)
        spans = min(pieces(_WANTED_PROGRAMS, tiling(self._stacks, _LEAST_ROWS)[0]), _MOST_SPANS)
        self.span = min(pieces(pieces(self._columns, spans), STEP) * STEP, _WIDEST_SPAN)

    def planes(self, rows: int) -> int:
        return pieces(self._columns, self.span) if rows <= FEW_ROWS else 1

    def __call__(self, x: Operand, residual: Rows | None = None, out: Tensor | None = None) -> Rows:
        gpu, rows = self._gpu, len(x.values)
        out = gpu.empty(self.planes(rows), rows, self.width) if out is None else out
        if rows:
            blocks, constants = tiling(self._stacks, tile := row_tile(self._stacks, rows))
            gpu.launch(
                product_kernel, (pieces(rows, tile), blocks, len(out)),
                tuple(part_of(part.stack, part.data) for part in self._parts), *x, self._bias,
                None if residual is None else residual.settled(), out,
                rows, self._columns, self.width, self.span, 1 if x.scales is None else x.scales.shape[1],
                TOGETHER=rows > FEW_ROWS, **constants,
            )  # fmt: skip
        return Rows(gpu, out)


class Projection:
    def __init__(self, gpu: Gpu, parts: Sequence[Matrix], norm: Norm | None, bias: Floats | None) -> None:
        self._product, self._norm = Product(parts, bias), DeviceNorm.of(gpu, norm)

    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows:
        return self._product(prepare(x, self._norm, self._product.span), residual)


class GatedMlp:
    def __init__(self, gpu: Gpu, spec: MlpSpec, gate: Matrix, up: Matrix, down: Matrix) -> None:
        self._inward, self._down, self._activation = Product([gate, up]), Product([down]), spec.activation
        self._norm, self._no_residual = DeviceNorm.of(gpu, spec.norm), spec.no_residual
        self._output_norm = spec.output_norm and Normalisation(gpu, spec.output_norm)

    def __call__(self, x: Rows) -> Rows:
        operand, added = prepare(x, self._norm, self._inward.span), None if self._no_residual else x
        inner = gated(self._inward(operand), self._down.span, self._activation)
        return self._output_norm(self._down(inner), added) if self._output_norm else self._down(inner, added)


class HeadProjection:
    """Its outputs are float16, which is what attention and the next product would round them to."""

    def __init__(self, gpu: Gpu, heads: Sequence[Matrix], passed: int) -> None:
        self._gpu, self._heads, self._family, self._passed = gpu, len(heads), Family.of(heads), passed

    def __call__(self, x: Rows) -> Rows:
        gpu, stack, rows, heads = self._gpu, self._family.stack, len(x), self._heads
        operand = prepare(x, None, stack.columns + self._passed)
        data = stack.repacked(stack.upload(stack.lent)) if stack.data is None else stack.data
        out = gpu.empty(rows, heads * (stack.rows + self._passed), dtype=torch.float16)
        blocks, constants = tiling([stack], tile := row_tile([stack], rows))
        gpu.launch(
            head_kernel, (pieces(rows, tile), blocks, heads), (part_of(stack, *self._family.within(data)),),
            *operand, out, rows, stack.columns, heads, PASSED=self._passed, **constants,
        )  # fmt: skip
        return Rows(gpu, out)
