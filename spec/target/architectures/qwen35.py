"""Qwen3.5 and 3.6, dense or with experts: gated delta nets, with gated attention in every few blocks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spec.kernels.operations import DeltaShape, DeltaSpec, Rope
from spec.kernels.stored import StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import (
    Keys,
    common_keys,
    counts,
    expert_keys,
    require_among,
    rope_section,
)
from spec.target.architectures.parts.checkpoint_tensors import Tensors, reordered_parts
from spec.target.architectures.parts.config import MOST_LAYERS, Config, ExpertSizes, impossible, read_config
from spec.target.architectures.parts.layers import Layer, SelfAttention, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import Indices, reordered_columns, reshaped

_HEAD_SIZE = 256  # when config.json does not say
_CHECKPOINT_NAMES = {
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "post_attention_layernorm": "post_attention_norm",
}


def _delta_shape(metadata: Settings, name: str) -> DeltaShape:
    key_heads, value_heads, key_size = (
        metadata.integer(f"{name}.ssm.{key}", most=4096)
        for key in ("group_count", "time_step_rank", "state_size")
    )
    inner = metadata.integer(f"{name}.ssm.inner_size", most=4096 * value_heads)
    if value_heads % key_heads or inner % value_heads:
        raise impossible(
            metadata.source,
            f"cannot have {value_heads} value heads on {key_heads} key heads in {inner} channels",
        )
    filter_size = metadata.integer(f"{name}.ssm.conv_kernel", most=16)
    return DeltaShape(key_heads, value_heads, key_size, inner // value_heads, filter_size)


def _recurrent_layers(metadata: Settings, name: str, layers: int) -> tuple[int, ...]:
    if (key := f"{name}.attention.recurrent_layers") in metadata:
        return tuple(index for index, flag in enumerate(metadata.integers(key, 0, 1)[:layers]) if flag)
    interval = metadata.integer(f"{name}.full_attention_interval", 4)
    return tuple(index for index in range(layers) if (index + 1) % interval)


def _config(model: ModelFile) -> Config:
    config = read_config(model, experts=ExpertSizes.of(model))
    recurrent = _recurrent_layers(model.metadata, model.architecture, config.layers)
    stores = (
        _delta_shape(model.metadata, model.architecture) if layer in recurrent else cached
        for layer, cached in enumerate(config.stores)
    )
    return replace(config, stores=tuple(stores))


def _rope(weights: Weights) -> Rope:
    """Pairs take an image's time, row and column in turn, until the last two have had their sections."""
    rope, model = read_rope(weights), weights.model
    sections = [*model.metadata.integers(f"{model.architecture}.rope.dimension_sections", 0, 4096), 0, 0]
    axes = (pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(len(rope.frequencies)))
    return replace(rope, axes=tuple(axes))


def _delta_net(weights: Weights, index: int, shape: DeltaShape) -> Layer:
    backend, width, prefix = weights.backend, weights.config.width, f"blk.{index}"
    heads, inner = shape.value_heads, shape.value_heads * shape.value_size
    sizes = {"attn_qkv": shape.channels, "attn_gate": inner, "ssm_alpha": heads, "ssm_beta": heads}
    inputs = backend.projection(
        [weights.matrix(f"{prefix}.{part}", size, width) for part, size in sizes.items()],
        weights.norm(f"{prefix}.attn_norm", width),
    )
    spec = DeltaSpec(
        shape,
        weights.array(f"{prefix}.ssm_conv1d.weight", shape.channels, shape.filter_size),
        weights.vector(f"{prefix}.ssm_a", heads),
        weights.vector(f"{prefix}.ssm_dt.bias", heads),
        weights.norm(f"{prefix}.ssm_norm", shape.value_size),
    )
    recur = backend.delta_net(weights.config.state_index(index), spec)
    output = backend.projection([weights.matrix(f"{prefix}.ssm_out", width, inner)])
    return lambda x, batch: output(recur(inputs(x), batch), x)


def _blocks(weights: Weights) -> Iterator[Block]:
    model, rope = weights.model, _rope(weights)
    shared = model.metadata.integer(f"{model.architecture}.expert_shared_feed_forward_length", 0, least=0)
    for index, store in enumerate(weights.config.stores):
        if isinstance(store, DeltaShape):
            mixer = _delta_net(weights, index, store)
        else:
            bias = f"blk.{index}.attn_q.bias" in weights
            mixer = SelfAttention(
                weights, index, rope, qk_norm=True, qkv_bias=bias, output_bias=bias, gated=True
            )
        yield [mixer, feed_forward(weights, index, "post_attention_norm", shared, shared_gate=True)]


def _layer_types(config: Settings) -> Keys:
    interval, layers = (
        config.integer("full_attention_interval", 4),
        config.integer("num_hidden_layers", most=MOST_LAYERS),
    )
    keys: Keys = {"full_attention_interval": np.uint32(interval)}
    if "layer_types" not in config:
        return keys
    kinds = config.texts("layer_types")
    if len(kinds) != layers or not {*kinds} <= {"linear_attention", "full_attention"}:
        raise SpecError(
            f"{config.source}: layer_types must be linear_attention or full_attention for each of {layers} "
            "layers; download the model again"
        )
    recurrent = [kind == "linear_attention" for kind in kinds]
    regular = recurrent == [(index + 1) % interval != 0 for index in range(layers)]
    return keys if regular else keys | {"attention.recurrent_layers": np.array(recurrent)}


def _keys(config: Settings, experts: Keys | None = None) -> Keys:
    rope = rope_section(config)
    require_among(config, "attn_output_gate", True)
    require_among(config, "output_gate_type", "swish", "silu")
    require_among(rope, "mrope_interleaved", True)
    names = {
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
    }
    heads, size = (
        config.integer(key, most=4096) for key in ("linear_num_value_heads", "linear_value_head_dim")
    )
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 0.25))
    sections = rope.integers("mrope_section", 0, 4096) if "mrope_section" in rope else [11, 11, 10]
    own = {
        **counts(config, names),
        **_layer_types(config),
        "ssm.inner_size": np.uint32(heads * size),
        "rope.dimension_count": np.uint32(config.integer("head_dim", _HEAD_SIZE) * min(share, 1)),
        "rope.dimension_sections": np.array([*sections, 0, 0, 0][:4], np.int32),
    }
    return common_keys(config, own | (experts or {}), _HEAD_SIZE, handled=["partial_rotary_factor"])


def _keys_with_experts(config: Settings) -> Keys:
    shared = counts(config, {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"})
    return _keys(config, expert_keys(config, "num_experts", True) | shared)


def _delta_orders(shape: DeltaShape) -> dict[str, Indices]:
    """In a checkpoint, a key head's value heads are neighbours. In a GGUF, the key heads take turns."""
    heads = np.arange(shape.value_heads).reshape(shape.key_heads, -1).T.ravel()
    values = np.add.outer(shape.value_size * heads, np.arange(shape.value_size)).ravel()
    keys = shape.channels - len(values)
    channels = np.concatenate([np.arange(keys), keys + values])
    orders = dict.fromkeys(("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"), heads)
    return orders | {"attn_qkv": channels, "ssm_conv1d": channels, "attn_gate": values}


def _with_gguf_values(name: str, tensor: StoredTensor, orders: dict[str, Indices]) -> StoredTensor:
    # A checkpoint's norms multiply by 1 + w, and it stores the logarithms of the decay rates.
    if name.endswith("norm.weight") and "ssm_norm" not in name:
        return StoredTensor.from_floats(tensor.floats() + 1)
    if name.endswith(".ssm_a"):
        with np.errstate(over="ignore"):
            return StoredTensor.from_floats(-np.exp(tensor.floats()))
    if name.endswith(".ssm_conv1d.weight"):
        return reshaped(tensor, tensor.shape[0], tensor.shape[-1])
    return reordered_columns(tensor, orders["attn_gate"]) if orders and ".ssm_out." in name else tensor


def _checkpoint_tensors(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    orders = _delta_orders(config.delta) if config.delta else {}
    tensors = {name: _with_gguf_values(name, tensor, orders) for name, tensor in model.tensors.items()}
    return reordered_parts(tensors, orders)


_DENSE = Architecture(
    name="qwen35",
    model_types=("qwen3_5", "qwen3_5_text"),
    blocks=_blocks,
    config=_config,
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
        checkpoint_keys=_keys_with_experts,
    ),
]
