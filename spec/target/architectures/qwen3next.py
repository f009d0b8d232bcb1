"""Qwen3-Next and Qwen3-Coder-Next: hybrids whose delta nets' matrices go key head by key head."""

import numpy as np

from spec.kernels.backend import Matrix
from spec.kernels.operations import DeltaShape
from spec.target.architectures.parts import hybrid
from spec.target.architectures.parts.checkpoint_config import Keys
from spec.target.architectures.parts.record import Architecture
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings
from spec.target.files.tensor_views import Indices

_CHECKPOINT_NAMES = hybrid.CHECKPOINT_NAMES | {
    "linear_attn.in_proj_qkvz": "ssm_in",
    "linear_attn.in_proj_ba": "ssm_ba",
}


def _parts(key_heads: int, *sizes: int) -> list[Indices]:
    """The rows of each part of a matrix in which every key head has parts of these sizes."""
    by_head = np.arange(key_heads * sum(sizes)).reshape(key_heads, -1)
    return [part.ravel() for part in np.hsplit(by_head, np.cumsum(sizes[:-1]))]


def _delta_inputs(weights: Weights, prefix: str, shape: DeltaShape) -> list[Matrix]:
    width, group = weights.config.width, shape.value_heads // shape.key_heads
    inner = shape.value_heads * shape.value_size
    if f"{prefix}.ssm_in.weight" in weights:  # as in checkpoints, and in the first GGUF files
        *qkv, gates = _parts(shape.key_heads, *2 * [shape.key_size], *2 * [group * shape.value_size])
        main = weights.matrix_parts(
            f"{prefix}.ssm_in", shape.channels + inner, width, [np.concatenate(qkv), gates]
        )
    else:
        sizes = {"attn_qkv": shape.channels, "attn_gate": inner}
        main = [weights.matrix(f"{prefix}.{part}", size, width) for part, size in sizes.items()]
    b, a = _parts(shape.key_heads, group, group)
    return [*main, *weights.matrix_parts(f"{prefix}.ssm_ba", 2 * shape.value_heads, width, [a, b])]


def _keys(config: Settings) -> Keys:
    return hybrid.hybrid_keys(config, hybrid.hybrid_expert_keys(config, config.flag("norm_topk_prob", True)))


ARCHITECTURES = [
    Architecture(
        name="qwen3next",
        model_types=("qwen3_next",),
        blocks=lambda weights: hybrid.hybrid_blocks(weights, read_rope(weights), _delta_inputs),
        config=lambda model: hybrid.hybrid_config(model, grouped=True),
        checkpoint_keys=_keys,
        checkpoint_names=_CHECKPOINT_NAMES,
        checkpoint_tensors=lambda model, *_: hybrid.hybrid_tensors(model),
        has_heads=True,
    )
]
