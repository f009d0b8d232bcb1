"""The layers that architectures share."""

from collections.abc import Callable, Sequence

import numpy as np

from spec.kernels.backend import Batch, Rows, Span
from spec.kernels.stored import Floats
from spec.target.architectures.config import read_rope, rope_channels
from spec.target.architectures.weights import Weights

Layer = Callable[[Rows, Batch], Rows]


def self_attention(
    weights: Weights,
    index: int,
    *,
    adjacent_pairs: bool = False,
    qkv_bias: bool = False,
    output_bias: bool = False,
    qk_norm: bool = False,
) -> Layer:
    """x + output(attention(qkv(norm(x))))"""
    backend, width, heads = weights.backend, weights.config.width, weights.config.heads
    prefix = f"blk.{index}.attn"
    sizes = {
        "q": heads.query * heads.size,
        "k": heads.key_value * heads.size,
        "v": heads.key_value * heads.size,
    }
    biases = [weights.vector(f"{prefix}_{part}.bias", size) for part, size in sizes.items() if qkv_bias]
    qkv = backend.projection(
        [weights.matrix(f"{prefix}_{part}", size, width) for part, size in sizes.items()],
        weights.norm(f"{prefix}_norm", width),
        np.concatenate(biases) if qkv_bias else None,
    )
    head_norms = [weights.norm(f"{prefix}_{part}_norm", heads.size) if qk_norm else None for part in "qk"]
    attend = backend.attention(index, heads, adjacent_pairs, *head_norms)
    output = backend.projection(
        [weights.matrix(f"{prefix}_output", width, sizes["q"])],
        bias=weights.vector(f"{prefix}_output.bias", width) if output_bias else None,
    )
    return lambda x, batch: output(attend(qkv(x), batch), x)


def gated_mlp(weights: Weights, index: int) -> Layer:
    width, inner, prefix = weights.config.width, weights.config.mlp_width, f"blk.{index}.ffn"
    mlp = weights.backend.gated_mlp(
        weights.norm(f"{prefix}_norm", width),
        weights.matrix(f"{prefix}_gate", inner, width),
        weights.matrix(f"{prefix}_up", inner, width),
        weights.matrix(f"{prefix}_down", width, inner),
    )
    return lambda x, _: mlp(x)


class Decoder:
    """Embedding, the layers of each block, and the output head."""

    def __init__(self, weights: Weights, block: Callable[[int], Sequence[Layer]]) -> None:
        self.backend = weights.backend
        self.config = config = weights.config
        pairs = rope_channels(weights.model, config.heads.size) // 2
        divisors = weights.vector("rope_freqs.weight", pairs) if "rope_freqs.weight" in weights else None
        self._rope = read_rope(weights.model, config, divisors)
        self._layers = [layer for index in range(config.layers) for layer in block(index)]
        shape = config.vocabulary_rows, config.width
        self._embedding = weights.matrix("token_embd", *shape)
        tied = "output.weight" not in weights
        head = self._embedding if tied else weights.matrix("output", *shape)
        norm = weights.norm("output_norm", config.width)
        stored = weights.model.tensors["token_embd.weight" if tied else "output.weight"]
        self._head: Callable[[Rows], Rows] = (
            self.backend.draft_head(head, stored, norm)
            if weights.drafts
            else self.backend.projection([head], norm)
        )

    def __call__(self, tokens: Sequence[int], spans: Sequence[Span], scored_rows: Sequence[int]) -> Floats:
        backend = self.backend
        batch = backend.batch(spans, self._rope)
        x = backend.take(self._embedding, tokens)
        for layer in self._layers[:-1]:
            x = layer(x, batch)
        # The last layer is a feed-forward one, so rows that are not scored have no use for it.
        return backend.to_numpy(self._head(self._layers[-1](backend.take(x, scored_rows), batch)))
