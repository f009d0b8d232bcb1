"""Operations that take each row by itself."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear, silu

from spec.kernels.operations import Activation, Norm, Rope, Routing
from spec.kernels.stored import Floats


def rms_norm(x: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return x
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.epsilon) * torch.tensor(norm.weight)


def rotate(x: Tensor, rope: Rope | None, positions: Tensor) -> Tensor:
    """`x` is [rows, heads, size], and `positions` is each row's time, row and column."""
    if rope is None:
        return x
    pairs, start = len(rope.frequencies), rope.first_channel
    angles = positions[:, None, list(rope.axes or [0])] * torch.tensor(rope.frequencies, device=x.device)
    cosine, sine = angles.cos() * rope.magnitude, angles.sin() * rope.magnitude
    end = start + 2 * pairs
    first = slice(start, end, 2) if rope.adjacent_pairs else slice(start, start + pairs)
    second = slice(start + 1, end, 2) if rope.adjacent_pairs else slice(start + pairs, end)
    turned = x.clone()
    turned[..., first] = x[..., first] * cosine - x[..., second] * sine
    turned[..., second] = x[..., first] * sine + x[..., second] * cosine
    return turned


def turned_back(keys: Tensor, rope: Rope, count: int) -> Tensor:
    """Cached keys as they would be `count` positions earlier."""
    return rotate(keys, replace(rope, magnitude=1.0), torch.full((1, 3), -count, device=keys.device))


def gated(gate: Tensor, up: Tensor, activation: Activation) -> Tensor:
    if activation == "clamped":
        gate = gate.clamp(max=7)
        return gate * (1.702 * gate).sigmoid() * (1 + up.clamp(-7, 7))
    return (gelu(gate, approximate="tanh") if activation == "gelu" else silu(gate)) * up


def mlp(
    x: Tensor, matrices: Sequence[Tensor], activation: Activation, biases: Sequence[Floats] | None = None
) -> Tensor:
    (gate, up, down), added = matrices, [None] * 3 if biases is None else [*map(torch.tensor, biases)]
    return linear(gated(linear(x, gate, added[0]), linear(x, up, added[1]), activation), down, added[2])


def route(logits: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    """Each row's experts and their weights, [rows, used]."""
    scores = logits.sigmoid() if routing.sigmoid else logits.softmax(dim=-1)
    merits = scores if routing.bias is None else scores + torch.tensor(routing.bias)
    grouped = merits.reshape(len(merits), routing.groups, merits.shape[1] // routing.groups)
    ranks = grouped.sort(descending=True).values[..., : 1 + routing.sigmoid].sum(dim=-1)
    left_out = ranks.argsort(descending=True)[:, routing.groups_used :]
    grouped = grouped.scatter(1, left_out[..., None].expand(-1, -1, grouped.shape[2]), -torch.inf)
    chosen = grouped.flatten(1).topk(routing.used).indices
    weights = scores.gather(1, chosen)
    if routing.normalised:
        weights = weights / (weights.sum(dim=1, keepdim=True) + 1e-20)
    return chosen, weights * routing.scale
