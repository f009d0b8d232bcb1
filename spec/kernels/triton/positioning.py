"""One launch that norms and turns a layer's heads, and writes them to a buffer of queries or to the cache."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import Norm, QueryGrowth, Rope
from spec.kernels.triton.batch import LENGTH, PAGE, ROW_WORDS, SEAT, Batch
from spec.kernels.triton.cache import CacheLayer
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.rowwise import DeviceNorm, Rows, as_half, summed


class Section(NamedTuple):
    """The queries, the keys or the values."""

    heads: int
    head_stride: int
    planes: int
    normed: int  # so many first channels get the norm
    epsilon: float
    first: int  # the channel from which rope turns `pairs` pairs
    pairs: int
    adjacent: bool
    bits: int  # in the cache; 0 for queries
    offset: int  # of the first head in a seat, in bytes
    head_bytes: int
    page: int  # the word of a row's record that has its page
    growth_rate: float  # of queries
    growth_period: int


@triton.jit
def _store_in_seats(
    x: Value, address: Value, live: Value, SIZE: tl.constexpr, BITS: tl.constexpr
) -> None:  # fmt: skip
    HEADS: tl.constexpr = x.shape[0]
    CHANNELS: tl.constexpr = x.shape[1]
    halves, channel = address.to(tl.pointer_type(tl.float16)), tl.arange(0, CHANNELS)[None, :]
    if BITS == 16:
        tl.store(halves + channel, as_half(x), live & (channel < SIZE))
    else:
        blocks, block = tl.reshape(x, (HEADS, CHANNELS // 32, 32)), tl.arange(0, CHANNELS // 32)[None, :]
        scales = tl.max(tl.abs(blocks), 2) / 127
        codes = tl.reshape(tl.floor(blocks / tl.maximum(scales, 1e-30)[:, :, None] + 0.5), (HEADS, CHANNELS))
        tl.store(address.to(tl.pointer_type(tl.int8)) + channel, codes.to(tl.int8), live & (channel < SIZE))
        tl.store(halves + (SIZE + 31) // 32 * 16 + block, scales.to(tl.float16), live & (block * 32 < SIZE))


@triton.jit
def _position(
    source: Value, NORM: Pointer, ANGLES: Pointer, ROWS: Pointer, OUT: Pointer, block: Value, rows: Value,
    layer_offset: Value, S: tl.constexpr, SIZE: tl.constexpr, SEAT_BYTES: tl.constexpr,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    index = (block * HEADS + tl.arange(0, HEADS).to(tl.int64))[:, None]
    row, head, channel = index // S.heads, index % S.heads, tl.arange(0, CHANNELS)[None, :]
    own, inside = source[0] + row * source[2] + head * S.head_stride, (row < rows) & (channel < SIZE)
    x = summed(own + channel, inside, source[1], S.planes)
    if S.normed > 0:
        gain = tl.rsqrt(tl.sum(tl.where(channel < S.normed, x * x, 0), 1) / S.normed + S.epsilon)[:, None]
        x = tl.where(channel < S.normed, x * gain * tl.load(NORM + channel, channel < S.normed, 0), x)
    if S.pairs > 0:
        within = channel - S.first
        turned = (within >= 0) & (within < 2 * S.pairs)
        if S.adjacent:
            pair, sign = within // 2, within % 2 * 2 - 1
            other = channel - sign
        else:
            pair, sign = within % S.pairs, within // S.pairs * 2 - 1
            other = channel - sign * S.pairs
        partner = summed(own + other, inside & turned, source[1], S.planes)
        if S.normed > S.first:
            partner = partner * gain * tl.load(NORM + other, turned, 0)
        angles = ANGLES + row * 2 * S.pairs + pair
        cosine, sine = tl.load(angles, inside & turned, 1), tl.load(angles + S.pairs, inside & turned, 0)
        x = x * cosine + sign * partner * sine
    if S.bits == 0:
        if S.growth_rate != 0:
            periods = (tl.load(ROWS + row * ROW_WORDS + LENGTH, row < rows, 0) - 1) // S.growth_period
            x *= 1 + S.growth_rate * tl.log(1 + tl.maximum(periods, 0).to(tl.float32))
        tl.store(OUT + index * SIZE + channel, as_half(x), inside)
    else:
        page = tl.load(ROWS + row * ROW_WORDS + S.page, row < rows, 0)
        seat = tl.load(ROWS + row * ROW_WORDS + SEAT, row < rows, 0)
        address = page + layer_offset + seat * SEAT_BYTES + S.offset + head * S.head_bytes
        _store_in_seats(x, address, page != 0, SIZE, S.bits)


@triton.jit(do_not_specialize=["rows", "layer_offset"])
def position_kernel(
    sources: Value, norms: Value, ANGLES: Pointer, ROWS: Pointer, OUT: Pointer, rows: Value,
    layer_offset: Value, SECTIONS: tl.constexpr, SIZE: tl.constexpr, SEAT_BYTES: tl.constexpr,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The sections' programs follow each other."""
    block = tl.program_id(0)
    for index in tl.static_range(len(SECTIONS)):
        blocks = (rows * SECTIONS[index].heads + HEADS - 1) // HEADS
        if (block >= 0) & (block < blocks):
            _position(
                sources[index], norms[index], ANGLES, ROWS, OUT, block, rows, layer_offset,
                SECTIONS[index], SIZE, SEAT_BYTES, HEADS, CHANNELS,
            )  # fmt: skip
        block -= blocks


class Positioner:
    def __init__(
        self,
        gpu: Gpu,
        layer: int,
        rope: Rope | None,
        norms: Sequence[Norm | None],
        growth: QueryGrowth | None = None,
    ) -> None:
        """The `norms` are those of each query, key and value."""
        self._gpu, self._layer, self._rope, self._growth = gpu, layer, rope, growth or QueryGrowth(0.0, 1)
        self._norms = [DeviceNorm.of(gpu, norm) for norm in norms]

    def _sections(
        self, layer: CacheLayer, inputs: Sequence[Rows | None], query_heads: int
    ) -> list[tuple[Rows, Tensor, Section]]:
        form, rope = layer.form, self._rope or Rope(())
        heads = query_heads, form.shape.heads, form.shape.heads
        turns = 2 * [(rope.first_channel, len(rope.frequencies), rope.adjacent_pairs)] + [(0, 0, False)]
        seats = (
            (0, 0, 0),
            (form.keys.bits, 0, form.keys.nbytes),
            (form.values.bits, form.key_bytes, form.values.nbytes),
        )
        sections, page = [], PAGE.value + form.slides
        for x, count, norm, turn, seat in zip(inputs, heads, self._norms, turns, seats, strict=True):
            if x is not None:
                normed, epsilon = (len(norm.weight), norm.epsilon) if norm else (0, 0.0)
                section = Section(
                    count, x.width // count, len(x.planes), normed, epsilon, *turn, *seat, page, *self._growth
                )
                sections.append((x, norm.weight if norm else x.planes, section))
        return sections

    def __call__(
        self, batch: Batch, queries: Rows | None, keys: Rows | None, values: Rows | None, query_heads: int = 0
    ) -> Tensor:
        """Returns the queries, [rows, heads, size]. Each of those may be followed by other channels."""
        gpu, layer = self._gpu, batch.layers[self._layer]
        size = layer.form.shape.size
        inputs, norms, sections = zip(
            *self._sections(layer, (queries, keys, values), query_heads), strict=True
        )
        rows = len(inputs[0])
        channels, out = power_of_two(size, 32), gpu.empty(rows, query_heads, size, dtype=torch.float16)
        tile = max(gpu.tiles.values // 2 // channels, 1)
        gpu.launch(
            position_kernel, (sum(pieces(rows * each.heads, tile) for each in sections),),
            tuple(x.source for x in inputs), norms, batch.angles[self._rope] if self._rope else None,
            batch.rows, out, rows, layer.offset, sections, size, layer.form.nbytes, tile, channels,
        )  # fmt: skip
        return out
