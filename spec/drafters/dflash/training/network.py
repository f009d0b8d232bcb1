"""The drafter in torch, under z-lab's names. It fills many blocks of many texts in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.trainable.layers import EPSILON, Mlp, attended, linear, rotated
from spec.target.architectures.parts.config import Config


class Blocks(NamedTuple):
    """The blocks of one text."""

    taps: Tensor  # [context, taps x width]
    anchors: Tensor  # [blocks] positions
    inputs: Tensor  # [blocks, block size, width] embeddings


class _Layout(NamedTuple):
    positions: Tensor  # of every text's context rows, and then every text's block rows
    lengths: list[int]  # of each of those parts
    masks: list[Tensor]  # for each text, [block rows, context rows + block rows]


def _layout(texts: Sequence[Blocks], window: int) -> _Layout:
    contexts, blocks, masks = [], [], []
    for taps, anchors, inputs in texts:
        size, context = inputs.shape[1], torch.arange(len(taps), device=taps.device)
        own = (anchors[:, None] + torch.arange(size, device=taps.device)).ravel()
        start = anchors.repeat_interleave(size)
        # The anchor's own taps would give the first label away.
        seen = torch.cat([context < start[:, None], start == start[:, None]], dim=1)
        masks.append(seen & (own[:, None] - torch.cat([context, own]) < window) if window else seen)
        contexts.append(context)
        blocks.append(own)
    return _Layout(torch.cat(contexts + blocks), list(map(len, contexts + blocks)), masks)


class _Attention(nn.Module):
    def __init__(self, target: Config) -> None:
        super().__init__()
        self._heads = heads = target.heads
        self.q_proj = linear(target.width, heads.query * heads.size)
        self.k_proj = linear(target.width, heads.key_value * heads.size)
        self.v_proj = linear(target.width, heads.key_value * heads.size)
        self.o_proj = linear(heads.query * heads.size, target.width, gain=0.1)
        self.q_norm, self.k_norm = nn.RMSNorm(heads.size, EPSILON), nn.RMSNorm(heads.size, EPSILON)

    def forward(self, x: Tensor, context: Tensor, layout: _Layout) -> Tensor:
        heads, rows, texts = self._heads, torch.cat([context, x]), len(layout.masks)
        queries, keys, values = (
            each.unflatten(1, (-1, heads.size))
            for each in (self.q_proj(x), self.k_proj(rows), self.v_proj(rows))
        )
        queries = rotated(self.q_norm(queries.float()), layout.positions[len(context) :])
        keys = rotated(self.k_norm(keys.float()), layout.positions)
        by_part, outputs = [each.split(layout.lengths) for each in (keys, values)], []
        for text, (own, mask) in enumerate(
            zip(torch.split(queries, layout.lengths[texts:]), layout.masks, strict=True)
        ):
            seen_keys, seen_values = (torch.cat(parts[text::texts]) for parts in by_part)
            outputs.append(attended(own, seen_keys, seen_values, mask))
        output: Tensor = self.o_proj(torch.cat(outputs))
        return output


class _Layer(nn.Module):
    def __init__(self, target: Config, inner: int) -> None:
        super().__init__()
        width = target.width
        self.input_layernorm, self.post_attention_layernorm = (
            nn.RMSNorm(width, EPSILON),
            nn.RMSNorm(width, EPSILON),
        )
        self.self_attn = _Attention(target)
        self.mlp = Mlp(width, inner)

    def forward(self, x: Tensor, context: Tensor, layout: _Layout) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), context, layout)
        return torch.add(x, self.mlp(self.post_attention_layernorm(x)))


class Network(nn.Module):
    tap_scales: Tensor
    mask_token: Tensor

    def __init__(self, target: Config, taps: int, recipe: BlockRecipe) -> None:
        super().__init__()
        self._window = recipe.window
        # Taps differ in size by layer and by channel, which would leave the small ones unheard.
        self.register_buffer("tap_scales", torch.ones(taps * target.width))
        self.register_buffer("mask_token", torch.tensor(0))
        self.fc = linear(taps * target.width, target.width)
        self.hidden_norm, self.norm = nn.RMSNorm(target.width, EPSILON), nn.RMSNorm(target.width, EPSILON)
        inner = recipe.mlp_width or target.mlp_width
        self.layers = nn.ModuleList(_Layer(target, inner) for _ in range(recipe.layers))
        self.markov_head = nn.ParameterDict()
        if rank := recipe.markov_rank:
            self.markov_head["markov_w1"] = torch.randn(target.vocabulary_rows, rank)
            self.markov_head["markov_w2"] = torch.zeros(target.vocabulary_rows, rank)

    def forward(self, texts: Sequence[Blocks]) -> Tensor:
        """The normed hidden states, [blocks, block size, width]."""
        layout, inputs = _layout(texts, self._window), torch.cat([text.inputs for text in texts])
        context = self.hidden_norm(
            self.fc(torch.cat([text.taps for text in texts]) * self.tap_scales).float()
        )
        x = inputs.flatten(0, 1)
        for layer in self.layers:
            x = layer(x, context, layout)
        hidden: Tensor = self.norm(x)
        return hidden.view_as(inputs)

    def logits(self, hidden: Tensor, previous: Tensor, head: Tensor, columns: Tensor | slice) -> Tensor:
        """The logits of the tokens `columns`, for rows that each follow a `previous` token."""
        logits = hidden @ head[columns].T
        if self.markov_head:
            embedded = functional.embedding(previous, self.markov_head["markov_w1"])
            logits = logits + embedded @ self.markov_head["markov_w2"][columns].T
        return logits.float()

    def published(self) -> dict[str, Tensor]:
        """The weights as a checkpoint of z-lab's or DeepSpec's names them."""
        weights: dict[str, Tensor] = {
            f"{name.removesuffix('.weight')}.weight": value for name, value in self.named_parameters()
        }
        weights["fc.weight"] = self.fc.weight * self.tap_scales
        return {name: value.detach().cpu() for name, value in weights.items()}
