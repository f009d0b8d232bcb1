"""The pieces of a decoder layer, under the names that checkpoints give them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-6
ROPE_BASE = 1e5


def linear(inputs: int, outputs: int, gain: float = 0.5) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def rotated(x: Tensor, positions: Tensor) -> Tensor:
    """`x` is [rows, heads, head size]."""
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * ROPE_BASE ** (-torch.arange(half, device=x.device) / half)
    (first, second), cos, sin = x.chunk(2, dim=-1), angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def attended(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """From [rows, heads, head size] each, and [queries, keys], to [queries, heads x head size]."""
    shared = (each.repeat_interleave(queries.shape[1] // keys.shape[1], dim=1) for each in (keys, values))
    q, k, v = (each.transpose(0, 1)[None] for each in (queries, *shared))
    return functional.scaled_dot_product_attention(q, k, v, mask)[0].transpose(0, 1).flatten(1)


class Mlp(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = linear(width, inner), linear(width, inner)
        self.down_proj = linear(inner, width, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return output
