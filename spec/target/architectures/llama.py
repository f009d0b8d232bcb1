"""Llama 2 and 3, SmolLM2, and the dense Mistral models that GGUF files call llama."""

from collections.abc import Iterator
from typing import Any

from spec.kernels.operations import Rope
from spec.target.architectures.parts.checkpoint_tensors import Tensors, paired, reordered_parts
from spec.target.architectures.parts.config import Config
from spec.target.architectures.parts.layers import SelfAttention, gated_mlp
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings


def block(weights: Weights, index: int, rope: Rope | None, **options: Any) -> Block:
    """The `options` are `AttentionSpec`'s."""
    qkv_bias, output_bias = "blk.0.attn_q.bias" in weights, "blk.0.attn_output.bias" in weights
    attention = SelfAttention(weights, index, rope, qkv_bias=qkv_bias, output_bias=output_bias, **options)
    return [attention, gated_mlp(weights, index)]


def _blocks(weights: Weights) -> Iterator[Block]:
    rope = read_rope(weights, adjacent_pairs=True)
    for index in range(weights.config.layers):
        yield block(weights, index, rope)


def with_adjacent_pairs(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    """A checkpoint has rope's pairs in the two halves of a head, and a GGUF has them side by side."""
    size, counts = config.heads.size, {"attn_q": config.heads.query, "attn_k": config.heads.key_value}
    orders = {name: paired(count, size, size // 2 * 2) for name, count in counts.items()}
    return reordered_parts(model.tensors, orders)


ARCHITECTURES = [
    Architecture(name="llama", model_types=("llama",), blocks=_blocks, checkpoint_tensors=with_adjacent_pairs)
]
