"""Qwen3.5 and 3.6, dense or with experts: gated delta nets, with gated attention in every few blocks."""

from spec.kernels.backend import DeltaShape
from spec.target.architectures.decoder import Decoder
from spec.target.architectures.layers import Layer, SelfAttention, feed_forward
from spec.target.architectures.weights import Weights


def _delta_net(weights: Weights, index: int, shape: DeltaShape) -> Layer:
    backend, width, prefix = weights.backend, weights.config.width, f"blk.{index}"
    heads, inner = shape.value_heads, shape.value_heads * shape.value_size
    sizes = {"attn_qkv": shape.channels, "attn_gate": inner, "ssm_alpha": heads, "ssm_beta": heads}
    inputs = backend.projection(
        [weights.matrix(f"{prefix}.{part}", size, width) for part, size in sizes.items()],
        weights.norm(f"{prefix}.attn_norm", width),
    )
    recur = backend.delta_net(
        weights.config.state_index(index),
        shape,
        weights.array(f"{prefix}.ssm_conv1d.weight", shape.channels, shape.taps),
        weights.vector(f"{prefix}.ssm_a", heads),
        weights.vector(f"{prefix}.ssm_dt.bias", heads),
        weights.norm(f"{prefix}.ssm_norm", shape.value_size),
    )
    output = backend.projection([weights.matrix(f"{prefix}.ssm_out", width, inner)])
    return lambda x, batch: output(recur(inputs(x), batch), x)


def build(weights: Weights) -> Decoder:
    config, model = weights.config, weights.model
    shared = model.metadata.integer(f"{model.architecture}.expert_shared_feed_forward_length", 0, least=0)

    def mixer(index: int) -> Layer:
        if config.delta and index in config.recurrent_layers:
            return _delta_net(weights, index, config.delta)
        bias = f"blk.{index}.attn_q.bias" in weights
        return SelfAttention(weights, index, qk_norm=True, qkv_bias=bias, output_bias=bias, gated=True)

    def block(index: int) -> list[Layer]:
        return [mixer(index), feed_forward(weights, index, "post_attention_norm", shared, shared_gate=True)]

    return Decoder(weights, block)
