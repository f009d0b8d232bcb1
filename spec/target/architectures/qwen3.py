"""Qwen3, dense or with experts."""

from spec.target.architectures.decoder import Decoder
from spec.target.architectures.layers import Layer, SelfAttention, feed_forward
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    bias = "blk.0.attn_q.bias" in weights

    def block(index: int) -> list[Layer]:
        return [
            SelfAttention(weights, index, qk_norm=True, qkv_bias=bias, output_bias=bias),
            feed_forward(weights, index),
        ]

    return Decoder(weights, block)
