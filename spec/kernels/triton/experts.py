"""Routing, and products grouped by expert. The host never learns the choice, unless it must send experts."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import Norm, Routing
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces, power_of_two
from spec.kernels.triton.products import Family, Groups, add_mlp, multiply, multiply_grouped
from spec.kernels.triton.rowwise import DeviceNorm, Operand, finish, prepare, sigmoid, tile_of
from spec.kernels.triton.weights import Matrix

_SCANNED = 256  # choices at a time


@triton.jit(do_not_specialize=["rows"])
def route_kernel(
    LOGITS: Pointer, BIAS: Pointer, CHOSEN: Pointer, WEIGHTS: Pointer, rows: Value, scale: Value,
    EXPERTS: tl.constexpr, USED: tl.constexpr, GROUPS: tl.constexpr, GROUPS_USED: tl.constexpr,
    SIGMOID: tl.constexpr, NORMALISED: tl.constexpr,
    ROWS: tl.constexpr, LANES: tl.constexpr, PICKS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    expert, pick = tl.arange(0, LANES)[None, :], tl.arange(0, PICKS)[None, :]
    logits = tl.load(LOGITS + row * EXPERTS + expert, (row < rows) & (expert < EXPERTS), -1e30)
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


@triton.jit(do_not_specialize=["most"])
def list_kernel(COUNTS: Pointer, ACTIVE: Pointer, experts: Value, most: Value, LANES: tl.constexpr) -> None:
    expert = tl.arange(0, LANES)
    used = tl.load(COUNTS + expert, expert < experts, 0) > 0
    tl.store(ACTIVE + tl.cumsum(used.to(tl.int32), 0) - 1, expert, used)
    tl.store(ACTIVE + expert, -1, (expert >= tl.sum(used.to(tl.int32), 0)) & (expert < most))


@triton.jit(do_not_specialize=["rows"])
def blend_kernel(
    SUMS: Pointer, SCALES: Pointer, WEIGHTS: Pointer, X: Pointer, OUT: Pointer, rows: Value, width: Value,
    USED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    out = tl.load(X + row * width + column, inside, 0)
    for index in range(USED):
        choice = row * USED + index
        weight = tl.load(WEIGHTS + choice, row < rows, 0) * tl.load(SCALES + choice, row < rows, 0)
        out += weight * tl.load(SUMS + choice * width + column, inside, 0)
    tl.store(OUT + row * width + column, out, inside)


class SharedExperts:
    def __init__(self, gpu: Gpu, norm: Norm, shared: Sequence[Sequence[Matrix]], gate: Matrix | None) -> None:
        self._gpu, self.norm, self._shared, self._gate = gpu, DeviceNorm.of(gpu, norm), shared, gate

    def add(self, x: Operand, out: Tensor) -> Tensor:
        gate = finish(self._gpu, multiply([self._gate], x), x.scales) if self._gate else None
        for matrices in self._shared:
            out = add_mlp(self._gpu, matrices, x, out, gate)
        return out

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.add(prepare(self._gpu, x, self.norm), residual)


class Experts:
    def __init__(
        self,
        gpu: Gpu,
        router: Matrix,
        routing: Routing,
        routed: Sequence[Sequence[Matrix]],
        shared: SharedExperts,
    ) -> None:
        self._gpu, self._router, self._routing, self._shared = gpu, router, routing, shared
        self._bias = None if routing.bias is None else gpu.send(routing.bias)
        self._count, self._families = len(routed), [Family.of(part) for part in zip(*routed, strict=True)]

    def _route(self, x: Operand) -> tuple[Groups, Tensor]:
        """Choice j of row r is row `r * used + j` of the groups, and of the weights."""
        gpu, routing, rows, count = self._gpu, self._routing, len(x.values), self._count
        choices, lanes = rows * routing.used, power_of_two(count, 2)
        logits, tile = (
            finish(gpu, multiply([self._router], x), x.scales),
            max(gpu.tiles.values // 4 // lanes, 1),
        )
        chosen, weights = gpu.empty(choices, dtype=torch.int32), gpu.empty(choices)
        gpu.launch(
            route_kernel, (pieces(rows, tile),), logits, self._bias, chosen, weights, rows,
            float(routing.scale), count, routing.used, routing.groups, routing.groups_used,
            routing.sigmoid, routing.normalised, tile, lanes, power_of_two(routing.used, 2),
        )  # fmt: skip
        shapes = (min(count, choices),), (count,), (count, rows)
        active, counts, members = (gpu.empty(*shape, dtype=torch.int32) for shape in shapes)
        tile = gpu.tiles.values // _SCANNED
        gpu.launch(
            group_kernel,
            (pieces(count, tile),),
            chosen,
            counts,
            members,
            choices,
            rows,
            count,
            tile,
            _SCANNED,
        )
        gpu.launch(list_kernel, (1,), counts, active, count, len(active), lanes)
        listed = None
        if self._families[0].stack.data is None:
            listed = [int(expert) for expert in gpu.fetch([active])[0] if expert >= 0]
        return Groups(active, counts, members, choices, listed), weights

    def __call__(self, x: Tensor) -> Tensor:
        gpu, (rows, width), used = self._gpu, x.shape, self._routing.used
        if not rows:
            return x
        operand = prepare(gpu, x, self._shared.norm)
        groups, weights = self._route(operand)
        expected = min(rows, 2 * pieces(rows * used, self._count))
        sums = multiply_grouped(self._families[:2], operand, groups, expected)
        inner = prepare(gpu, finish(gpu, sums, operand.scales, activation="silu"))
        sums = multiply_grouped(self._families[2:], inner, groups, expected)
        out, tile = gpu.empty(rows, width), tile_of(gpu, width)
        grid = pieces(rows, tile[0]), pieces(width, tile[1])
        gpu.launch(blend_kernel, grid, sums, inner.scales, weights, x, out, rows, width, used, *tile)
        return self._shared.add(operand, out)
