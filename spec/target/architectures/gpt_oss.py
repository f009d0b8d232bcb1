"""gpt-oss: attention with sinks, which slides in every other layer, and experts with clamped gates."""

from collections.abc import Iterator

import numpy as np

from spec.kernels.operations import ExpertBiases
from spec.kernels.stored import FLOAT_TYPES, StoredTensor
from spec.target.architectures.parts.checkpoint_config import (
    Keys,
    common_keys,
    expert_keys,
    require_among,
    rope_section,
)
from spec.target.architectures.parts.checkpoint_tensors import Tensors
from spec.target.architectures.parts.config import Config, ExpertSizes, impossible, read_config
from spec.target.architectures.parts.layers import SelfAttention, feed_forward
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.architectures.parts.windows import sliding_layers, window_keys, windows_of, with_windows
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import reshaped, rows_of, transposed

_PERIOD = 2
_CHECKPOINT_NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "self_attn.sinks": "attn_sinks.weight",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
}


def _config(model: ModelFile) -> Config:
    return with_windows(model, read_config(model, experts=ExpertSizes.of(model)), windows_of(model, _PERIOD))


def _blocks(weights: Weights) -> Iterator[Block]:
    # Files without a key for it are of the published models, whose ramp is not truncated.
    config, rope = weights.config, read_rope(weights, truncates=False)
    if not (experts := config.experts):
        raise impossible(weights.model.name, "has no experts")
    for index, window in enumerate(windows_of(weights.model, _PERIOD)):
        prefix = f"blk.{index}"
        sinks = weights.vector(f"{prefix}.attn_sinks.weight", config.heads.query)
        bias = f"{prefix}.attn_q.bias" in weights
        attention = SelfAttention(
            weights, index, rope, qkv_bias=bias, output_bias=bias, sinks=sinks, window=window
        )
        sizes = {"gate": experts.width, "up": experts.width, "down": config.width}
        biases = (
            weights.array(f"{prefix}.ffn_{part}_exps.bias", experts.count, size)
            for part, size in sizes.items()
        )
        mlp = feed_forward(
            weights,
            index,
            "post_attention_norm",
            activation="clamped",
            router_bias=weights.vector(f"{prefix}.ffn_gate_inp.bias", experts.count),
            biases=ExpertBiases(*biases),
        )
        yield [attention, mlp]


def _keys(config: Settings) -> Keys:
    require_among(config, "swiglu_limit", 7)
    require_among(config, "swiglu_alpha", 1.702)
    experts = expert_keys(config, "num_local_experts", True, "intermediate_size")
    ramp = {"rope.scaling.yarn_truncate": rope_section(config).flag("truncate", True)}
    return common_keys(config, experts | ramp | window_keys(config, sliding_layers(config, _PERIOD)))


def _in_turns(name: str, tensor: StoredTensor) -> Tensors:
    """A checkpoint's gate and up take turns, output by output."""
    names = [name.replace("gate_up", part) for part in ("gate", "up")]
    if len(tensor.shape) == 2:
        return {
            each: StoredTensor.from_floats(tensor.floats()[:, turn::2]) for turn, each in enumerate(names)
        }
    shape = tensor.shape[0], tensor.shape[-2] // 2, tensor.shape[-1]
    return {
        each: reshaped(rows_of(tensor, np.arange(turn, tensor.rows, 2)), *shape)
        for turn, each in enumerate(names)
    }


def _checkpoint_tensors(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    tensors = Tensors()
    for name, tensor in model.tensors.items():
        # Unless they are in MXFP4, the experts' matrices are [inputs, outputs].
        turned = "_exps." in name and len(tensor.shape) == 3 and tensor.type in FLOAT_TYPES
        stack = transposed(tensor) if turned else tensor
        tensors |= _in_turns(name, stack) if "gate_up" in name and len(stack.shape) > 1 else {name: stack}
    return tensors


ARCHITECTURES = [
    Architecture(
        name="gpt-oss",
        model_types=("gpt_oss",),
        blocks=_blocks,
        config=_config,
        checkpoint_defaults={"head_dim": 64, "rope_theta": 150000, "rms_norm_eps": 1e-5},
        checkpoint_keys=_keys,
        checkpoint_names=_CHECKPOINT_NAMES,
        checkpoint_tensors=_checkpoint_tensors,
    )
]
