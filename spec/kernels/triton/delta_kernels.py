"""The gated delta rule. A pass saves each row's small update, and steps through a list of those.

A saved row is its raw channels, its convolved ones, and each head's decay and strength. A step is a saved
row, whether to start again from the committed state, the row of the output or -1, and where to store the
state or 0. Committing is the same steps without outputs.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from spec.kernels.triton.batch import (
    FINAL,
    KNOWN,
    LENGTH,
    PENDING,
    ROW_WORDS,
    SAVED,
    SAVED_STRIDE,
    SEQUENCE,
    SEQUENCE_WORDS,
    STATE,
    STEP_COUNT,
    STEPS,
    WINDOW,
)
from spec.kernels.triton.device import Pointer, Value
from spec.kernels.triton.rowwise import as_half, sigmoid, summed

STEP_WORDS = tl.constexpr(4)


class Shape(NamedTuple):
    key_heads: int
    heads: int
    key_size: int
    value_size: int
    filter_size: int
    grouped: bool
    channels: int
    state_size: int  # the heads' matrices, and then the last inputs
    saved_size: int
    input_size: int


@triton.jit
def _floats_at(address: Value) -> Pointer:
    return address.to(tl.pointer_type(tl.float32))


@triton.jit(do_not_specialize=["layer", "rows"])
def convolve_kernel(
    X: Pointer, plane_stride: Value, stride: Value, FILTERS: Pointer, RATES: Pointer, BIASES: Pointer,
    SEQUENCES: Pointer, ROWS: Pointer, LISTS: Pointer, layer: Value, rows: Value,
    S: tl.constexpr, PLANES: tl.constexpr, TILE: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """A row's WINDOW lists the rows before it: pending ones from 0, and committed inputs from -1 down."""
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE).to(tl.int64))[:, None]
    channel, own = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :], ROWS + row * ROW_WORDS
    live = tl.load(own + LENGTH, row < rows, 0) > 0
    record, pending = (
        SEQUENCES + tl.load(own + SEQUENCE, live, 0) * SEQUENCE_WORDS,
        tl.load(own + PENDING, live, 0),
    )
    saved = _floats_at(tl.load(record + SAVED)) + layer * tl.load(record + SAVED_STRIDE)
    inputs = _floats_at(tl.load(record + STATE)) + (layer + 1).to(tl.int64) * S.state_size
    known, window = tl.load(record + KNOWN), LISTS + tl.load(own + WINDOW, live, 0)
    inside, filters = live & (channel < S.channels), FILTERS + channel * S.filter_size
    raw = summed(X + row * stride + channel, inside, plane_stride, PLANES)
    mixed = raw * tl.load(filters + S.filter_size - 1, channel < S.channels, 0)
    for offset in tl.static_range(S.filter_size - 1):
        before = tl.load(window + offset, live, 0)
        earlier = tl.load(inputs + before * S.channels + channel, inside & (before < 0), 0)
        earlier += tl.load(
            saved + before * S.saved_size + channel, inside & (before >= 0) & (before < known), 0
        )
        fresh = X + (row - pending + before) * stride + channel
        earlier += summed(fresh, inside & (before >= known), plane_stride, PLANES)
        mixed += earlier * tl.load(filters + offset, channel < S.channels, 0)
    saved += pending * S.saved_size
    tl.store(saved + channel, raw, inside)
    tl.store(saved + S.channels + channel, mixed * sigmoid(mixed), inside)

    # The lanes of the first channels also take a head each.
    inside, pairs = live & (channel < S.heads), X + row * stride + S.input_size - 2 * S.heads + channel
    rise = summed(pairs, inside, plane_stride, PLANES) + tl.load(BIASES + channel, channel < S.heads, 0)
    softplus = tl.maximum(rise, 0) + tl.log(1 + tl.exp(-tl.abs(rise)))
    decay = tl.exp(tl.load(RATES + channel, channel < S.heads, 0) * softplus)
    tl.store(saved + 2 * S.channels + channel, decay, inside)
    strength = sigmoid(summed(pairs + S.heads, inside, plane_stride, PLANES))
    tl.store(saved + 2 * S.channels + S.heads + channel, strength, inside)


@triton.jit
def _recur(
    OUT: Pointer, record: Pointer, LISTS: Pointer, layer: Value, block: Value,
    S: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr, VALUES: tl.constexpr,
) -> None:  # fmt: skip
    """Its part of the state, [heads, keys, values], stays in registers."""
    head = block % (S.heads // HEADS) * HEADS + tl.arange(0, HEADS)[:, None, None]
    key = tl.arange(0, KEYS)[None, :, None]
    value = block // (S.heads // HEADS) * VALUES + tl.arange(0, VALUES)[None, None, :]
    is_key, is_value = key < S.key_size, value < S.value_size
    places = layer * S.state_size + (head * S.key_size + key) * S.value_size + value
    owner = head // (S.heads // S.key_heads) if S.grouped else head % S.key_heads
    queries, values = owner * S.key_size + key, head * S.value_size + value
    committed, steps = _floats_at(tl.load(record + STATE)), LISTS + tl.load(record + STEPS)
    rows = _floats_at(tl.load(record + SAVED)) + layer * tl.load(record + SAVED_STRIDE) + S.channels
    matrix = tl.full((HEADS, KEYS, VALUES), 0, tl.float32)
    for index in range(tl.load(record + STEP_COUNT).to(tl.int32)):
        step = steps + index * STEP_WORDS
        if tl.load(step + 1) != 0:
            matrix = tl.load(committed + places, is_key & is_value, 0)
        saved, out_row, target = rows + tl.load(step) * S.saved_size, tl.load(step + 2), tl.load(step + 3)
        keys = tl.load(saved + S.key_heads * S.key_size + queries, is_key, 0)
        keys *= tl.rsqrt(tl.sum(keys * keys, 1, True) + 1e-6)
        matrix *= tl.load(saved + S.channels + head)
        error = tl.load(saved + 2 * S.key_heads * S.key_size + values, is_value, 0) - tl.sum(
            keys * matrix, 1, True
        )
        matrix = tl.fma(keys, error * tl.load(saved + S.channels + S.heads + head), matrix)
        if out_row >= 0:
            query = tl.load(saved + queries, is_key, 0)
            query *= tl.rsqrt((tl.sum(query * query, 1, True) + 1e-6) * S.key_size)
            tl.store(
                OUT + out_row * S.heads * S.value_size + values, tl.sum(query * matrix, 1, True), is_value
            )
        if target != 0:
            tl.store(target.to(tl.pointer_type(tl.float32)) + places, matrix, is_key & is_value)
    if tl.load(record + FINAL) != 0:
        tl.store(committed + places, matrix, is_key & is_value)


@triton.jit
def _remember(
    record: Pointer, LISTS: Pointer, layer: Value, block: Value, S: tl.constexpr, CHANNELS: tl.constexpr
) -> None:  # fmt: skip
    """Writes the last inputs of each state that `_recur` stores. The sequence's own goes last."""
    channel = block * CHANNELS + tl.arange(0, CHANNELS)
    inside, ends = channel < S.channels, (layer + 1) * S.state_size + channel
    state, steps = tl.load(record + STATE), LISTS + tl.load(record + STEPS)
    rows = _floats_at(tl.load(record + SAVED)) + layer * tl.load(record + SAVED_STRIDE)
    count = tl.load(record + STEP_COUNT).to(tl.int32)
    for index in range(tl.where(tl.load(record + FINAL) != 0, count + 1, 0)):
        target = tl.where(index < count, tl.load(steps + index * STEP_WORDS + 3, index < count, 0), state)
        if target != 0:
            for back in tl.static_range(1 - S.filter_size, 0):
                before = tl.minimum(index + 1, count) + back
                if before < 0:
                    values = tl.load(_floats_at(state) + ends + before * S.channels, inside)
                else:
                    values = tl.load(
                        rows + tl.load(steps + before * STEP_WORDS) * S.saved_size + channel, inside
                    )
                tl.debug_barrier()  # these may be moving along in place
                tl.store(_floats_at(target) + ends + back * S.channels, values, inside)


@triton.jit(do_not_specialize=["first_layer", "layers"])
def recur_kernel(
    OUT: Pointer, SEQUENCES: Pointer, LISTS: Pointer, first_layer: Value, layers: Value,
    S: tl.constexpr, BLOCKS: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr, VALUES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The first BLOCKS programs take the matrices, and the others the last inputs."""
    layer = (first_layer + tl.program_id(1) % layers).to(tl.int64)
    record = SEQUENCES + tl.program_id(1) // layers * SEQUENCE_WORDS
    if tl.program_id(0) < BLOCKS:
        _recur(OUT, record, LISTS, layer, tl.program_id(0), S, HEADS, KEYS, VALUES)
    else:
        _remember(record, LISTS, layer, tl.program_id(0) - BLOCKS, S, CHANNELS)


@triton.jit(do_not_specialize=["count"])
def gate_kernel(
    READ: Pointer, X: Pointer, plane_stride: Value, stride: Value, NORM: Pointer, ROWS: Pointer, OUT: Pointer,
    count: Value, epsilon: Value, S: tl.constexpr, PLANES: tl.constexpr,
    HEADS: tl.constexpr, VALUES: tl.constexpr,
) -> None:  # fmt: skip
    index = (tl.program_id(0) * HEADS + tl.arange(0, HEADS).to(tl.int64))[:, None]
    row, value = index // S.heads, tl.arange(0, VALUES)[None, :]
    inside, live = (
        (index < count) & (value < S.value_size),
        tl.load(ROWS + row * ROW_WORDS + LENGTH, index < count, 0) > 0,
    )
    out = tl.load(READ + index * S.value_size + value, inside & live, 0)
    out *= tl.rsqrt(tl.sum(out * out, 1) / S.value_size + epsilon)[:, None]
    gates = X + row * stride + S.channels + index % S.heads * S.value_size + value
    gate = summed(gates, inside, plane_stride, PLANES)
    out *= tl.load(NORM + value, value < S.value_size, 0) * gate * sigmoid(gate)
    tl.store(OUT + index * S.value_size + value, as_half(out), inside)
