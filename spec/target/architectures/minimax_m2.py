"""MiniMax-M2: experts in every block, and one norm over all the queries and another over all the keys."""

from collections.abc import Iterator

import numpy as np

from spec.target.architectures.parts.checkpoint_config import (
    Keys,
    common_keys,
    expert_keys,
    require_among,
    turned_share,
)
from spec.target.architectures.parts.config import SIGMOID, ExpertSizes, read_config
from spec.target.architectures.parts.layers import SelfAttention, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings

_CHECKPOINT_NAMES = {
    "block_sparse_moe.gate": "ffn_gate_inp",
    "block_sparse_moe.e_score_correction_bias": "exp_probs_b.bias",
    "mlp.e_score_correction_bias": "exp_probs_b.bias",
    "block_sparse_moe.experts.w1": "ffn_gate_exps.weight",
    "block_sparse_moe.experts.w2": "ffn_down_exps.weight",
    "block_sparse_moe.experts.w3": "ffn_up_exps.weight",
}


def _blocks(weights: Weights) -> Iterator[Block]:
    rope = read_rope(weights)
    for index in range(weights.config.layers):
        yield [
            SelfAttention(weights, index, rope, qk_norm=True, norms_span_heads=True),
            feed_forward(weights, index),
        ]


def _keys(config: Settings) -> Keys:
    require_among(config, "scoring_func", "sigmoid")
    size = config.integer("head_dim")
    own = expert_keys(config, "num_local_experts", True, "intermediate_size") | {
        "expert_gating_func": np.uint32(SIGMOID),
        "rope.dimension_count": np.uint32(config.integer("rotary_dim", int(size * turned_share(config, 1)))),
    }
    return common_keys(config, own, handled=["partial_rotary_factor"])


ARCHITECTURES = [
    Architecture(
        name="minimax-m2",
        model_types=("minimax_m2",),
        blocks=_blocks,
        config=lambda model: read_config(model, experts=ExpertSizes.of(model, gating=SIGMOID)),
        checkpoint_defaults={"head_dim": 128, "rope_theta": 5e6},
        checkpoint_keys=_keys,
        checkpoint_names=_CHECKPOINT_NAMES,
    )
]
