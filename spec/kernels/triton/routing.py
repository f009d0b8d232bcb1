"""Chooses each row's experts, and lists each expert's rows."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import ExpertsSpec
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.rowwise import Rows, sigmoid, summed

_SCANNED = 256  # choices at a time


@triton.jit(do_not_specialize=["rows"])
def route_kernel(
    LOGITS: Pointer, plane_stride: Value, stride: Value, LOGIT_BIAS: Pointer, BIAS: Pointer, SCALES: Pointer,
    CHOSEN: Pointer, WEIGHTS: Pointer, rows: Value, scale: Value, PLANES: tl.constexpr,
    EXPERTS: tl.constexpr, USED: tl.constexpr, GROUPS: tl.constexpr, GROUPS_USED: tl.constexpr,
    SIGMOID: tl.constexpr, NORMALISED: tl.constexpr,
    ROWS: tl.constexpr, LANES: tl.constexpr, PICKS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    expert, pick = tl.arange(0, LANES)[None, :], tl.arange(0, PICKS)[None, :]
    logits = summed(LOGITS + row * stride + expert, (row < rows) & (expert < EXPERTS), plane_stride, PLANES)
    if LOGIT_BIAS is not None:
        logits += tl.load(LOGIT_BIAS + expert, expert < EXPERTS, 0)
    logits = tl.where(expert < EXPERTS, logits, -1e30)
    if SIGMOID:
        scores = sigmoid(logits)
    else:
        scores = tl.exp(logits - tl.max(logits, 1)[:, None])
        scores /= tl.sum(scores, 1)[:, None]
    merits = scores
    if BIAS is not None:
        merits += tl.load(BIAS + expert, expert < EXPERTS, 0)
    # A damaged model's NaN must still choose real experts, each once.
    merits = tl.where(expert < EXPERTS, tl.where(merits > -1e20, merits, -1e20), -1e30)
    if GROUPS_USED < GROUPS:
        group, ranks = expert // (EXPERTS // GROUPS), tl.full((ROWS, LANES), -1e30, tl.float32)
        for index in range(GROUPS):
            own = tl.where(group == index, merits, -1e30)
            rank = tl.max(own, 1)[:, None]
            if SIGMOID and EXPERTS > GROUPS:
                best = tl.min(tl.where(own == rank, expert, LANES), 1)[:, None]
                rank += tl.max(tl.where(expert == best, -1e30, own), 1)[:, None]
            ranks = tl.where(group == index, rank, ranks)
        allowed = tl.full((ROWS, LANES), -1e30, tl.float32)
        for _ in range(GROUPS_USED):
            leader = tl.min(tl.where(ranks == tl.max(ranks, 1)[:, None], group, LANES), 1)[:, None]
            allowed = tl.where(group == leader, merits, allowed)
            ranks = tl.where(group == leader, -1e30, ranks)
        merits = allowed
    chosen, weights = tl.full((ROWS, PICKS), 0, tl.int32), tl.full((ROWS, PICKS), 0, tl.float32)
    for index in range(USED):
        first = tl.min(tl.where(merits == tl.max(merits, 1)[:, None], expert, LANES), 1)[:, None]
        chosen = tl.where(pick == index, first, chosen)
        weights = tl.where(pick == index, tl.sum(tl.where(expert == first, scores, 0), 1)[:, None], weights)
        merits = tl.where(expert == first, -1e30, merits)
    if NORMALISED:
        weights /= tl.sum(weights, 1)[:, None] + 1e-20
    if SCALES is not None:
        weights *= tl.load(SCALES + chosen)
    tl.store(CHOSEN + row * USED + pick, chosen, (row < rows) & (pick < USED))
    tl.store(WEIGHTS + row * USED + pick, weights * scale, (row < rows) & (pick < USED))


@triton.jit(do_not_specialize=["choices", "capacity"])
def group_kernel(
    CHOSEN: Pointer, COUNTS: Pointer, MEMBERS: Pointer, choices: Value, capacity: Value, experts: Value,
    EXPERTS: tl.constexpr, SCANNED: tl.constexpr,
) -> None:  # fmt: skip
    expert = tl.program_id(0) * EXPERTS + tl.arange(0, EXPERTS)
    counts = tl.full((EXPERTS,), 0, tl.int32)
    for first in range(0, choices, SCANNED):
        choice = first + tl.arange(0, SCANNED)[None, :]
        own = tl.load(CHOSEN + choice, choice < choices, -1) == expert[:, None]
        places = counts[:, None] + tl.cumsum(own.to(tl.int32), 1) - 1
        tl.store(MEMBERS + expert[:, None] * capacity + places, choice, own)
        counts += tl.sum(own.to(tl.int32), 1)
    tl.store(COUNTS + expert, counts, expert < experts)


class Choices(NamedTuple):
    """Both are [rows, experts used]."""

    experts: Tensor
    weights: Tensor

    def members(self, gpu: Gpu, experts: int) -> tuple[Tensor, Tensor]:
        """How many choices each expert has, and which they are: [experts, rows]."""
        rows, tile = len(self.experts), gpu.tiles.values // _SCANNED
        counts, members = gpu.empty(experts, dtype=torch.int32), gpu.empty(experts, rows, dtype=torch.int32)
        gpu.launch(
            group_kernel, (pieces(experts, tile),),
            self.experts, counts, members, self.experts.numel(), rows, experts, tile, _SCANNED,
        )  # fmt: skip
        return counts, members


class Chooser:
    def __init__(self, gpu: Gpu, spec: ExpertsSpec) -> None:
        self._gpu, self._routing = gpu, spec.routing
        vectors = spec.router_bias, spec.routing.bias, spec.expert_scales
        self._vectors = [None if each is None else gpu.send(each) for each in vectors]

    def __call__(self, logits: Rows) -> Choices:
        gpu, routing, rows, lanes = self._gpu, self._routing, len(logits), power_of_two(logits.width, 2)
        choices = Choices(gpu.empty(rows, routing.used, dtype=torch.int32), gpu.empty(rows, routing.used))
        tile = max(gpu.tiles.values // 8 // lanes, 1)
        # With one warp, none of its many reductions needs a barrier.
        gpu.launch(
            route_kernel, (pieces(rows, tile),), *logits.source, *self._vectors, *choices, rows,
            float(routing.scale), len(logits.planes), logits.width, routing.used, routing.groups,
            routing.groups_used, routing.sigmoid, routing.normalised, tile, lanes,
            power_of_two(routing.used, 2), num_warps=1,
        )  # fmt: skip
        return choices
