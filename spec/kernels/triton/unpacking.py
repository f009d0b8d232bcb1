"""From the formats of gpu_formats.py to weights, within a kernel.

An integer becomes a float16 by being put in the mantissa of a power of two, which is then subtracted.
"""

import triton
import triton.language as tl

from spec.kernels.triton.device import Pointer, Value
from spec.kernels.triton.snippets import look_up, splice

TILE_WORDS = tl.constexpr(32 * 16)


@triton.constexpr_function
def tile_of(index: int, bits: int) -> int:
    """The tile that has a slice's part of a plane of so many `bits`."""
    return index // 2 if bits == 8 else index // 4 * bits // 4


@triton.constexpr_function
def bit_of(index: int, bits: int) -> int:
    """Where that part starts in its word. Four slices in turn have the same place in the four nibbles."""
    return index % 2 * 8 if bits == 8 else index % 4 * 4 + index // 4 * bits % 4


@triton.jit
def as_float(halves: Value, F: tl.constexpr) -> Value:
    if F.bfloat:
        values = (halves.to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    else:
        values = halves.to(tl.uint16).to(tl.float16, bitcast=True)
    return values


@triton.jit
def _scale(header: Value, INDEX: tl.constexpr, F: tl.constexpr) -> Value:
    if F.float_bits == 32:
        scale = header[INDEX].to(tl.float32, bitcast=True)
    elif F.float_bits == 8:
        scale = as_float((header[INDEX // 4] >> INDEX % 2 * 16 + INDEX % 4 // 2 * 8 & 255) << 7, F) * 128
    else:
        scale = as_float(header[INDEX // 2] >> INDEX % 2 * 16, F)
    return scale


@triton.jit
def _factor(header: Value, INDEX: tl.constexpr, F: tl.constexpr) -> Value:
    FIELDS: tl.constexpr = 32 // F.factor_bits
    word = header[F.scale_words + INDEX // FIELDS] >> INDEX % FIELDS // 2 * F.factor_bits
    both = word & ((1 << F.factor_bits) - 1) * 0x10001 | 0x64006400
    return (both >> INDEX % 2 * 16).to(tl.uint16).to(tl.float16, bitcast=True) - (1024.0 + F.factor_zero)


@triton.jit
def _multiplier(header: Value, INDEX: tl.constexpr, F: tl.constexpr, TYPE: tl.constexpr) -> Value:
    """A group's scale, or in an affine format with an odd INDEX, its offset."""
    if F.factor_bits:
        scale = _scale(header, INDEX % (1 + F.affine), F)
        if tl.float32 == TYPE:
            scale = scale.to(tl.float32)
        value = scale * _factor(header, INDEX, F)
    else:
        value = _scale(header, INDEX, F)
    return value.to(TYPE)[:, None]


@triton.jit
def _tiles(words: Pointer, FIRST: tl.constexpr, COUNT: tl.constexpr) -> Value:
    tiles: Value = ()
    for tile in tl.static_range(COUNT):
        tiles += (tl.load(words + (FIRST + tile * TILE_WORDS)),)
    return tiles


@triton.jit
def load_step(words: Pointer, headers: Pointer, F: tl.constexpr, SLICES: tl.constexpr) -> Value:
    """What a step's first SLICES need. `words` is [outputs, 16], and `headers` is [outputs]."""
    header: Value = ()
    for word in tl.static_range(F.header_words):
        header += (tl.load(headers + (F.high_bits * TILE_WORDS // 2 + word * 32)),)
    LOW: tl.constexpr = F.high_bits * TILE_WORDS + F.header_words * 64
    return _tiles(words, LOW, (SLICES * F.low_bits + 15) // 16), _tiles(words, 0, F.high_bits), header


@triton.constexpr_function
def _place(index: int, low_bits: int, table: str) -> int:
    """Where in the mantissa a slice's values go. A code stays where it is in its byte, to spare a shift."""
    return 0 if table else bit_of(index, low_bits) % 8


@triton.jit
def _code(low: Value, high: Value, SLICE: tl.constexpr, F: tl.constexpr, PTX: tl.constexpr) -> Value:
    PLACE: tl.constexpr = _place(SLICE, F.low_bits, F.table)
    bits = tl.full(low[0].shape, 25 - PLACE << 10, tl.uint16)  # the exponent that makes this place worth 1
    if F.high_bits:
        TOP: tl.constexpr = PLACE + F.low_bits
        SHIFT: tl.constexpr = bit_of(SLICE, F.high_bits) - TOP
        bits = splice(high[tile_of(SLICE, F.high_bits)], SHIFT, (1 << F.high_bits) - 1 << TOP, bits, PTX)
    MASK: tl.constexpr = (1 << F.low_bits) - 1 << PLACE
    return splice(low[tile_of(SLICE, F.low_bits)], bit_of(SLICE, F.low_bits) - PLACE, MASK, bits, PTX)


@triton.jit
def quad_codes(low: Value, high: Value, QUAD: tl.constexpr, F: tl.constexpr, PTX: tl.constexpr) -> Value:
    """Four slices' values, each in the mantissa of a float16."""
    codes: Value = ()
    if F.table != "" or F.low_bits == 8:
        if F.low_bits == 8:
            pairs = low[2 * QUAD], low[(2 * QUAD + 1) % len(low)]
        else:
            nibbles, none = low[QUAD * F.low_bits // 4], tl.full(low[0].shape, 0, tl.uint16)
            if F.low_bits == 2:
                nibbles = splice(nibbles, QUAD % 2 * 2, 0x3333, none, PTX)
            tops = nibbles  # unused, unless there are more than four bits
            if F.high_bits and F.low_bits == 2:
                nibbles = splice(high[0], QUAD - 2, 0x4444, nibbles, PTX)
            elif F.high_bits:
                MASK: tl.constexpr = 0x1111 * ((1 << F.high_bits) - 1)
                tops = splice(high[QUAD * F.high_bits // 4], QUAD * F.high_bits % 4, MASK, none, PTX)
            pairs = look_up(nibbles, tops, F.table, F.low_bits + F.high_bits, PTX)
        for part in tl.static_range(4):
            bits = splice(pairs[part // 2], part % 2 * 8, 255, tl.full(low[0].shape, 0x6400, tl.uint16), PTX)
            codes += (bits,)
    else:
        for part in tl.static_range(4):
            codes += (_code(low, high, 4 * QUAD + part, F, PTX),)
    return codes


@triton.jit
def slice_weights(
    codes: Value, header: Value, SLICE: tl.constexpr, F: tl.constexpr, TYPE: tl.constexpr
) -> Value:
    """[outputs, 16]. In float32 they are exact."""
    GROUP: tl.constexpr = SLICE * 16 // F.group
    ZERO: tl.constexpr = (1024 >> _place(SLICE, F.low_bits, F.table)) + F.zero
    zero = tl.full((), ZERO, tl.float16)
    if F.shift:
        shifted = header[F.scale_words - 1] & (1 << 16 + SLICE) != 0
        zero = tl.where(shifted, tl.full((), ZERO - F.shift, tl.float16), zero)[:, None]
    values = (codes.to(tl.float16, bitcast=True) - zero).to(TYPE)
    scale = _multiplier(header, GROUP * (1 + F.affine), F, TYPE)
    return tl.fma(values, scale, _multiplier(header, 2 * GROUP + 1, F, TYPE)) if F.affine else values * scale
