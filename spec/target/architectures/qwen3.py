"""The dense Qwen3 models."""

from spec.target.architectures.layers import Decoder, Layer, SelfAttention, gated_mlp
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    bias = "blk.0.attn_q.bias" in weights

    def block(index: int) -> list[Layer]:
        return [
            SelfAttention(weights, index, qk_norm=True, qkv_bias=bias, output_bias=bias),
            gated_mlp(weights, index),
        ]

    return Decoder(weights, block)
