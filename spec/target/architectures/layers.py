"""The layers that architectures share."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from spec.kernels.backend import CAUSAL, Batch, Mask, Norm, Projection, Rope, Rows, Span
from spec.kernels.stored import Floats
from spec.target.architectures.config import read_rope, rope_channels
from spec.target.architectures.weights import Weights

Layer = Callable[[Rows, Batch], Rows]


class SelfAttention:
    """x + output(attention(qkv(norm(x))))"""

    def __init__(
        self,
        weights: Weights,
        index: int,
        *,
        adjacent_pairs: bool = False,
        qkv_bias: bool = False,
        output_bias: bool = False,
        qk_norm: bool = False,
        mask: Mask = CAUSAL,
    ) -> None:
        backend, width, heads = weights.backend, weights.config.width, weights.config.heads
        prefix = f"blk.{index}.attn"
        sizes = {
            "q": heads.query * heads.size,
            "k": heads.key_value * heads.size,
            "v": heads.key_value * heads.size,
        }
        self._backend = backend
        self._parts = [weights.matrix(f"{prefix}_{part}", size, width) for part, size in sizes.items()]
        self._biases = [weights.vector(f"{prefix}_{p}.bias", size) for p, size in sizes.items() if qkv_bias]
        self._qkv = self._projection(0, weights.norm(f"{prefix}_norm", width))
        query_norm, key_norm = (
            weights.norm(f"{prefix}_{p}_norm", heads.size) if qk_norm else None for p in "qk"
        )
        self._attend = backend.attention(index, heads, adjacent_pairs, query_norm, key_norm, mask)
        self._output = backend.projection(
            [weights.matrix(f"{prefix}_output", width, sizes["q"])],
            bias=weights.vector(f"{prefix}_output.bias", width) if output_bias else None,
        )

    def _projection(self, first: int, norm: Norm) -> Projection:
        bias = np.concatenate(self._biases[first:]) if self._biases else None
        return self._backend.projection(self._parts[first:], norm, bias)

    def __call__(self, x: Rows, batch: Batch) -> Rows:
        return self._output(self._attend(self._qkv(x), batch), x)

    def injector(self, norm: Norm) -> Callable[[Rows, Batch], None]:
        """Caches the keys and values of rows that come from elsewhere, with a norm of their own."""
        keys_and_values = self._projection(1, norm)
        return lambda x, batch: self._attend.inject(keys_and_values(x), batch)


def gated_mlp(weights: Weights, index: int) -> Layer:
    width, inner, prefix = weights.config.width, weights.config.mlp_width, f"blk.{index}.ffn"
    mlp = weights.backend.gated_mlp(
        weights.norm(f"{prefix}_norm", width),
        weights.matrix(f"{prefix}_gate", inner, width),
        weights.matrix(f"{prefix}_up", inner, width),
        weights.matrix(f"{prefix}_down", width, inner),
    )
    return lambda x, _: mlp(x)


def rope_of(weights: Weights) -> Rope:
    pairs = rope_channels(weights.model, weights.config.heads.size) // 2
    divisors = weights.vector("rope_freqs.weight", pairs) if "rope_freqs.weight" in weights else None
    return read_rope(weights.model, weights.config, divisors)


class Decoder:
    """Embedding, the layers of each block, and the output head."""

    def __init__(self, weights: Weights, block: Callable[[int], Sequence[Layer]]) -> None:
        self.backend = weights.backend
        self.config = config = weights.config
        self._rope = rope_of(weights)
        self._blocks = [list(block(index)) for index in range(config.layers)]
        # It is a feed-forward layer, so rows that are not scored have no use for it.
        self._last_layer = self._blocks[-1].pop()
        shape = config.vocabulary_rows, config.width
        self.embedding = weights.matrix("token_embd", *shape)
        tied = "output.weight" not in weights
        self.head = self.embedding if tied else weights.matrix("output", *shape)
        norm = weights.norm("output_norm", config.width)
        stored = weights.model.tensors["token_embd.weight" if tied else "output.weight"]
        self._logits: Callable[[Rows], Rows] = (
            self.backend.draft_head(self.head, stored, norm)
            if weights.drafts
            else self.backend.projection([self.head], norm)
        )

    def __call__(
        self, tokens: Sequence[int], spans: Sequence[Span], scored_rows: Sequence[int], taps: Collection[int]
    ) -> tuple[Floats, dict[int, Floats]]:
        """The logits, and every row's residual stream as it leaves each of the blocks `taps`."""
        backend = self.backend
        batch = backend.batch(spans, self._rope)
        x, tapped = backend.take(self.embedding, tokens), {}
        for index, layers in enumerate(self._blocks):
            for layer in layers:
                x = layer(x, batch)
            if index in taps:
                tapped[index] = backend.to_numpy(x)
        return backend.to_numpy(self._logits(self._last_layer(backend.take(x, scored_rows), batch))), tapped
