"""Operations that take each row by itself."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from spec.kernels.backend import Norm, Routing


def rms_norm(x: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return x
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.epsilon) * torch.tensor(norm.weight)


def rotate(x: Tensor, cosine: Tensor, sine: Tensor, adjacent_pairs: bool) -> Tensor:
    """x is [rows, heads, size]; cosine and sine are [rows, 1, pairs]."""
    pairs = cosine.shape[-1]
    first = slice(0, 2 * pairs, 2) if adjacent_pairs else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if adjacent_pairs else slice(pairs, 2 * pairs)
    turned = x.clone()
    turned[..., first] = x[..., first] * cosine - x[..., second] * sine
    turned[..., second] = x[..., first] * sine + x[..., second] * cosine
    return turned


def mlp(x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    gate, up, down = matrices
    return (silu(x @ gate.T) * (x @ up.T)) @ down.T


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
