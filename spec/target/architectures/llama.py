"""Llama 2 and 3, SmolLM, and the dense Mistral models that GGUF files call llama."""

from spec.target.architectures.decoder import Decoder
from spec.target.architectures.layers import Layer, SelfAttention, gated_mlp
from spec.target.architectures.weights import Weights


def build(weights: Weights) -> Decoder:
    qkv_bias, output_bias = "blk.0.attn_q.bias" in weights, "blk.0.attn_output.bias" in weights

    def block(index: int) -> list[Layer]:
        return [
            SelfAttention(weights, index, adjacent_pairs=True, qkv_bias=qkv_bias, output_bias=output_bias),
            gated_mlp(weights, index),
        ]

    return Decoder(weights, block, adjacent_pairs=True)
