"""Qwen2 and Qwen2.5."""

from spec.target.architectures.layers import Decoder, Layer, gated_mlp, self_attention
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    def block(index: int) -> list[Layer]:
        return [self_attention(weights, index, qkv_bias=True), gated_mlp(weights, index)]

    return Decoder(weights, block)
