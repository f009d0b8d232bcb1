"""Matrices on a GPU, or lent to it by the host."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.gpu_formats import PANEL, STEP, TILE_BYTES, format_of, layout_of, panel_bytes
from spec.kernels.native import native
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces
from spec.kernels.triton.entries import entry_table
from spec.kernels.triton.pinning import Pin, pin
from spec.kernels.triton.repacking import repack_kernel
from spec.kernels.triton.unpacking import as_float, load_step, quad_codes, slice_weights

_SLACK = 8 * TILE_BYTES  # kernels read a whole step where the last panel has only part of one


class Stack:
    """Matrices of one type and shape, whose panels follow each other."""

    def __init__(self, gpu: Gpu, type_name: str, count: int, rows: int, columns: int) -> None:
        self.gpu, self.type, self.count, self.rows, self.columns = gpu, type_name, count, rows, columns
        self.format, self._layout = format_of(type_name), layout_of(type_name)
        self.panel_bytes = panel_bytes(self.format, columns)
        self.matrix_bytes = pieces(rows, PANEL) * self.panel_bytes
        self.host_bytes = native.packed_bytes(type_name, rows, columns)  # of a matrix in the CPU's layout
        self._table = gpu.send(entry_table(type_name)) if self._layout.run else None
        self.data: Tensor | None = None  # None if they stay on the host, in `lent`
        self.lent: Sequence[native.Matrix] = ()
        self._pins: dict[native.Matrix, Pin] = {}

    def room(self, count: int) -> Tensor:
        return self.gpu.empty(count * self.matrix_bytes + _SLACK, dtype=torch.uint8)

    def repack(self, panels: Tensor, into: Tensor) -> Tensor:
        """`panels` are whole ones in the CPU's layout."""
        if not self.format.low_bits:
            into[: panels.numel()] = panels.view(-1)
            return into
        outputs = panels.numel() * pieces(self.rows, PANEL) // self.host_bytes * PANEL
        # Entries take more registers for each weight.
        tile = self.gpu.tiles.repacked // (4 if self._layout.run else 1)
        self.gpu.launch(
            repack_kernel, (pieces(outputs, tile), pieces(self.columns, STEP)),
            panels, self._table, into, outputs, self.columns, self.panel_bytes,
            self._layout, self.format, tile,
        )  # fmt: skip
        return into

    def upload(self, matrices: Sequence[native.Matrix | None], into: Tensor | None = None) -> Tensor:
        """Start to copy matrices as they are. Each None leaves a gap."""
        copies = self.gpu.empty(len(matrices), self.host_bytes, dtype=torch.uint8) if into is None else into
        for copy, matrix in zip(copies, matrices, strict=True):
            if matrix is not None:
                self._copy(matrix, copy)
        return copies

    def _copy(self, matrix: native.Matrix, into: Tensor) -> None:
        if (panels := matrix.panels()) is None:  # it is still in its file's layout
            self.gpu.fill(into, matrix.read_panels)
            return
        if self.gpu.real and matrix not in self._pins and (region := matrix.region()) is not None:
            with self.gpu.current():
                self._pins[matrix] = pin(region)
        self.gpu.copy(into, torch.from_numpy(panels))

    def repacked(self, copies: Tensor) -> Tensor:
        return self.repack(copies, self.room(len(copies))) if self.format.low_bits else copies.view(-1)


class Matrix(NamedTuple):
    stack: Stack
    place: int = 0

    @property
    def data(self) -> Tensor:
        stack = self.stack
        if stack.data is None:
            return stack.repacked(stack.upload([stack.lent[self.place]]))
        return stack.data[self.place * stack.matrix_bytes :].to(stack.gpu.where)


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

    def within(self, data: Tensor) -> tuple[Tensor, int]:
        """Where its first matrix is in the stack's `data`, and the bytes from each to the next."""
        return data[self.first * self.stack.matrix_bytes :], self.step * self.stack.matrix_bytes


@triton.jit
def load_floats(panels: Pointer, lane: Value, column: Value, inside: Value, F: tl.constexpr) -> Value:
    """Weights that are not quantized, [outputs, inputs]."""
    places = column[None, :] * 32 + lane[:, None]
    if F.float_bits == 32:
        values = tl.load(panels.to(tl.pointer_type(tl.float32))[:, None] + places, inside[None, :], 0)
    else:
        values = as_float(
            tl.load(panels.to(tl.pointer_type(tl.uint16))[:, None] + places, inside[None, :], 0), F
        )
    return values


@triton.jit(do_not_specialize=["count"])
def embed_kernel(
    W: Pointer, INDICES: Pointer, OUT: Pointer, count: Value, columns: Value, panel_bytes: Value,
    F: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row, step = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    index = tl.load(INDICES + row, row < count, 0)
    panels, lane, live = W + index // 32 * panel_bytes, index % 32, (row < count)[:, None]
    out = OUT + row[:, None].to(tl.int64) * columns
    if F.low_bits == 0:
        column = step * 256 + tl.arange(0, 256)
        values = load_floats(panels, lane, column, column < columns, F)
        tl.store(out + column[None, :], values.to(tl.float32), live & (column < columns)[None, :])
    else:
        panels += step * F.step_halves * 2
        within = tl.arange(0, 16)[None, :]
        words = panels.to(tl.pointer_type(tl.uint16))[:, None] + lane[:, None] * 16 + within
        low, high, header = load_step(words, panels.to(tl.pointer_type(tl.uint32)) + lane, F, 16)
        for quad in tl.static_range(4):
            codes = quad_codes(low, high, quad, F, False)
            for part in tl.static_range(4):
                column = step * 256 + quad * 64 + part * 16 + within
                values = slice_weights(codes[part], header, 4 * quad + part, F, tl.float32)
                tl.store(out + column, values, live & (column < columns))


def embed(matrix: Matrix, indices: Tensor) -> Tensor:
    stack, count = matrix.stack, len(indices)
    gpu = stack.gpu
    out, rows = gpu.empty(count, stack.columns), min(gpu.tiles.values // STEP, 64)
    gpu.launch(
        embed_kernel, (pieces(count, rows), pieces(stack.columns, STEP)),
        matrix.data, indices, out, count, stack.columns, stack.panel_bytes, stack.format, rows,
    )  # fmt: skip
    return out
