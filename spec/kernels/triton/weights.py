"""Quantized weights on a GPU. They keep the CPU's layouts, which kernels/tile_format.h describes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.native import native
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces


class Layout(NamedTuple):
    bits: int
    low_bits: int
    zero: int
    affine: int
    nested: int
    table: int
    shift: int
    groups: int
    float_bits: int  # of a scale, or of a weight that is not quantized
    bfloat: int
    scale_bytes: int
    head_bytes: int
    factor_bytes: int
    block_bytes: int
    tile_inputs: int
    tile_bytes: int


@functools.cache
def layout_of(type_name: str) -> Layout:
    return Layout(**{name: int(value) for name, value in native.tile_layout(type_name).items()})


@functools.lru_cache(256)
def _codebook(gpu: Gpu, type_name: str) -> Tensor:
    return gpu.send(np.array(native.codebook(type_name), np.float32) - layout_of(type_name).zero)


class Stack:
    """Matrices of one type and shape, whose panels follow each other."""

    def __init__(self, gpu: Gpu, type_name: str, count: int, rows: int, columns: int) -> None:
        self.gpu, self.count, self.rows, self.columns = gpu, count, rows, columns
        self.layout, self.codebook = layout_of(type_name), _codebook(gpu, type_name)
        self.matrix_bytes = native.packed_bytes(type_name, rows, columns)
        self.data: Tensor | None = None  # None if they stay on the host, in `lent`
        self.lent: Sequence[native.Matrix] = ()

    def upload(self, matrices: Sequence[native.Matrix]) -> Tensor:
        data = self.gpu.empty(len(matrices), self.matrix_bytes, dtype=torch.uint8)
        for row, matrix in zip(data, matrices, strict=True):
            self.gpu.fill(row, matrix.read_panels)
        return data


class Matrix(NamedTuple):
    stack: Stack
    place: int = 0

    @property
    def data(self) -> Tensor:
        stack = self.stack
        return stack.upload([stack.lent[self.place]])[0] if stack.data is None else stack.data[self.place]


@triton.jit
def _floats(W: Pointer, start: Value, index: Value, L: tl.constexpr) -> Value:
    """Entry `index` of the array of scales or weights that begins at the byte `start`."""
    if L.float_bits == 32:
        values = tl.load(W.to(tl.pointer_type(tl.float32)) + start // 4 + index)
    elif L.bfloat:
        halves = tl.load(W.to(tl.pointer_type(tl.int16)) + start // 2 + index)
        values = (halves.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        values = tl.load(W.to(tl.pointer_type(tl.float16)) + start // 2 + index).to(tl.float32)
    return values


@triton.jit
def _plane(words: Pointer, quad: Value, BITS: tl.constexpr) -> Value:
    """Four codes' bits, one code in each byte."""
    if BITS == 8:
        codes = tl.load(words + quad * 32)
    elif BITS == 4:
        codes = (tl.load(words + quad % 4 * 32) >> (quad // 4 * 4)) & 0x0F0F0F0F
    else:
        codes = (tl.load(words + quad * BITS // 8 * 32) >> (quad * BITS % 8)) & (0x01010101 * (2 * BITS - 1))
    return codes


@triton.jit
def _scales(
    W: Pointer, tile: Value, block: Value, group: Value, lanes: Value, L: tl.constexpr
) -> Value:  # fmt: skip
    """The scale and the offset of each sixteen inputs. `tile` and `block` are where their parts start."""
    scale = _floats(W, tile, lanes if L.affine + L.nested > 0 else group * 32 + lanes, L)
    offset = _floats(W, tile, 32 + lanes, L) if L.affine else scale  # unused unless affine
    if L.nested:
        factor = tl.load(W + block + group * 32 + lanes)
        if L.affine + L.groups == 3:  # a byte holds both factors
            scale *= (factor & 15).to(tl.float32)
            offset *= (factor >> 4).to(tl.float32)
        else:
            scale *= factor.to(tl.int8, bitcast=True).to(tl.float32)
            if L.affine:
                offset *= tl.load(W + block + 32 + lanes).to(tl.float32)
    return scale, offset


@triton.jit
def _codes(W: Pointer, block: Value, within: Value, lanes: Value, L: tl.constexpr) -> Value:
    """The codes of each sixteen inputs, as four quads: [outputs, sixteens, 4, 4]."""
    words = (W.to(tl.pointer_type(tl.int32)) + (block + L.factor_bytes) // 4 + lanes)[:, :, None]
    quad = within[:, :, None] % 2 * 4 + tl.arange(0, 4)[None, None, :]
    quads = _plane(words, quad, L.low_bits)
    if L.bits > L.low_bits:
        quads |= _plane(words + L.low_bits * 32, quad, L.bits - L.low_bits) << L.low_bits
    return (quads[:, :, :, None] >> (8 * tl.arange(0, 4))[None, None, None, :]) & 255


@triton.jit
def _levels(
    W: Pointer, CODEBOOK: Pointer, codes: Value, tile: Value, within: Value, lanes: Value, L: tl.constexpr
) -> Value:  # fmt: skip
    """What the codes stand for, before their scale."""
    if L.table:
        levels = tl.load(CODEBOOK + codes)
        if L.shift != 0:
            bits = tl.load(W.to(tl.pointer_type(tl.int16)) + (tile + L.scale_bytes) // 2 + lanes)
            levels += ((bits.to(tl.int32) >> within & 1) * L.shift).to(tl.float32)[:, :, None, None]
    else:
        # As the mantissa of 2^23, since GPUs convert integers slowly.
        levels = (codes | 0x4B000000).to(tl.float32, bitcast=True) - (8388608.0 + L.zero)
    return levels


@triton.jit
def dequantize(
    W: Pointer, CODEBOOK: Pointer, panel: Value, lane: Value, first: Value, columns: Value,
    L: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
) -> Value:  # fmt: skip
    """Weights as [outputs, inputs] in float32, from the input `first`. Those past the last are repeats."""
    start = (panel.to(tl.int64) * (columns // L.tile_inputs * L.tile_bytes))[:, None]
    lanes = lane[:, None]
    if L.bits > 8:
        column = tl.minimum(first + tl.arange(0, INPUTS), columns - 1)[None, :]
        weights = _floats(W, start, column * 32 + lanes, L)
    else:
        # Sixteen inputs share a scale, so these are all [outputs, sixteens].
        sixteen = tl.minimum(first // 16 + tl.arange(0, INPUTS // 16), columns // 16 - 1)[None, :]
        within = sixteen % (L.tile_inputs // 16)
        tile = start + sixteen // (L.tile_inputs // 16) * L.tile_bytes
        block = tile + L.head_bytes + within // 2 * L.block_bytes
        scale, offset = _scales(W, tile, block, within % 2 * (L.groups - 1), lanes, L)
        values = _levels(W, CODEBOOK, _codes(W, block, within, lanes, L), tile, within, lanes, L)
        values *= scale[:, :, None, None]
        if L.affine:
            values += offset[:, :, None, None]
        weights = tl.reshape(values, (OUTPUTS, INPUTS))
    return weights


@triton.jit(do_not_specialize=["count"])
def embed_kernel(
    W: Pointer, CODEBOOK: Pointer, INDICES: Pointer, OUT: Pointer, count: Value, columns: Value,
    L: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    row, first = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * INPUTS
    index = tl.load(INDICES + row, row < count, 0)
    values = dequantize(W, CODEBOOK, index // 32, index % 32, first, columns, L, ROWS, INPUTS)
    column = first + tl.arange(0, INPUTS)[None, :]
    tl.store(OUT + row[:, None] * columns + column, values, (row < count)[:, None] & (column < columns))


def embed(matrix: Matrix, indices: Tensor) -> Tensor:
    stack, count = matrix.stack, len(indices)
    gpu, inputs = stack.gpu, 256
    out, rows = gpu.empty(count, stack.columns), min(gpu.tiles.values // inputs, 32)
    gpu.launch(
        embed_kernel, (pieces(count, rows), pieces(stack.columns, inputs)),
        matrix.data, stack.codebook, indices, out, count, stack.columns,
        L=stack.layout, ROWS=rows, INPUTS=inputs,
    )  # fmt: skip
    return out
