"""From the CPU's layouts (kernels/tile_format.h) to those of gpu_formats.py. No weight changes."""

import triton
import triton.language as tl

from spec.kernels.triton.device import Pointer, Value
from spec.kernels.triton.entries import codes_from_entries, scale_in_units
from spec.kernels.triton.unpacking import TILE_WORDS, as_float


@triton.jit
def _plane(words: Pointer, quad: Value, BITS: tl.constexpr) -> Value:
    """Each of a slice's 16 codes' bits."""
    if BITS == 8:
        codes = tl.load(words + quad * 32)
    elif BITS == 4:
        codes = (tl.load(words + quad % 4 * 32) >> (quad // 4 * 4)) & 0x0F0F0F0F
    else:
        codes = (tl.load(words + quad * BITS // 8 * 32) >> (quad * BITS % 8)) & (0x01010101 * (2 * BITS - 1))
    return codes >> tl.arange(0, 16)[None, None, :] % 4 * 8 & 255


@triton.jit
def _store_plane(codes: Value, target: Pointer, index: Value, tiles: Value, BITS: tl.constexpr) -> None:
    """`codes` is [outputs, slices, 16], and `target` is [outputs, 16]. Each output has so many `tiles`."""
    # As `tile_of` and `bit_of`, for all the slices at once.
    if BITS == 8:
        tile, bit = index // 2, index % 2 * 8
    else:
        tile, bit = index // 4 * BITS // 4, index % 4 * 4 + index // 4 * BITS % 4
    codes <<= bit
    for each in tl.static_range(BITS):
        halves = tl.sum(tl.where(tile == each, codes, 0), 1).to(tl.uint16)
        tl.store(target + each * TILE_WORDS, halves, each < tiles)


@triton.jit
def _fields(values: Value, field: Value, wanted: Value, WORD: tl.constexpr, BITS: tl.constexpr) -> Value:
    """One word of an array of fields, from values for each slice."""
    slot = field % (32 // BITS)
    placed = values.to(tl.uint32) << (slot % 2 * 16 + slot // 2 * BITS).to(tl.uint32)
    return tl.sum(tl.where(wanted & (field // (32 // BITS) == WORD), placed, 0), 1)


@triton.jit
def _scale_bits(W: Pointer, tile: Value, index: Value, L: tl.constexpr, F: tl.constexpr) -> Value:
    if L.float_bits == 16:
        bits = tl.load(W.to(tl.pointer_type(tl.uint16)) + tile // 2 + index)
        if F.float_bits == 8:
            bits = (as_float(bits, L) * (1 / 128)).to(tl.float16).to(tl.uint16, bitcast=True) >> 7
    elif F.float_bits == 16:
        bits = tl.load(W.to(tl.pointer_type(tl.float32)) + tile // 4 + index).to(tl.float16)
        bits = bits.to(tl.uint16, bitcast=True)
    else:
        bits = tl.load(W.to(tl.pointer_type(tl.uint32)) + tile // 4 + index)
    return bits


@triton.jit(do_not_specialize=["outputs", "columns", "panel_bytes"])
def repack_kernel(
    W: Pointer, TABLE: Pointer, OUT: Pointer, outputs: Value, columns: Value, panel_bytes: Value,
    L: tl.constexpr, F: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """One step of some whole panels. Slices past the last input repeat the last."""
    output, step = tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS), tl.program_id(1)
    live = output < outputs
    panel, lane = (tl.minimum(output, outputs - 1) // 32).to(tl.int64), output % 32
    target, lanes = OUT + panel * panel_bytes + step * F.step_halves * 2, lane[:, None]

    # These are [outputs, slices].
    index = tl.arange(0, 16)[None, :]
    sixteen = tl.minimum(step * 16 + index, columns // 16 - 1)
    within = sixteen % (L.tile_inputs // 16)
    tile = (panel[:, None] * (columns // L.tile_inputs) + sixteen // (L.tile_inputs // 16)) * L.tile_bytes
    block = tile + L.head_bytes + within // 2 * L.block_bytes

    words = (W.to(tl.pointer_type(tl.int32)) + (block + L.factor_bytes) // 4 + lanes)[:, :, None]
    weight = within[:, :, None] % 2 * 16 + tl.arange(0, 16)[None, None, :]
    halves = target.to(tl.pointer_type(tl.uint16))[:, None] + lanes * 16 + tl.arange(0, 16)[None, :]
    tiles = tl.where(live, tl.cdiv((columns - step * 256) * F.low_bits, 256), 0)[:, None]
    low = halves + F.high_bits * TILE_WORDS + F.header_words * 64
    if L.run:
        whole = codes_from_entries((W + block)[:, :, None], lanes[:, :, None], weight, TABLE, L)
    codes = whole & (1 << F.low_bits) - 1 if L.run else _plane(words, weight // 4, F.low_bits)
    _store_plane(codes, low, index[:, :, None], tiles, F.low_bits)
    if F.high_bits:
        codes = whole >> F.low_bits if L.run else _plane(words + F.low_bits * 32, weight // 4, F.high_bits)
        _store_plane(codes, halves, index[:, :, None], 2 * tiles, F.high_bits)

    header = target.to(tl.pointer_type(tl.uint32)) + F.high_bits * TILE_WORDS // 2 + lane
    group, leads = index * 16 // F.group * (1 + F.affine), index * 16 % F.group == 0
    second = within % 2 * (L.groups - 1)  # whether a slice is its block's second group
    scales = _scale_bits(W, tile, lanes if L.affine + L.nested > 0 else second * 32 + lanes, L, F)
    if L.run:
        scale = as_float(scales, L) if L.float_bits == 16 else scales.to(tl.float32, bitcast=True)
        scales = scale_in_units(scale, TABLE).to(tl.uint32, bitcast=True)
    scaled = index == 0 if F.factor_bits else leads
    for word in tl.static_range(F.scale_words):
        bits = _fields(scales, group, scaled, word, F.float_bits)
        if F.affine:
            bits |= _fields(_scale_bits(W, tile, 32 + lanes, L, F), group + 1, scaled, word, 16)
        if F.shift and word == F.scale_words - 1:
            shifts = tl.load(W.to(tl.pointer_type(tl.uint16)) + (tile + L.scale_bytes) // 2 + lanes)
            bits |= _fields(shifts, index + 1, scaled, 0, 16)
        tl.store(header + word * 32, bits, live)
    if F.factor_bits:
        if L.nibble_factors:
            at = (tile + L.scale_bytes) // 4 + second * 32 + lanes
            nibbles = tl.load(W.to(tl.pointer_type(tl.int32)) + at) >> within // 2 * 4 & 15
            factors = (tl.load(TABLE + nibbles) - 128).to(tl.uint8)
        else:
            factors = tl.load(W + block + second * 32 + lanes)
        if F.affine and F.factor_bits == 4:
            factors, offsets = factors & 15, factors >> 4
        elif F.affine:
            offsets = tl.load(W + block + 32 + lanes)
        else:
            factors = factors.to(tl.int8, bitcast=True).to(tl.int32) + F.factor_zero
        for word in tl.static_range(F.header_words - F.scale_words):
            bits = _fields(factors, group, leads, word, F.factor_bits)
            if F.affine:
                bits |= _fields(offsets, group + 1, leads, word, F.factor_bits)
            tl.store(header + (F.scale_words + word) * 32, bits, live)
