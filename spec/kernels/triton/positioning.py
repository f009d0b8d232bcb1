"""Norms and turns heads, and writes them to a buffer of queries or to their slots in the cache."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.triton.batch import PAGE, ROW_WORDS, SLOT, Batch
from spec.kernels.triton.cache import PAGE_SLOTS, HeadFormat
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.rowwise import DeviceNorm


@triton.jit(do_not_specialize=["count", "layer_slots"])
def position_kernel(
    X: Pointer, NORM: Pointer, ANGLES: Pointer, ROWS: Pointer, OUT: Pointer,
    count: Value, heads: Value, row_stride: Value, head_stride: Value, epsilon: Value,
    layer_slots: Value, slot_bytes: Value, offset: Value, head_bytes: Value,
    SIZE: tl.constexpr, NORMED: tl.constexpr, FIRST: tl.constexpr, PAIRS: tl.constexpr,
    ADJACENT: tl.constexpr, BITS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The first NORMED channels get the norm, and PAIRS pairs from the channel FIRST are turned."""
    index = (tl.program_id(0) * HEADS + tl.arange(0, HEADS).to(tl.int64))[:, None]
    row, channel = index // heads, tl.arange(0, CHANNELS)[None, :]
    source, inside = X + row * row_stride + index % heads * head_stride, (index < count) & (channel < SIZE)
    x = tl.load(source + channel, inside, 0)
    if NORMED > 0:
        gain = tl.rsqrt(tl.sum(tl.where(channel < NORMED, x * x, 0), 1) / NORMED + epsilon)[:, None]
        x = tl.where(channel < NORMED, x * gain * tl.load(NORM + channel, channel < NORMED, 0), x)
    if PAIRS > 0:
        within = channel - FIRST
        turned = (within >= 0) & (within < 2 * PAIRS)
        if ADJACENT:
            pair, sign = within // 2, within % 2 * 2 - 1
            other = channel - sign
        else:
            pair, sign = within % PAIRS, within // PAIRS * 2 - 1
            other = channel - sign * PAIRS
        partner = tl.load(source + other, inside & turned, 0)
        if NORMED > FIRST:
            partner = partner * gain * tl.load(NORM + other, turned, 0)
        angles = ANGLES + row * 2 * PAIRS + pair
        x = x * tl.load(angles, inside & turned, 1) + sign * partner * tl.load(
            angles + PAIRS, inside & turned, 0
        )

    if OUT is not None:
        tl.store(OUT + index * SIZE + channel, x.to(tl.float16), inside)
    else:
        page = tl.load(ROWS + row * ROW_WORDS + PAGE, index < count, 0)
        slot = layer_slots + tl.load(ROWS + row * ROW_WORDS + SLOT, index < count, 0)
        address = page + slot * slot_bytes + offset + index % heads * head_bytes
        halves = address.to(tl.pointer_type(tl.float16))
        if BITS == 16:
            tl.store(halves + channel, x.to(tl.float16), inside & (page != 0))
        else:
            blocks, block = tl.reshape(x, (HEADS, CHANNELS // 32, 32)), tl.arange(0, CHANNELS // 32)[None, :]
            scales = tl.max(tl.abs(blocks), 2) / 127
            codes = tl.reshape(
                tl.floor(blocks / tl.maximum(scales, 1e-30)[:, :, None] + 0.5), (HEADS, CHANNELS)
            )
            tl.store(address.to(tl.pointer_type(tl.int8)) + channel, codes.to(tl.int8), inside & (page != 0))
            tl.store(
                halves + (SIZE + 31) // 32 * 16 + block,
                scales.to(tl.float16),
                (page != 0) & (block * 32 < SIZE),
            )


class Positioner(NamedTuple):
    gpu: Gpu
    size: int
    norm: DeviceNorm | None
    adjacent_pairs: bool
    first_turned: int | None  # None turns nothing

    def _launch(
        self, x: Tensor, batch: Batch, out: Tensor | None, place: tuple[int, int, int], bits: int
    ) -> None:
        """`x` is [rows, heads, size]. `place` is the layer, and the heads' offset and stride in a slot."""
        count, channels = x.shape[0] * x.shape[1], power_of_two(self.size, 32)
        tile, (weight, epsilon) = max(self.gpu.tiles.values // 2 // channels, 1), self.norm or (None, 0.0)
        self.gpu.launch(
            position_kernel, (pieces(count, tile),), x, weight, batch.angles, batch.rows, out,
            count, x.shape[1], x.stride(0), x.stride(1), epsilon,
            place[0] * PAGE_SLOTS, batch.cache.slot_bytes, *place[1:],
            self.size, 0 if weight is None else len(weight), self.first_turned or 0,
            0 if self.first_turned is None else batch.sizes.pairs, self.adjacent_pairs, bits, tile, channels,
        )  # fmt: skip

    def turned(self, x: Tensor, batch: Batch) -> Tensor:
        self._launch(x, batch, out := self.gpu.empty(*x.shape, dtype=torch.float16), (0, 0, 0), 16)
        return out

    def store(self, x: Tensor, batch: Batch, layer: int, offset: int, form: HeadFormat) -> None:
        self._launch(x, batch, None, (layer, offset, form.nbytes), form.bits)
