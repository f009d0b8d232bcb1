"""Reads the CPU's layouts that have an entry for each run of weights (kernels/tile_format.h)."""

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from spec.kernels.grids import grid_words
from spec.kernels.native import native
from spec.kernels.stored import plain_type
from spec.kernels.triton.device import Pointer, Value

# The places in `entry_table`. The factors that nibbles pick come first.
_UNIT, _RUNS = tl.constexpr(16), tl.constexpr(17)
_TRELLIS_START, _TRELLIS_MULTIPLIER = tl.constexpr(4096), 0xCBAC1FED


def entry_table(type_name: str) -> NDArray[np.int32]:
    """The factors, their unit's bits, and then the grid, or else the powers of the trellis's multiplier."""
    (factors, unit), grid = native.nibble_factors(type_name), grid_words(plain_type(type_name))
    powers = [pow(_TRELLIS_MULTIPLIER, step, 1 << 32) for step in range(1, 9)]
    words = [*factors, np.float32(unit).view(np.uint32), *(grid if len(grid) else powers)]
    return np.array(words, np.uint32).view(np.int32)


@triton.jit
def codes_from_entries(block: Pointer, lane: Value, weight: Value, TABLE: Pointer, L: tl.constexpr) -> Value:
    """`weight` counts from the start of the block."""
    first, within = weight // L.run * L.entry_bits, weight % L.run
    entry = 0
    for each in tl.static_range((L.entry_bits + 14) // 8):
        byte = tl.minimum(first // 8 + each, L.entry_bytes - 1)
        at = tl.where(byte < L.entry_bytes // 4 * 4, byte // 4 * 128 + lane * 4 + byte % 4, byte * 32 + lane)
        entry |= tl.load(block + L.entries_at + at).to(tl.int32) << 8 * each
    entry = entry >> first % 8 & (1 << L.entry_bits) - 1
    sign = 0
    if L.signs:
        sign = tl.load(block + L.factor_bytes + lane * 4 + weight % 4).to(tl.int32) >> weight // 4 & 1
    if L.table:
        codes = tl.load(TABLE + _RUNS + entry) >> within % 4 * 8 + within // 4 * 4 & 15 | sign << L.bits - 1
    else:
        state = (entry + _TRELLIS_START).to(tl.uint32) * tl.load(TABLE + _RUNS + within).to(tl.uint32)
        value = ((state & 0x3F3F3F3F) * 0x01010101 >> 24).to(tl.int32) - 126
        codes = L.zero + (tl.abs(value) * (1 - 2 * sign) if L.signs else value)
    return codes


@triton.jit
def scale_in_units(scale: Value, TABLE: Pointer) -> Value:
    return scale.to(tl.float32) * tl.load(TABLE + _UNIT).to(tl.float32, bitcast=True)
