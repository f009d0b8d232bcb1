"""The head in torch, under SpecForge's names. It unrolls many chains of many texts together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spec.drafters.eagle3.training.recipe import UnrolledRecipe
from spec.drafters.trainable.layers import EPSILON, Mlp, attended, linear, rotated
from spec.kernels.operations import Heads
from spec.support.tensor_files import Tensors
from spec.target.architectures.parts.config import Config


class Text(NamedTuple):
    """Row i pairs the taps of position i with token i + 1."""

    taps: Tensor  # [rows, taps x width]
    embedded: Tensor  # [rows, width]
    roots: Tensor  # [chains]: the rows that they start at


def head_sizes(target: Config, recipe: UnrolledRecipe) -> Config:
    """The target's, but transformers refuses a Llama whose number of heads does not divide its width."""
    heads = target.heads
    fitting = (n for n in range(heads.query, 0, -heads.key_value) if target.width % n == 0)
    heads = Heads(next(fitting, heads.query), heads.key_value, heads.size)
    return replace(target, heads=heads, mlp_width=recipe.mlp_width or target.mlp_width)


class _Attention(nn.Module):
    def __init__(self, sizes: Config) -> None:
        super().__init__()
        self._heads = heads = sizes.heads
        self.q_proj = linear(2 * sizes.width, heads.query * heads.size)
        self.k_proj = linear(2 * sizes.width, heads.key_value * heads.size, gain=1)
        self.v_proj = linear(2 * sizes.width, heads.key_value * heads.size, gain=1)
        self.o_proj = linear(heads.query * heads.size, sizes.width)
        # A row learns its own token only by attending to itself, so each group's first head starts out so.
        with torch.no_grad():
            keys = self.k_proj.weight.view(heads.key_value, heads.size, -1)
            self.q_proj.weight.view(heads.key_value, -1, *keys.shape[1:])[:, 0] = keys

    def _by_head(self, x: Tensor) -> Tensor:
        return x.view(len(x), -1, self._heads.size)

    def queries(self, inputs: Tensor, positions: Tensor) -> Tensor:
        return rotated(self._by_head(self.q_proj(inputs)), positions)

    def entries(self, inputs: Tensor, positions: Tensor) -> Tensor:
        """[rows, 2, heads, head size]: the keys and the values."""
        keys = rotated(self._by_head(self.k_proj(inputs)), positions)
        return torch.stack([keys, self._by_head(self.v_proj(inputs))], dim=1)


class _Layer(nn.Module):
    def __init__(self, sizes: Config) -> None:
        super().__init__()
        self.input_layernorm, self.hidden_norm, self.post_attention_layernorm = (
            nn.RMSNorm(sizes.width, EPSILON) for _ in range(3)
        )
        self.self_attn, self.mlp = _Attention(sizes), Mlp(sizes.width, sizes.mlp_width)

    def inputs(self, embedded: Tensor, states: Tensor) -> Tensor:
        return torch.cat([self.input_layernorm(embedded), self.hidden_norm(states)], dim=1)

    def outputs(self, states: Tensor, read: Tensor) -> Tensor:
        x = states + self.self_attn.o_proj(read)
        return torch.add(x, self.mlp(self.post_attention_layernorm(x)))


def _mask(text: Text, steps: int) -> Tensor:
    """A chain sees the text's rows before its root, and then its own row of each step so far."""
    device = text.roots.device
    own = torch.eye(len(text.roots), dtype=torch.bool, device=device)
    return torch.cat([torch.arange(len(text.taps), device=device) < text.roots[:, None], *[own] * steps], 1)


class Network(nn.Module):
    tap_scales: Tensor
    token_ids: Tensor  # of the head's rows, in order

    def __init__(self, target: Config, taps: int, recipe: UnrolledRecipe) -> None:
        super().__init__()
        self.sizes = sizes = head_sizes(target, recipe)
        rows = min(recipe.draft_vocab_size, sizes.vocabulary_rows)
        self.register_buffer("tap_scales", torch.ones(taps * sizes.width))
        self.register_buffer("token_ids", torch.arange(rows))
        self.fc, self.midlayer = linear(taps * sizes.width, sizes.width), _Layer(sizes)
        self.norm, self.lm_head = nn.RMSNorm(sizes.width, EPSILON), linear(sizes.width, rows)

    def forward(self, texts: Sequence[Text], embedded: Tensor) -> Tensor:
        """The logits, [chains, steps, rows of the head]. `embedded` has each step's token."""
        layer, attention = self.midlayer, self.midlayer.self_attn
        rows, chains = [len(text.taps) for text in texts], [len(text.roots) for text in texts]
        fused = self.fc(torch.cat([text.taps for text in texts]) * self.tap_scales).float()
        positions = torch.cat([torch.arange(count, device=fused.device) for count in rows])
        inputs = layer.inputs(torch.cat([text.embedded for text in texts]), fused)
        caches = list(torch.split(attention.entries(inputs, positions), rows))

        roots, outputs = torch.cat([text.roots for text in texts]), []
        states = torch.cat([own[text.roots] for own, text in zip(fused.split(rows), texts, strict=True)])
        for step in range(embedded.shape[1]):
            inputs, read = layer.inputs(embedded[:, step], states), []
            queries = torch.split(attention.queries(inputs, roots + step), chains)
            for index, added in enumerate(torch.split(attention.entries(inputs, roots + step), chains)):
                caches[index] = cache = torch.cat([caches[index], added])
                keys, values = cache.unbind(1)
                read.append(attended(queries[index], keys, values, _mask(texts[index], step + 1)))
            outputs.append(states := layer.outputs(states, torch.cat(read)))
        logits: Tensor = self.lm_head(self.norm(torch.stack(outputs, dim=1)))
        return logits.float()

    def published(self) -> Tensors:
        """The tensors of SpecForge's checkpoint, which leaves the embedding to the target."""
        ids = self.token_ids.cpu()
        tensors: Tensors = {**dict(self.named_parameters()), "fc.weight": self.fc.weight * self.tap_scales}
        tensors["d2t"] = ids - torch.arange(len(ids))
        tensors["t2d"] = torch.isin(torch.arange(self.sizes.vocabulary_rows), ids)
        return {name: value.detach().cpu() for name, value in tensors.items()}
