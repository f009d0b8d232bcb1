"""The dense Qwen3 models."""

from spec.target.architectures.layers import Decoder, Layer, gated_mlp, self_attention
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    bias = "blk.0.attn_q.bias" in weights

    def block(index: int) -> list[Layer]:
        return [
            self_attention(weights, index, qk_norm=True, qkv_bias=bias, output_bias=bias),
            gated_mlp(weights, index),
        ]

    return Decoder(weights, block)
