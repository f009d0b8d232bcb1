"""Qwen2 and Qwen2.5."""

from spec.target.architectures.decoder import Decoder
from spec.target.architectures.layers import Layer, SelfAttention, gated_mlp
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    def block(index: int) -> list[Layer]:
        return [SelfAttention(weights, index, qkv_bias=True), gated_mlp(weights, index)]

    return Decoder(weights, block)
