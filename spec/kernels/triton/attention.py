"""Attention over paged caches, for chains and trees, with keys and values or with latents.

Sums go over logical positions in fixed tiles and splits, with a node's ancestors in the lanes that they will
have once committed. So a row's result does not depend on what shares its pass.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import (
    AttentionSpec,
    Heads,
    LatentSpec,
)
from spec.kernels.triton.batch import (
    ANCESTORS,
    COMMITTED,
    FIRST_ROW,
    FRESH,
    IS_CHAIN,
    LENGTH,
    PAGES,
    ROW_WORDS,
    SEQUENCE_WORDS,
    SPLIT_POSITIONS,
    TOTAL,
    Batch,
)
from spec.kernels.triton.cache import PAGE_SEATS, SeatFormat
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.positioning import Positioner
from spec.kernels.triton.rowwise import DeviceNorm, sigmoid

PARTIAL_BYTES = 128 << 20  # the splits' results for this many rows at a time
_QUERIES = 16  # (row, head) pairs in a program


class Shape(NamedTuple):
    heads: int
    group: int  # query heads for each key head
    size: int  # of a key
    value_size: int  # a latent is the start of its key
    key_bits: int
    value_bits: int  # 0 for latents
    key_bytes: int  # of one head
    value_bytes: int
    seat_bytes: int
    page_seats: int
    split: int
    sight: int  # the field that says how many positions a row sees
    soft_cap: float


@triton.jit
def _entries(
    addresses: Value, valid: Value, FIRST: tl.constexpr, end: Value,
    SIZE: tl.constexpr, BITS: tl.constexpr, CHANNELS: tl.constexpr,
) -> Value:  # fmt: skip
    """[positions, channels] of some heads, in float16."""
    channel = FIRST + tl.arange(0, CHANNELS)[None, :]
    inside, aligned = valid[:, None] & (channel < end), tl.multiple_of(addresses, 16)
    halves = aligned.to(tl.pointer_type(tl.float16))[:, None]
    if BITS == 16:
        values = tl.load(halves + channel, inside, 0)
    else:
        codes = tl.load(aligned.to(tl.pointer_type(tl.int8))[:, None] + channel, inside, 0)
        BLOCK: tl.constexpr = min(CHANNELS, 32) if FIRST % 32 == 0 else 1
        starts = FIRST + tl.arange(0, CHANNELS // BLOCK)[None, :] * BLOCK
        scales = tl.load(halves + (SIZE + 31) // 32 * 16 + starts // 32, valid[:, None] & (starts < end), 0)
        blocks = tl.reshape(codes.to(tl.float16), (codes.shape[0], CHANNELS // BLOCK, BLOCK))
        values = tl.reshape(blocks * scales[:, :, None], codes.shape)
    return values


@triton.jit(do_not_specialize=["layer_offset", "first_row", "end_row"])
def attend_kernel(
    QUERIES: Pointer, PARTS: Pointer, TOTALS: Pointer, SEQUENCES: Pointer, ROWS: Pointer, LISTS: Pointer,
    layer_offset: Value, first_row: Value, end_row: Value, scale: Value, window: Value,
    S: tl.constexpr, PAIRS: tl.constexpr, POSITIONS: tl.constexpr, MAIN: tl.constexpr, TAIL: tl.constexpr,
) -> None:  # fmt: skip
    """One split of one key head, for some of a sequence's rows. TAIL is the rest of a latent's key."""
    split, key_head = tl.program_id(1), tl.program_id(2) % (S.heads // S.group)
    record = SEQUENCES + tl.program_id(2) // (S.heads // S.group) * SEQUENCE_WORDS
    start = tl.load(record + FIRST_ROW).to(tl.int32)
    end = tl.minimum(start + tl.load(record + FRESH).to(tl.int32), end_row)
    start = tl.maximum(start, first_row)
    pair = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    row, head = start + pair // S.group, key_head * S.group + pair % S.group
    sight = tl.load(ROWS + row * ROW_WORDS + S.sight, row < end, 0).to(tl.int32)
    limit = tl.minimum(tl.max(sight, 0), (split + 1) * S.split)
    if split * S.split < limit:
        earliest = tl.load(ROWS + row * ROW_WORDS + LENGTH, row < end, 1 << 30).to(tl.int32) - window
        committed, is_chain = tl.load(record + COMMITTED).to(tl.int32), tl.load(record + IS_CHAIN) != 0
        pages, top = LISTS + tl.load(record + PAGES), start + tl.program_id(0) * PAIRS // S.group
        rows_here = tl.minimum(tl.max(row, 0) + 1, end) - top
        channel, queries = tl.arange(0, MAIN)[None, :], QUERIES + ((row * S.heads + head) * S.size)[:, None]
        main = tl.load(queries + channel, (row < end)[:, None] & (channel < S.value_size), 0)
        if TAIL > 0:
            rest = S.value_size + tl.arange(0, TAIL)[None, :]
            tail = tl.load(queries + rest, (row < end)[:, None] & (rest < S.size), 0)

        best, total = tl.full((PAIRS,), -1e30, tl.float32), tl.full((PAIRS,), 0, tl.float32)
        blend = tl.full((PAIRS, MAIN), 0, tl.float32)
        begin = tl.maximum(split * S.split, tl.maximum(tl.min(earliest, 0), 0) // POSITIONS * POSITIONS)
        for first in range(begin, limit, POSITIONS):
            position = first + tl.arange(0, POSITIONS)
            # Where a tree's rows have different ancestors, they take turns. Another's turn changes nothing.
            common = is_chain | (first + POSITIONS <= committed)
            for turn in range(tl.where(common, 1, rows_here)):
                own = ROWS + (top + turn) * ROW_WORDS
                valid = position < tl.where(common, limit, tl.load(own + LENGTH).to(tl.int32))
                drafted = valid & (position >= tl.where(common, limit, committed))
                path = tl.load(LISTS + tl.load(own + ANCESTORS) + position - committed, drafted, 0)
                seat = tl.where(drafted, path, position)
                entry = tl.load(pages + seat // S.page_seats, valid, 0)
                entry += layer_offset + seat % S.page_seats * S.seat_bytes
                key = entry + key_head * S.key_bytes
                keys = _entries(key, valid, 0, S.value_size, S.size, S.key_bits, MAIN)
                scores = tl.dot(main, tl.trans(keys))
                if TAIL > 0:
                    turned = _entries(key, valid, S.value_size, S.size, S.size, S.key_bits, TAIL)
                    scores = tl.dot(tail, tl.trans(turned), scores)
                    values = keys
                else:
                    value = entry + S.heads // S.group * S.key_bytes + key_head * S.value_bytes
                    values = _entries(value, valid, 0, S.size, S.size, S.value_bits, MAIN)
                visible = (position[None, :] < sight[:, None]) & (position[None, :] >= earliest[:, None])
                visible &= (row == tl.where(common, row, top + turn))[:, None]
                scores *= scale
                if S.soft_cap > 0:
                    scores = S.soft_cap * (2 * sigmoid(2 * scores / S.soft_cap) - 1)
                scores = tl.where(visible, scores, -1e30)
                raised = tl.maximum(best, tl.max(scores, 1))
                weights, fading = (
                    tl.where(visible, tl.exp(scores - raised[:, None]), 0),
                    tl.exp(best - raised),
                )
                best, total = raised, total * fading + tl.sum(weights, 1)
                blend = tl.dot(weights.to(tl.float16), values, blend * fading[:, None])

        place = (split * (end_row - first_row) + row - first_row).to(tl.int64) * S.heads + head
        tl.store(TOTALS + 2 * place, best, row < end)
        tl.store(TOTALS + 2 * place + 1, total, row < end)
        inside = (row < end)[:, None] & (channel < S.value_size)
        tl.store(PARTS + place[:, None] * S.value_size + channel, blend, inside)


@triton.jit(do_not_specialize=["first_row", "end_row"])
def merge_kernel(
    PARTS: Pointer, TOTALS: Pointer, SINKS: Pointer, GATES: Pointer, OUT: Pointer, ROWS: Pointer,
    first_row: Value, end_row: Value, gate_stride: Value,
    S: tl.constexpr, PAIRS: tl.constexpr, MAIN: tl.constexpr,
) -> None:  # fmt: skip
    pair, pairs = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS), (end_row - first_row) * S.heads
    row, channel = (first_row + pair // S.heads).to(tl.int64), tl.arange(0, MAIN)[None, :]
    sight = tl.load(ROWS + row * ROW_WORDS + S.sight, pair < pairs, 0).to(tl.int32)
    best, total = tl.full((PAIRS,), -1e30, tl.float32), tl.full((PAIRS,), 0, tl.float32)
    if SINKS is not None:
        best, total = tl.load(SINKS + pair % S.heads), total + 1
    blend = tl.full((PAIRS, MAIN), 0, tl.float32)
    for first in range(0, tl.max(sight, 0), S.split):
        place, seen = pair.to(tl.int64) + first // S.split * pairs, first < sight
        own = tl.load(TOTALS + 2 * place, seen, -1e30)
        raised = tl.maximum(best, own)
        fading, weight = tl.exp(best - raised), tl.exp(own - raised)
        best, total = raised, total * fading + weight * tl.load(TOTALS + 2 * place + 1, seen, 0)
        part = tl.load(
            PARTS + place[:, None] * S.value_size + channel, seen[:, None] & (channel < S.value_size), 0
        )
        blend = blend * fading[:, None] + weight[:, None] * part
    out, inside = (
        blend / tl.maximum(total, 1e-30)[:, None],
        (pair < pairs)[:, None] & (channel < S.value_size),
    )
    if GATES is not None:
        gates = row * gate_stride + (2 * (pair % S.heads) + 1) * S.size
        out *= sigmoid(tl.load(GATES + gates[:, None] + channel, inside, 0))
    tl.store(OUT + ((row * S.heads + pair % S.heads) * S.value_size)[:, None] + channel, out, inside)


class _Attender:
    """Launches the two kernels for one layer. Only `spec`'s options about scores matter here."""

    def __init__(self, gpu: Gpu, layer: int, spec: AttentionSpec) -> None:
        self._gpu, self._layer, self._spec = gpu, layer, spec
        self._sinks = None if spec.sinks is None else gpu.send(spec.sinks)

    def _shape(self, form: SeatFormat) -> Shape:
        spec, heads, rank = self._spec, self._spec.heads, form.shape.latent_rank
        return Shape(
            heads=heads.query,
            group=heads.query // heads.key_value,
            size=heads.size,
            value_size=rank or heads.size,
            key_bits=form.keys.bits,
            value_bits=0 if rank else form.values.bits,
            key_bytes=form.keys.nbytes,
            value_bytes=form.values.nbytes,
            seat_bytes=form.nbytes,
            page_seats=PAGE_SEATS,
            split=SPLIT_POSITIONS,
            sight=(TOTAL if spec.sees_later else LENGTH).value,
            soft_cap=float(spec.soft_cap),
        )

    def __call__(self, queries: Tensor, batch: Batch, gates: Tensor | None = None) -> Tensor:
        gpu, spec, heads, sizes = self._gpu, self._spec, self._spec.heads, batch.sizes
        form, layer_offset = batch.layers[self._layer]
        shape, rank = self._shape(form), form.shape.latent_rank
        main, tail = power_of_two(shape.value_size, 16), power_of_two(heads.size - rank, 16) if rank else 0
        wide = main > 128  # such heads would not fit in the usual tile's registers
        at_once = max(PARTIAL_BYTES // (4 * sizes.splits * heads.query * shape.value_size), 1)
        out, merged = (
            gpu.empty(sizes.rows, heads.query * shape.value_size),
            max(gpu.tiles.values // 4 // main, 1),
        )
        for first in range(0, sizes.rows, at_once):
            rows = min(at_once, sizes.rows - first)
            parts, totals = (
                gpu.empty(sizes.splits, rows * heads.query, each) for each in (shape.value_size, 2)
            )
            grid = pieces(rows * shape.group, _QUERIES), sizes.splits, sizes.sequences * heads.key_value
            gpu.launch(
                attend_kernel, grid, queries, parts, totals, batch.sequences, batch.rows, batch.lists,
                layer_offset, first, first + rows, spec.score_scale, spec.window or 1 << 30,
                shape, _QUERIES, gpu.tiles.positions // (1 + wide), main, tail,
                num_warps=8 if wide else 4, num_stages=1, maxnreg=255,
            )  # fmt: skip
            gpu.launch(
                merge_kernel, (pieces(rows * heads.query, merged),), parts, totals, self._sinks, gates, out,
                batch.rows, first, first + rows, 0 if gates is None else gates.stride(0), shape, merged, main,
            )  # fmt: skip
        return out


class Attention:
    def __init__(self, gpu: Gpu, layer: int, spec: AttentionSpec) -> None:
        self._layer, self._spec, self._attend = layer, spec, _Attender(gpu, layer, spec)
        self._queries = Positioner(gpu, DeviceNorm.of(gpu, spec.query_norm), spec.rope)
        self._keys = Positioner(gpu, DeviceNorm.of(gpu, spec.key_norm), spec.rope)
        self._values = Positioner(gpu)

    def inject(self, keys_and_values: Tensor, batch: Batch, /) -> None:
        keys, values = keys_and_values.unflatten(1, (2, -1, self._spec.heads.size)).unbind(1)
        self._keys.store(keys, batch, batch.layers[self._layer])
        self._values.store(values, batch, batch.layers[self._layer], values=True)

    def __call__(self, qkv: Tensor, batch: Batch, /) -> Tensor:
        heads, step = self._spec.heads, 1 + self._spec.gated
        self.inject(qkv[:, step * heads.query * heads.size :], batch)
        queries = qkv.view(len(qkv), -1, heads.size)[:, : step * heads.query : step]
        return self._attend(self._queries.turned(queries, batch), batch, qkv if self._spec.gated else None)


class LatentAttention:
    def __init__(self, gpu: Gpu, layer: int, spec: LatentSpec) -> None:
        size = len(spec.norm.weight) + 2 * len(spec.rope.frequencies)
        self._layer, self._heads = layer, Heads(spec.heads, 1, size)
        self._attend = _Attender(gpu, layer, AttentionSpec(self._heads, scale=spec.scale))
        self._queries = Positioner(gpu, None, spec.rope)
        self._entries = Positioner(gpu, DeviceNorm.of(gpu, spec.norm), spec.rope)

    def __call__(self, queries: Tensor, entries: Tensor, batch: Batch, /) -> Tensor:
        self._entries.store(entries[:, None], batch, batch.layers[self._layer])
        by_head = queries.view(-1, self._heads.query, self._heads.size)
        return self._attend(self._queries.turned(by_head, batch), batch)
