"""GLM-4.5 to 4.7: DeepSeek-V3's experts, after plain attention that turns half of each head."""

from collections.abc import Iterator

import numpy as np

from spec.target.architectures.deepseek2 import routed_keys
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, turned_share
from spec.target.architectures.parts.config import SIGMOID, ExpertSizes, read_config
from spec.target.architectures.parts.layers import SelfAttention, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings

_NAME = "glm4moe"


def _blocks(weights: Weights) -> Iterator[Block]:
    rope, experts, metadata = read_rope(weights), weights.config.experts, weights.model.metadata
    shared = experts.width * metadata.integer(f"{_NAME}.expert_shared_count", 0, least=0) if experts else 0
    bias, norms = "blk.0.attn_q.bias" in weights, "blk.0.attn_q_norm.weight" in weights
    for index in range(weights.config.layers):
        attention = SelfAttention(weights, index, rope, qkv_bias=bias, qk_norm=norms)
        yield [attention, feed_forward(weights, index, "post_attention_norm", shared)]


def _keys(config: Settings) -> Keys:
    size = config.integer("head_dim", config.integer("hidden_size") // config.integer("num_attention_heads"))
    own = routed_keys(config) | {"rope.dimension_count": np.uint32(size * turned_share(config, 0.5))}
    return common_keys(config, own, handled=["partial_rotary_factor"])


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("glm4_moe",),
        blocks=_blocks,
        config=lambda model: read_config(model, experts=ExpertSizes.of(model, False, SIGMOID)),
        checkpoint_defaults={"rms_norm_eps": 1e-5},
        checkpoint_keys=_keys,
        checkpoint_names={"post_attention_layernorm": "post_attention_norm"},
        has_heads=True,
    )
]
