"""Qwen3.5 and 3.6, dense or with experts: hybrids that take images."""

from dataclasses import replace

import numpy as np

from spec.kernels.backend import Matrix
from spec.kernels.operations import DeltaShape
from spec.target.architectures.parts import hybrid
from spec.target.architectures.parts.checkpoint_config import Keys, image_rope_keys
from spec.target.architectures.parts.checkpoint_tensors import Tensors, reordered_parts
from spec.target.architectures.parts.config import Config
from spec.target.architectures.parts.record import Architecture
from spec.target.architectures.parts.rope import image_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import Indices, reordered_columns

_CHECKPOINT_NAMES = hybrid.CHECKPOINT_NAMES | {
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
}


def _delta_inputs(weights: Weights, prefix: str, shape: DeltaShape) -> list[Matrix]:
    heads, inner = shape.value_heads, shape.value_heads * shape.value_size
    sizes = {"attn_qkv": shape.channels, "attn_gate": inner, "ssm_alpha": heads, "ssm_beta": heads}
    return [weights.matrix(f"{prefix}.{part}", size, weights.config.width) for part, size in sizes.items()]


def _keys(config: Settings, experts: Keys | None = None) -> Keys:
    return hybrid.hybrid_keys(config, image_rope_keys(config, [11, 11, 10]) | (experts or {}))


def _delta_orders(shape: DeltaShape) -> dict[str, Indices]:
    """In a checkpoint, a key head's value heads are neighbours. In a GGUF, the key heads take turns."""
    heads = np.arange(shape.value_heads).reshape(shape.key_heads, -1).T.ravel()
    values = np.add.outer(shape.value_size * heads, np.arange(shape.value_size)).ravel()
    keys = shape.channels - len(values)
    channels = np.concatenate([np.arange(keys), keys + values])
    orders = dict.fromkeys(("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"), heads)
    return orders | {"attn_qkv": channels, "ssm_conv1d": channels, "attn_gate": values}


def _checkpoint_tensors(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    tensors = hybrid.hybrid_tensors(model)
    if not config.delta:
        return tensors
    orders, outputs = _delta_orders(config.delta), [name for name in tensors if ".ssm_out." in name]
    tensors |= {name: reordered_columns(tensors[name], orders["attn_gate"]) for name in outputs}
    return reordered_parts(tensors, orders)


_DENSE = Architecture(
    name="qwen35",
    model_types=("qwen3_5", "qwen3_5_text"),
    blocks=lambda weights: hybrid.hybrid_blocks(weights, image_rope(weights), _delta_inputs),
    config=hybrid.hybrid_config,
    checkpoint_keys=_keys,
    checkpoint_names=_CHECKPOINT_NAMES,
    checkpoint_tensors=_checkpoint_tensors,
    has_heads=True,
    projector="qwen3vl_merger",
)
ARCHITECTURES = [
    _DENSE,
    replace(
        _DENSE,
        name="qwen35moe",
        model_types=("qwen3_5_moe", "qwen3_5_moe_text"),
        checkpoint_keys=lambda config: _keys(config, hybrid.hybrid_expert_keys(config, True)),
    ),
]
