"""Gemma 3's text model: five of six layers slide, and each layer's output is normed before it is added."""

from collections.abc import Iterator

import numpy as np

from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, require_among
from spec.target.architectures.parts.checkpoint_tensors import with_one_added_to_norms
from spec.target.architectures.parts.config import read_config
from spec.target.architectures.parts.layers import SelfAttention, gated_mlp
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope, sliding_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.architectures.parts.windows import sliding_layers, window_keys, windows_of, with_windows
from spec.target.files.model_file import Settings

PERIOD = 6
CHECKPOINT_NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
# The published files of the models that take images list only what differs from these.
CHECKPOINT_DEFAULTS = {
    "vocab_size": 262208,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_NAME = "gemma3"
_LAYERS_OF_27B = 62


def _blocks(weights: Weights) -> Iterator[Block]:
    config, metadata = weights.config, weights.model.metadata
    # llama.cpp's converter leaves the scale out. Only the largest model's is not that of its head size.
    usual = config.width / config.heads.query if config.layers == _LAYERS_OF_27B else config.heads.size
    scale = metadata.number(f"{_NAME}.attention.scale", usual**-0.5)
    ropes = read_rope(weights), sliding_rope(weights, config.heads.size)
    for index, window in enumerate(windows_of(weights.model, PERIOD)):
        attention = SelfAttention(
            weights, index, ropes[window > 0], qk_norm=True, output_norm="post_attention_norm",
            scale=scale, window=window,
        )  # fmt: skip
        last_norm = weights.norm(f"blk.{index}.post_ffw_norm", config.width)
        yield [attention, gated_mlp(weights, index, activation="gelu", output_norm=last_norm)]


def gemma_keys(config: Settings, full_rope: dict[str, object], own: Keys) -> Keys:
    """What Gemma 3 and 4 share. `full_rope` has the settings of the layers that do not slide."""
    require_among(config, "hidden_activation", "gelu_pytorch_tanh")
    require_among(config, "attn_logit_softcapping", None)
    require_among(config, "attention_bias", False)
    require_among(config, "use_bidirectional_attention", False, "vision")
    sliding = config.section("rope_parameters").section("sliding_attention")
    require_among(sliding, "rope_type", "default")
    base = sliding.number("rope_theta", config.number("rope_local_base_freq", 10000))
    own = own | {"rope.freq_base_swa": np.float32(base)}
    if "final_logit_softcapping" in config:
        own["final_logit_softcapping"] = np.float32(config.number("final_logit_softcapping"))
    flat = {"rope_theta": 1e6} | config.values | {"rope_scaling": full_rope}
    return common_keys(Settings(config.source, flat), own, handled=["hidden_act"])


def _keys(config: Settings) -> Keys:
    rope = config.section("rope_parameters").section("full_attention").values
    own = window_keys(config, sliding_layers(config, PERIOD))
    own["attention.scale"] = np.float32(config.number("query_pre_attn_scalar") ** -0.5)
    return gemma_keys(config, rope | config.section("rope_scaling").values, own)


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("gemma3", "gemma3_text"),
        blocks=_blocks,
        config=lambda model: with_windows(model, read_config(model), windows_of(model, PERIOD)),
        checkpoint_defaults=CHECKPOINT_DEFAULTS,
        checkpoint_keys=_keys,
        checkpoint_names=CHECKPOINT_NAMES,
        checkpoint_tensors=lambda model, *_: with_one_added_to_norms(model.tensors),
        scales_embedding=True,
        ties_by_default=True,
    )
]
