"""What Qwen's hybrids share: gated delta nets, with gated attention in every few blocks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from spec.kernels.backend import Matrix
from spec.kernels.operations import DeltaShape, DeltaSpec, Rope
from spec.kernels.stored import StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import (
    Keys,
    common_keys,
    counts,
    expert_keys,
    require_among,
    turned_share,
)
from spec.target.architectures.parts.checkpoint_tensors import Tensors, with_one_added_to_norms
from spec.target.architectures.parts.config import MOST_LAYERS, Config, ExpertSizes, impossible, read_config
from spec.target.architectures.parts.layers import Layer, SelfAttention, feed_forward
from spec.target.architectures.parts.record import Block
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import reshaped

_HEAD_SIZE = 256  # when config.json does not say
CHECKPOINT_NAMES = {
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "post_attention_layernorm": "post_attention_norm",
}

# Given a block's prefix, the matrices that make its delta net's queries, keys and values, gates, a and b.
DeltaInputs = Callable[[Weights, str, DeltaShape], list[Matrix]]


def _delta_shape(metadata: Settings, name: str, grouped: bool) -> DeltaShape:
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
    return DeltaShape(key_heads, value_heads, key_size, inner // value_heads, filter_size, grouped)


def _recurrent_layers(metadata: Settings, name: str, layers: int) -> tuple[int, ...]:
    if (key := f"{name}.attention.recurrent_layers") in metadata:
        return tuple(index for index, flag in enumerate(metadata.integers(key, 0, 1)[:layers]) if flag)
    interval = metadata.integer(f"{name}.full_attention_interval", 4)
    return tuple(index for index in range(layers) if (index + 1) % interval)


def hybrid_config(model: ModelFile, grouped: bool = False) -> Config:
    config = read_config(model, experts=ExpertSizes.of(model))
    recurrent = _recurrent_layers(model.metadata, model.architecture, config.layers)
    stores = (
        _delta_shape(model.metadata, model.architecture, grouped) if layer in recurrent else cached
        for layer, cached in enumerate(config.stores)
    )
    return replace(config, stores=tuple(stores))


def _delta_net(weights: Weights, index: int, shape: DeltaShape, matrices: DeltaInputs) -> Layer:
    backend, width, prefix = weights.backend, weights.config.width, f"blk.{index}"
    heads, inner = shape.value_heads, shape.value_heads * shape.value_size
    inputs = backend.projection(matrices(weights, prefix, shape), weights.norm(f"{prefix}.attn_norm", width))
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


def hybrid_blocks(weights: Weights, rope: Rope, delta_inputs: DeltaInputs) -> Iterator[Block]:
    model = weights.model
    shared = model.metadata.integer(f"{model.architecture}.expert_shared_feed_forward_length", 0, least=0)
    for index, store in enumerate(weights.config.stores):
        if isinstance(store, DeltaShape):
            mixer = _delta_net(weights, index, store, delta_inputs)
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


def hybrid_keys(config: Settings, own: Keys) -> Keys:
    require_among(config, "attn_output_gate", True)
    require_among(config, "output_gate_type", "swish", "silu")
    names = {
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
    }
    heads, size = (
        config.integer(key, most=4096) for key in ("linear_num_value_heads", "linear_value_head_dim")
    )
    keys = {
        **counts(config, names),
        **_layer_types(config),
        "ssm.inner_size": np.uint32(heads * size),
        "rope.dimension_count": np.uint32(
            config.integer("head_dim", _HEAD_SIZE) * turned_share(config, 0.25)
        ),
    }
    return common_keys(config, keys | own, _HEAD_SIZE, handled=["partial_rotary_factor"])


def hybrid_expert_keys(config: Settings, normalised: bool) -> Keys:
    shared = counts(config, {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"})
    return expert_keys(config, "num_experts", normalised) | shared


def _with_gguf_values(name: str, tensor: StoredTensor) -> StoredTensor:
    if name.endswith(".ssm_a"):  # a checkpoint stores the logarithms of the decay rates
        with np.errstate(over="ignore"):
            return StoredTensor.from_floats(-np.exp(tensor.floats()))
    if name.endswith(".ssm_conv1d.weight"):
        return reshaped(tensor, tensor.shape[0], tensor.shape[-1])
    return tensor


def hybrid_tensors(model: ModelFile) -> Tensors:
    """A checkpoint's, with a GGUF's values."""
    return with_one_added_to_norms(
        {name: _with_gguf_values(name, each) for name, each in model.tensors.items()}
    )
