"""Attention over paged caches, for chains and trees, with keys and values or with latents.

A program takes a key head and a tile of (row, query head) pairs, which all share each key that it reads.
Sums go over logical positions in fixed tiles and splits, with a node's ancestors in the lanes that they will
have once committed. So a row's result does not depend on what shares its pass.

A running softmax is its best score, its total weight and its blend of values.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from spec.kernels.triton.batch import (
    COMMITTED,
    FIRST_ROW,
    FRESH,
    IS_CHAIN,
    LENGTH,
    PATH,
    ROW_WORDS,
    SEQUENCE_WORDS,
)
from spec.kernels.triton.device import Pointer, Value
from spec.kernels.triton.rowwise import as_half, sigmoid, summed

# What a program takes of the context's splits. After OWN, `merge_kernel` joins them.
ONLY, OWN, ALL = map(tl.constexpr, range(3))
_NONE = tl.constexpr(1 << 30)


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
    pages: int  # the field that lists them
    split: int
    sight: int  # the field that says how many positions a row sees
    scale: float
    soft_cap: float
    window: int
    gate_planes: int
    positions: int  # in a tile
    main: int  # lanes for a value
    tail: int  # lanes for the rest of a latent's key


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


@triton.jit
def _nothing(PAIRS: tl.constexpr, S: tl.constexpr) -> Value:
    return (
        tl.full((PAIRS,), -1e30, tl.float32),
        tl.full((PAIRS,), 0, tl.float32),
        tl.full((PAIRS, S.main), 0, tl.float32),
    )


@triton.jit
def _with_tile(
    softmax: Value, queries: Value, seats: Value, valid: Value, position: Value, earliest: Value,
    sight: Value, key_head: Value, S: tl.constexpr,
) -> Value:  # fmt: skip
    """Take in the entries at some addresses. For a pair that sees none of them, no bit changes."""
    best, total, blend = softmax
    key = seats + key_head * S.key_bytes
    keys = _entries(key, valid, 0, S.value_size, S.size, S.key_bits, S.main)
    scores = tl.dot(queries[0], tl.trans(keys))
    if S.tail > 0:
        turned = _entries(key, valid, S.value_size, S.size, S.size, S.key_bits, S.tail)
        scores, values = tl.dot(queries[1], tl.trans(turned), scores), keys
    else:
        value = seats + S.heads // S.group * S.key_bytes + key_head * S.value_bytes
        values = _entries(value, valid, 0, S.size, S.size, S.value_bits, S.main)
    scores *= S.scale
    if S.soft_cap > 0:
        scores = S.soft_cap * (2 * sigmoid(2 * scores / S.soft_cap) - 1)
    visible = position[None, :] < sight[:, None]
    if S.window > 0:
        visible &= position[None, :] >= earliest[:, None]
    raised = tl.maximum(best, tl.max(tl.where(visible, scores, -1e30), 1))
    weights, fading = tl.where(visible, tl.exp(scores - raised[:, None]), 0), tl.exp(best - raised)
    # Integers add up the same in any order, and the order depends on the number of pairs.
    weight = tl.sum((weights * 16777216).to(tl.int32), 1).to(tl.float32) * (1 / 16777216)
    return raised, total * fading + weight, tl.dot(weights.to(tl.float16), values, blend * fading[:, None])


@triton.jit
def _of_split(
    split: Value, queries: Value, record: Pointer, own: Pointer, sight: Value, LISTS: Pointer,
    layer_offset: Value, key_head: Value, S: tl.constexpr,
) -> Value:  # fmt: skip
    softmax, lane = _nothing(sight.shape[0], S), tl.arange(0, S.positions)
    begin, limit = split * S.split, tl.minimum(tl.max(sight, 0), (split + 1) * S.split)
    earliest = sight
    if S.window > 0:
        earliest = tl.load(own + LENGTH, sight > 0, _NONE).to(tl.int32) - S.window
        begin = tl.maximum(begin, tl.maximum(tl.min(earliest, 0), 0) // S.positions * S.positions)
    committed, pages = tl.load(record + COMMITTED).to(tl.int32), LISTS + tl.load(record + S.pages)
    is_chain = tl.load(record + IS_CHAIN) != 0
    common = tl.where(is_chain, limit, tl.minimum(limit, committed // S.positions * S.positions))
    for first in range(begin, common, S.positions):
        seats = (
            tl.load(pages + first // S.page_seats)
            + layer_offset
            + (first % S.page_seats + lane) * S.seat_bytes
        )
        softmax = _with_tile(
            softmax, queries, seats, first + lane < limit, first + lane, earliest, sight, key_head, S
        )

    # In the last tiles, a tree's paths take turns.
    paths = tl.load(own + PATH, tl.minimum(sight, limit) > common, _NONE).to(tl.int32)
    path = tl.min(paths, 0)
    while path < _NONE:
        seen = tl.where(paths == path, sight, 0)
        end = tl.minimum(tl.max(seen, 0), limit)
        for first in tl.range(tl.maximum(begin, common), end, S.positions, num_stages=1):
            position = first + lane
            drafted = (position >= committed) & (position < end)
            seat = tl.where(drafted, tl.load(LISTS + path + position - committed, drafted, 0), position)
            seats = tl.load(pages + seat // S.page_seats, position < end, 0)
            seats += layer_offset + seat % S.page_seats * S.seat_bytes
            softmax = _with_tile(
                softmax, queries, seats, position < end, position, earliest, seen, key_head, S
            )
        path = tl.min(tl.where(paths > path, paths, _NONE), 0)
    return softmax


@triton.jit
def _start(SINKS: Pointer, head: Value, S: tl.constexpr) -> Value:
    best, total, blend = _nothing(head.shape[0], S)
    if SINKS is not None:
        best, total = tl.load(SINKS + head), total + 1
    return best, total, blend


@triton.jit
def _joined(first: Value, second: Value) -> Value:
    best = tl.maximum(first[0], second[0])
    fading, weight = tl.exp(first[0] - best), tl.exp(second[0] - best)
    return (
        best,
        first[1] * fading + second[1] * weight,
        first[2] * fading[:, None] + second[2] * weight[:, None],
    )


@triton.jit
def _finish(
    softmax: Value, gates: Value, OUT: Pointer, row: Value, head: Value, live: Value, S: tl.constexpr
) -> None:
    row, channel = row.to(tl.int64), tl.arange(0, S.main)[None, :]
    out, inside = (
        softmax[2] * (1 / tl.maximum(softmax[1], 1e-30))[:, None],
        live[:, None] & (channel < S.value_size),
    )
    if S.gate_planes > 0:
        own = gates[0] + row * gates[2] + (2 * head + 1) * S.size
        out *= sigmoid(summed(own[:, None] + channel, inside, gates[1], S.gate_planes))
    tl.store(OUT + ((row * S.heads + head) * S.value_size)[:, None] + channel, as_half(out), inside)


@triton.jit(do_not_specialize=["layer_offset", "rows"])
def attend_kernel(
    QUERIES: Pointer, SINKS: Pointer, gates: Value, OUT: Pointer, TOTALS: Pointer,
    SEQUENCES: Pointer, ROWS: Pointer, LISTS: Pointer, layer_offset: Value, rows: Value,
    S: tl.constexpr, PAIRS: tl.constexpr, SPLITS: tl.constexpr,
) -> None:  # fmt: skip
    split, key_head = tl.program_id(1), tl.program_id(2) % (S.heads // S.group)
    record = SEQUENCES + tl.program_id(2) // (S.heads // S.group) * SEQUENCE_WORDS
    pair = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    row, head = (
        tl.load(record + FIRST_ROW).to(tl.int32) + pair // S.group,
        key_head * S.group + pair % S.group,
    )
    live, own = pair // S.group < tl.load(record + FRESH), ROWS + row * ROW_WORDS
    sight = tl.load(own + S.sight, live, 0).to(tl.int32)
    if split * S.split < tl.max(sight if SPLITS == OWN else live.to(tl.int32), 0):
        channel, start = tl.arange(0, S.main)[None, :], QUERIES + ((row * S.heads + head) * S.size)[:, None]
        queries: Value = (tl.load(start + channel, live[:, None] & (channel < S.value_size), 0),)
        if S.tail > 0:
            rest = S.value_size + tl.arange(0, S.tail)[None, :]
            queries += (tl.load(start + rest, live[:, None] & (rest < S.size), 0),)
        if SPLITS == ALL:
            softmax = _start(SINKS, head, S)
            for each in range(tl.cdiv(tl.max(sight, 0), S.split)):
                softmax = _joined(
                    softmax, _of_split(each, queries, record, own, sight, LISTS, layer_offset, key_head, S)
                )
        else:
            softmax = _of_split(split, queries, record, own, sight, LISTS, layer_offset, key_head, S)
        if SPLITS == OWN:
            place = (split * rows + row).to(tl.int64) * S.heads + head
            tl.store(TOTALS + 2 * place, softmax[0], live)
            tl.store(TOTALS + 2 * place + 1, softmax[1], live)
            tl.store(
                OUT + place[:, None] * S.value_size + channel,
                softmax[2],
                live[:, None] & (channel < S.value_size),
            )
        else:
            _finish(
                _joined(_start(SINKS, head, S), softmax) if SPLITS == ONLY else softmax,
                gates,
                OUT,
                row,
                head,
                live,
                S,
            )


@triton.jit(do_not_specialize=["rows"])
def merge_kernel(
    PARTS: Pointer, TOTALS: Pointer, SINKS: Pointer, gates: Value, OUT: Pointer, ROWS: Pointer, rows: Value,
    S: tl.constexpr, PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    pair, channel = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS), tl.arange(0, S.main)[None, :]
    row, head = pair // S.heads, pair % S.heads
    sight = tl.load(ROWS + row * ROW_WORDS + S.sight, row < rows, 0).to(tl.int32)
    softmax = _start(SINKS, head, S)
    for first in tl.range(0, tl.max(sight, 0), S.split, num_stages=4):
        place, seen = pair.to(tl.int64) + first // S.split * rows * S.heads, first < sight
        part = tl.load(
            PARTS + place[:, None] * S.value_size + channel, seen[:, None] & (channel < S.value_size), 0
        )
        best, total = tl.load(TOTALS + 2 * place, seen, -1e30), tl.load(TOTALS + 2 * place + 1, seen, 0)
        softmax = _joined(softmax, (best, total, part))
    _finish(softmax, gates, OUT, row, head, row < rows, S)
