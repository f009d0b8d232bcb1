"""Qwen2 and Qwen2.5."""

from collections.abc import Iterator

from spec.target.architectures.parts.layers import SelfAttention, gated_mlp
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights


def _blocks(weights: Weights) -> Iterator[Block]:
    rope = read_rope(weights)
    for index in range(weights.config.layers):
        yield [SelfAttention(weights, index, rope, qkv_bias=True), gated_mlp(weights, index)]


ARCHITECTURES = [Architecture(name="qwen2", model_types=("qwen2",), blocks=_blocks)]
