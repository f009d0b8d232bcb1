"""Qwen3, dense or with experts."""

from collections.abc import Iterator

from spec.kernels.operations import Rope
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, expert_keys
from spec.target.architectures.parts.config import ExpertSizes, read_config
from spec.target.architectures.parts.layers import SelfAttention, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings

HEAD_SIZE = 128  # when config.json does not say


def blocks(weights: Weights, rope: Rope | None = None) -> Iterator[Block]:
    rope, bias = rope or read_rope(weights), "blk.0.attn_q.bias" in weights
    for index in range(weights.config.layers):
        attention = SelfAttention(weights, index, rope, qk_norm=True, qkv_bias=bias, output_bias=bias)
        yield [attention, feed_forward(weights, index)]


def _keys_with_experts(config: Settings) -> Keys:
    return common_keys(config, expert_keys(config, "num_experts", config.flag("norm_topk_prob", False)))


ARCHITECTURES = [
    Architecture(
        name="qwen3",
        model_types=("qwen3",),
        blocks=blocks,
        checkpoint_keys=lambda config: common_keys(config, usual_head_size=HEAD_SIZE),
    ),
    Architecture(
        name="qwen3moe",
        model_types=("qwen3_moe",),
        blocks=blocks,
        config=lambda model: read_config(model, experts=ExpertSizes.of(model)),
        checkpoint_keys=_keys_with_experts,
    ),
]
