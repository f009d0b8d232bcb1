"""DeepSeek-V2 and V3, and Kimi-K2: latent attention, and experts beside a shared one."""

import math
from collections.abc import Callable

from spec.kernels.backend import Batch, Norm, Projection, Rows
from spec.target.architectures.config import LATENT, LatentSizes
from spec.target.architectures.decoder import Decoder
from spec.target.architectures.layers import Layer, feed_forward
from spec.target.architectures.rope import score_gain
from spec.target.architectures.weights import Weights

# The published code gives the two inner norms this, whatever the configuration says for the others.
_INNER_EPSILON = 1e-6


def _latent_attention(weights: Weights, index: int) -> Layer:
    """Keys and values are never expanded: queries go into the latent's space, and outputs come out of it."""
    backend, metadata, prefix = weights.backend, weights.model.metadata, f"blk.{index}.attn"
    width, heads, sizes = weights.config.width, weights.config.heads, LatentSizes.of(metadata)

    def projection(part: str, rows: int, columns: int, norm: Norm | None) -> Projection:
        name = f"{prefix}_{part}"
        return backend.projection([weights.matrix(name, rows, columns)], norm, weights.bias(name, rows))

    def inner_norm(part: str, size: int) -> Norm:
        return Norm(weights.vector(f"{prefix}_{part}_a_norm.weight", size), _INNER_EPSILON)

    def query_projection() -> Callable[[Rows], Rows]:
        if f"{prefix}_q.weight" in weights:
            return projection("q", heads.query * heads.size, width, norm)
        rank = metadata.integer(f"{LATENT}.attention.q_lora_rank")
        narrow = projection("q_a", rank, width, norm)
        widen = projection("q_b", heads.query * heads.size, rank, inner_norm("q", rank))
        return lambda x: widen(narrow(x))

    norm = weights.norm(f"{prefix}_norm", width)
    queries, entries = query_projection(), projection("kv_a_mqa", sizes.rank + sizes.rotated, width, norm)
    keys = weights.matrices(f"{prefix}_k_b", heads.query, sizes.rank, sizes.plain)
    into_latent = backend.head_projection(keys, sizes.rotated)
    scale = score_gain(weights.model) / math.sqrt(heads.size)
    attend = backend.latent_attention(index, heads.query, inner_norm("kv", sizes.rank), scale)
    values = backend.head_projection(weights.matrices(f"{prefix}_v_b", heads.query, sizes.value, sizes.rank))
    output = projection("output", width, heads.query * sizes.value, None)

    def layer(x: Rows, batch: Batch) -> Rows:
        return output(values(attend(into_latent(queries(x)), entries(x), batch)), x)

    return layer


def build(weights: Weights) -> Decoder:
    experts, count = weights.config.experts, f"{LATENT}.expert_shared_count"
    shared = experts.width * weights.model.metadata.integer(count, 0, least=0) if experts else 0

    def block(index: int) -> list[Layer]:
        return [_latent_attention(weights, index), feed_forward(weights, index, shared_width=shared)]

    return Decoder(weights, block, adjacent_pairs=True)
