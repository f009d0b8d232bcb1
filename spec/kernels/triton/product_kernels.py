"""Products with weights that are unpacked in registers, on their way into the tensor cores.

A launch multiplies one operand by several matrices, its `parts`. A part is its weights, its number of
outputs and the bytes of a panel, and in a stack, the bytes from one matrix to the next.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from spec.kernels.gpu_formats import Format
from spec.kernels.triton.device import Pointer, Value
from spec.kernels.triton.rowwise import as_half
from spec.kernels.triton.unpacking import load_step, quad_codes, slice_weights
from spec.kernels.triton.weights import load_floats


class Tile(NamedTuple):
    formats: tuple[Format, ...]  # each that occurs, once
    kinds: tuple[int, ...]  # which of them each part has
    outputs: int
    rows: int
    slices: int  # of a step, which is 16 unless the matrices are narrower
    ragged: bool  # the last step is not whole
    float_inputs: int  # at a time, of weights that are not quantized
    ptx: bool


@triton.jit
def _inputs(x: Pointer, column: Value, end: Value, T: tl.constexpr) -> Value:
    """[inputs, rows]"""
    pointers = x[None, :] + column[:, None]
    return tl.load(pointers, (column < end)[:, None], 0) if T.ragged else tl.load(pointers)


@triton.jit
def _sums(panels: Pointer, x: Pointer, first: Value, end: Value, F: tl.constexpr, T: tl.constexpr) -> Value:
    """[outputs, rows], over the inputs from `first` to `end`."""
    sums, lane = tl.full((T.outputs, T.rows), 0, tl.float32), tl.arange(0, T.outputs) % 32
    if F.low_bits == 0:
        for start in range(first, end, T.float_inputs):
            column = start + tl.arange(0, T.float_inputs)
            weights = load_floats(panels, lane, column, column < end, F).to(tl.float16)
            sums = tl.dot(weights, tl.load(x[None, :] + column[:, None], (column < end)[:, None], 0), sums)
    else:
        within = tl.arange(0, 16)
        words = panels.to(tl.pointer_type(tl.uint16))[:, None] + (lane[:, None] * 16 + within[None, :])
        headers = panels.to(tl.pointer_type(tl.uint32)) + lane
        for step in range(first // 256, (end + 255) // 256):
            halves = step * F.step_halves
            low, high, header = load_step(words + halves, headers + halves // 2, F, T.slices)
            for quad in tl.static_range((T.slices + 3) // 4):
                codes = quad_codes(low, high, quad, F, T.ptx)
                for part in tl.static_range(min(4, T.slices - 4 * quad)):
                    weights = slice_weights(codes[part], header, 4 * quad + part, F, tl.float16)
                    inputs = _inputs(x, step * 256 + (quad * 64 + part * 16) + within, end, T)
                    sums = tl.dot(weights, inputs, sums)
    return sums


@triton.jit
def _locate(parts: Value, block: Value, matrix: Value, T: tl.constexpr) -> Value:
    """A block's panels and their format, its outputs among all the parts', and which of those exist."""
    start, outputs, panel_bytes = parts[0][0] + matrix * parts[0][3], parts[0][1], parts[0][2]
    kind, before = T.kinds[0], 0
    for index in tl.static_range(1, len(parts)):
        blocks = (outputs + T.outputs - 1) // T.outputs
        if block >= blocks:
            block, before, kind = block - blocks, before + outputs, T.kinds[index]
            start, outputs, panel_bytes = (
                parts[index][0] + matrix * parts[index][3],
                parts[index][1],
                parts[index][2],
            )
    output = block * T.outputs + tl.arange(0, T.outputs)
    panel = tl.minimum(output // 32, (outputs - 1) // 32).to(tl.int64)
    return start + panel * panel_bytes, kind, before + output, output < outputs


@triton.jit
def _sums_of_kind(
    panels: Pointer, kind: Value, x: Pointer, first: Value, end: Value, T: tl.constexpr
) -> Value:
    if len(T.formats) == 1:
        sums = _sums(panels, x, first, end, T.formats[0], T)
    else:
        sums = tl.full((T.outputs, T.rows), 0, tl.float32)
        for index in tl.static_range(len(T.formats)):
            if kind == index:
                sums = _sums(panels, x, first, end, T.formats[index], T)
    return sums


@triton.jit(do_not_specialize=["rows", "scales_each"])
def product_kernel(
    parts: Value, X: Pointer, SCALES: Pointer, BIAS: Pointer, RESIDUAL: Pointer, OUT: Pointer,
    rows: Value, columns: Value, width: Value, span: Value, scales_each: Value,
    T: tl.constexpr, TOGETHER: tl.constexpr,
) -> None:  # fmt: skip
    """Each span of inputs gives a plane of OUT. TOGETHER, one program adds them up, as their reader would."""
    panels, kind, output, exists = _locate(parts, tl.program_id(1), tl.full((), 0, tl.int64), T)
    # Offsets are from the tile's first row, and none is kept across the loop, which needs the registers.
    first, plane, row = tl.program_id(0).to(tl.int64) * T.rows, tl.program_id(2), tl.arange(0, T.rows)
    left = rows - tl.program_id(0) * T.rows
    live, row, total = row < left, tl.minimum(row, left - 1), tl.full((T.outputs, T.rows), 0, tl.float32)
    if plane == 0:
        if RESIDUAL is not None:
            places = row[None, :] * width + output[:, None]
            total = tl.load(RESIDUAL + first * width + places, exists[:, None], 0)
        if BIAS is not None:
            total += tl.load(BIAS + output, exists, 0)[:, None]
    for split in range(plane, tl.cdiv(columns, span) if TOGETHER else plane + 1):
        end = tl.minimum((split + 1) * span, columns)
        sums = _sums_of_kind(panels, kind, X + first * columns + row * columns, split * span, end, T)
        if SCALES is not None:
            sums *= tl.load(SCALES + (first * scales_each + split % scales_each) + row * scales_each)[None, :]
        total += sums
    out = OUT + (plane.to(tl.int64) * rows + first) * width
    tl.store(
        out + (tl.arange(0, T.rows)[None, :] * width + output[:, None]),
        total,
        exists[:, None] & live[None, :],
    )


@triton.jit(do_not_specialize=["rows"])
def head_kernel(
    parts: Value, X: Pointer, SCALES: Pointer, OUT: Pointer, rows: Value, columns: Value, heads: Value,
    T: tl.constexpr, PASSED: tl.constexpr,
) -> None:  # fmt: skip
    """Each head of a row has a matrix of its own, and its last PASSED values follow as they are."""
    head = tl.program_id(2).to(tl.int64)
    panels, kind, output, exists = _locate(parts, tl.program_id(1), head, T)
    row = tl.program_id(0) * T.rows + tl.arange(0, T.rows)
    live, own = (row < rows)[None, :], tl.minimum(row, rows - 1) * heads + head
    x, out = X + own * (columns + PASSED), (OUT + own * (parts[0][1] + PASSED))[None, :]
    scale = 1.0 if SCALES is None else tl.load(SCALES + own)[None, :]
    sums = _sums_of_kind(panels, kind, x, 0, columns, T)
    tl.store(out + output[:, None], as_half(sums * scale), exists[:, None] & live)
    if tl.program_id(1) == 0:
        for first in tl.static_range(0, PASSED, 16):
            column = first + tl.arange(0, 16)[:, None]
            values = tl.load(x[None, :] + columns + column, column < PASSED).to(tl.float32)
            tl.store(out + parts[0][1] + column, as_half(values * scale), (column < PASSED) & live)


@triton.jit(do_not_specialize=["rows"])
def expert_kernel(
    parts: Value, X: Pointer, SCALES: Pointer, BIASES: Pointer, WEIGHTS: Pointer, RESIDUAL: Pointer,
    OUT: Pointer, CHOSEN: Pointer, COUNTS: Pointer, MEMBERS: Pointer, rows: Value, columns: Value,
    width: Value, T: tl.constexpr, USED: tl.constexpr, PICKS: tl.constexpr,
) -> None:  # fmt: skip
    """One expert, for the rows that chose it. OUT is [a row's choices, rows, width].

    With WEIGHTS, X is laid out like OUT. With lists of MEMBERS, the grid's last axis is the expert.
    Without, it is a choice, and the first choice of each expert does the work of them all.
    """
    slot = tl.program_id(0) * T.rows + tl.arange(0, T.rows)
    if MEMBERS is None:
        expert, pick = tl.load(CHOSEN + tl.program_id(2)), tl.arange(0, PICKS)[None, :]
        choices = slot[:, None] * USED + pick
        same = tl.load(CHOSEN + choices, (slot < rows)[:, None] & (pick < USED), -1) == expert
        choice = tl.min(tl.where(same, choices, rows * USED), 1)
        live, leads = choice < rows * USED, tl.min(choice, 0) == tl.program_id(2)
    else:
        expert = tl.program_id(2)
        count = tl.load(COUNTS + expert)
        live, leads = slot < count, tl.program_id(0) * T.rows < count
        choice = tl.load(MEMBERS + expert * rows + slot, live, 0)
    choice = tl.where(live, choice, 0).to(tl.int64)
    if leads:
        row = choice // USED
        place = choice % USED * rows + row
        source = row if WEIGHTS is None else place
        panels, kind, output, exists = _locate(parts, tl.program_id(1), expert.to(tl.int64), T)
        sums = _sums_of_kind(panels, kind, X + source * columns, 0, columns, T)
        sums *= tl.load(SCALES + source)[None, :]
        inside = exists[:, None] & live[None, :]
        if BIASES is not None:
            sums += tl.load(BIASES + expert * width + output, exists, 0)[:, None]
        if WEIGHTS is not None:
            sums *= tl.load(WEIGHTS + choice)[None, :]
        if RESIDUAL is not None:
            first = inside & (place < rows)[None, :]
            sums += tl.load(RESIDUAL + row[None, :] * width + output[:, None], first, 0)
        tl.store(OUT + place[None, :] * width + output[:, None], sums, inside)
