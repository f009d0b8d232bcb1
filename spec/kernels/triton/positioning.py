"""Norms and turns heads, and writes them to a buffer of queries or to their seats in the cache."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import Rope
from spec.kernels.triton.batch import PAGE, ROW_WORDS, SEAT, Batch
from spec.kernels.triton.cache import CacheLayer
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.rowwise import DeviceNorm


@triton.jit(do_not_specialize=["count", "offset"])
def position_kernel(
    X: Pointer, NORM: Pointer, ANGLES: Pointer, ROWS: Pointer, OUT: Pointer,
    count: Value, heads: Value, row_stride: Value, head_stride: Value, epsilon: Value,
    seat_bytes: Value, offset: Value, head_bytes: Value,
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
        seat = tl.load(ROWS + row * ROW_WORDS + SEAT, index < count, 0)
        address = page + seat * seat_bytes + offset + index % heads * head_bytes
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


class _Destination(NamedTuple):
    """Where in a page the heads go, in bytes."""

    seat_bytes: int = 0
    offset: int = 0  # of the first head in the first seat
    head_bytes: int = 0


class Positioner(NamedTuple):
    """Its inputs are [rows, heads, size]."""

    gpu: Gpu
    norm: DeviceNorm | None = None
    rope: Rope | None = None

    def _launch(self, x: Tensor, batch: Batch, out: Tensor | None, where: _Destination, bits: int) -> None:
        (rows, heads, size), (weight, epsilon) = x.shape, self.norm or (None, 0.0)
        rope, channels = self.rope or Rope(()), power_of_two(size, 32)
        tile = max(self.gpu.tiles.values // 2 // channels, 1)
        self.gpu.launch(
            position_kernel, (pieces(rows * heads, tile),),
            x, weight, batch.angles[self.rope] if self.rope else None, batch.rows, out,
            rows * heads, heads, x.stride(0), x.stride(1), epsilon, *where,
            size, 0 if weight is None else len(weight), rope.first_channel, len(rope.frequencies),
            rope.adjacent_pairs, bits, tile, channels,
        )  # fmt: skip

    def turned(self, x: Tensor, batch: Batch) -> Tensor:
        self._launch(x, batch, out := self.gpu.empty(*x.shape, dtype=torch.float16), _Destination(), 16)
        return out

    def store(self, x: Tensor, batch: Batch, layer: CacheLayer, values: bool = False) -> None:
        """Write the heads to the rows' seats, as their keys or as their `values`."""
        form = layer.form
        head, offset = (form.values, form.key_bytes) if values else (form.keys, 0)
        self._launch(x, batch, None, _Destination(form.nbytes, layer.offset + offset, head.nbytes), head.bits)
