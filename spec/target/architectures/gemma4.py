"""Gemma 4's text models. They add to Gemma 3's blocks, by size:

- larger heads in the layers that do not slide, whose keys may also be their values;
- experts beside the MLP;
- last layers that read earlier ones' keys and values, and an embedding of each token for each layer.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spec.kernels.backend import Rows
from spec.kernels.operations import CacheShape, Heads, LayerInputSpec, Norm, ScalingSpec
from spec.kernels.stored import StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures import gemma3
from spec.target.architectures.parts.checkpoint_config import Keys, counts, require_among
from spec.target.architectures.parts.checkpoint_tensors import Tensors
from spec.target.architectures.parts.config import (
    Config,
    ExpertSizes,
    SharedCache,
    Store,
    impossible,
    read_config,
)
from spec.target.architectures.parts.layers import FedLayer, Layer, SelfAttention, feed_forward, gated_mlp
from spec.target.architectures.parts.record import Architecture, Block, SideInputs
from spec.target.architectures.parts.rope import read_rope, sliding_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.architectures.parts.windows import sliding_layers, window_keys, windows_of, with_windows
from spec.target.files.model_file import ModelFile, Settings

_NAME = "gemma4"
_CHECKPOINT_NAMES = gemma3.CHECKPOINT_NAMES | {
    "layer_scalar": "layer_output_scale.weight",
    "router.proj": "ffn_gate_inp",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    **{f"experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate", "up", "gate_up", "down")},
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "model.embed_tokens_per_layer": "per_layer_token_embd",
    "model.per_layer_model_projection": "per_layer_model_proj",
    "model.per_layer_projection_norm": "per_layer_proj_norm",
}
_OF_KEYS_AND_VALUES = re.compile(r"blk\.(\d{1,9})\.attn_(k|v|k_norm)\.weight")
_NEVER_TURNS = 1e30  # as a divisor of a pair's frequency


def _mlp_widths(model: ModelFile, layers: int) -> list[int]:
    return model.metadata.by_layer(f"{_NAME}.feed_forward_length", layers)


def _config(model: ModelFile) -> Config:
    metadata, prefix, windows = model.metadata, f"{_NAME}.attention", windows_of(model, gemma3.PERIOD)
    layers, query = len(windows), metadata.integer(f"{prefix}.head_count", most=4096)
    sizes = [metadata.integer(f"{prefix}.key_length{end}", least=2, most=4096) for end in ("", "_swa")]
    stored = layers - metadata.integer(f"{prefix}.shared_kv_layers", 0, least=0, most=layers - 1)
    key_heads, stores = metadata.by_layer(f"{prefix}.head_count_kv", layers), list[Store]()
    for index, (count, window) in enumerate(zip(key_heads, windows, strict=True)):
        if query % count or window not in windows[:stored]:
            raise impossible(model.name, f"has no keys that fit the queries of layer {index}")
        last_alike = stored - 1 - windows[:stored][::-1].index(window)
        stores.append(CacheShape(count, sizes[window > 0]) if index < stored else SharedCache(last_alike))
    config = read_config(
        model,
        experts=ExpertSizes.of(model),
        heads=Heads(query, key_heads[-1], sizes[0]),
        mlp_width=max(_mlp_widths(model, layers)),
    )
    return with_windows(model, replace(config, stores=tuple(stores)), windows)


def _without_unread_keys(model: ModelFile) -> ModelFile:
    """Published files have these for the layers that share, too."""
    stores = _config(model).stores
    sharing = {str(index) for index, store in enumerate(stores) if isinstance(store, SharedCache)}
    unread = {name for name in model.tensors if (at := _OF_KEYS_AND_VALUES.match(name)) and at[1] in sharing}
    return replace(model, tensors={name: each for name, each in model.tensors.items() if name not in unread})


def _feed_forward(weights: Weights, index: int, inner: int) -> Layer:
    backend, config, prefix = weights.backend, weights.config, f"blk.{index}"

    def norm(name: str) -> Norm:
        return weights.norm(f"{prefix}.{name}", config.width)

    if not config.experts or f"{prefix}.ffn_gate_inp.weight" not in weights:
        return gated_mlp(weights, index, inner=inner, activation="gelu", output_norm=norm("post_ffw_norm"))
    mlp = gated_mlp(
        weights, index, inner=inner, activation="gelu", output_norm=norm("post_ffw_norm_1"), no_residual=True
    )
    router_scale = weights.vector(f"{prefix}.ffn_gate_inp.scale", config.width)
    experts = feed_forward(
        weights,
        index,
        "pre_ffw_norm_2",
        activation="gelu",
        router_norm=Norm(router_scale * np.float32(config.width**-0.5), config.epsilon),
        expert_scales=weights.vector(f"{prefix}.ffn_down_exps.scale", config.experts.count),
        no_residual=True,
    )
    join, finish = (backend.normalisation(norm(name)) for name in ("post_ffw_norm_2", "post_ffw_norm"))
    return lambda x, batch: finish(join(experts(x, batch), mlp(x, batch)), x)


def _layer_input_size(weights: Weights) -> int:
    return weights.model.metadata.integer(f"{_NAME}.embedding_length_per_layer_input", 0, least=0, most=4096)


def _side_inputs(weights: Weights) -> SideInputs | None:
    """Every layer's part of a projection of the embedding, and of a second table."""
    backend, config = weights.backend, weights.config
    if not (size := config.layers * _layer_input_size(weights)):
        return None
    project = backend.projection([weights.matrix("per_layer_model_proj", size, config.width)])
    table = weights.matrix("per_layer_token_embd", config.vocabulary_rows, size)
    return lambda tokens, x: [project(x), backend.take(table, tokens)]


def _layer_inputs(weights: Weights, size: int) -> Iterator[FedLayer]:
    backend, width = weights.backend, weights.config.width
    # The norm takes on the projection's factor of 1 / sqrt(width), and its part of the sum's 1 / sqrt(2).
    stored = weights.norm("per_layer_proj_norm", size)
    norm = Norm(stored.weight * np.float32(0.5**0.5), stored.epsilon * width)

    def layer(index: int) -> FedLayer:
        gates = backend.projection([weights.matrix(f"blk.{index}.inp_gate", size, width)])
        gated = backend.layer_input(LayerInputSpec(norm, index * size, (size / 2) ** 0.5))
        output = backend.projection([weights.matrix(f"blk.{index}.proj", width, size)])
        finish = backend.normalisation(weights.norm(f"blk.{index}.post_norm", width))

        def run(x: Rows, sides: Sequence[Rows]) -> Rows:
            return finish(output(gated(gates(x), *sides)), x)

        return FedLayer(run)

    return map(layer, range(weights.config.layers))


def _output_scale(weights: Weights, index: int) -> list[Layer]:
    if (name := f"blk.{index}.layer_output_scale.weight") not in weights:
        return []
    scale = weights.backend.scaling(ScalingSpec(float(weights.vector(name, 1)[0])))
    return [lambda x, _: scale(x)]


def _blocks(weights: Weights) -> Iterator[Block]:
    model, config, input_size = weights.model, weights.config, _layer_input_size(weights)
    ropes = (
        read_rope(weights),
        sliding_rope(weights, model.metadata.integer(f"{_NAME}.attention.key_length_swa")),
    )
    layer_inputs = [*_layer_inputs(weights, input_size)] if input_size else []
    widths = _mlp_widths(model, config.layers)
    for index, window in enumerate(windows_of(model, gemma3.PERIOD)):
        store = config.stores[index]
        own = isinstance(store, CacheShape)
        attention = SelfAttention(
            weights,
            index,
            ropes[window > 0],
            qk_norm=True,
            output_norm="post_attention_norm",
            keys_as_values=own and not window and f"blk.{index}.attn_v.weight" not in weights,
            value_norm=Norm(np.ones(store.size, np.float32), config.epsilon)
            if isinstance(store, CacheShape)
            else None,
            scale=1.0,
            window=window,
        )
        mlp = _feed_forward(weights, index, widths[index])
        yield [attention, mlp, *layer_inputs[index : index + 1], *_output_scale(weights, index)]


def _full_heads(config: Settings) -> tuple[int, int]:
    """The number and size of the key heads in the layers that do not slide."""
    usual = config.integer("num_key_value_heads")
    if "per_layer_config" not in config:
        own = config.flag("attention_k_eq_v", False) and "num_global_key_value_heads" in config
        return config.integer("num_global_key_value_heads") if own else usual, config.integer(
            "global_head_dim", 512
        )
    listed = config.section("per_layer_config")
    kinds = {
        (each.integer("num_key_value_heads", usual), each.integer("head_dim", config.integer("head_dim")))
        for each in map(listed.section, listed.values)
    }
    if len(kinds) > 1:
        raise SpecError(f"{config.source} has several shapes in per_layer_config; spec runs models with one")
    return next(iter(kinds), (usual, config.integer("head_dim")))


def _full_rope(config: Settings) -> Settings:
    usual = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
    return Settings(
        config.source, config.section("rope_parameters").section("full_attention").values or usual
    )


def _keys(config: Settings) -> Keys:
    slides = [*sliding_layers(config, gemma3.PERIOD)[:-1], False]
    (full_heads, full_size), size, rope = _full_heads(config), config.integer("head_dim"), _full_rope(config)
    require_among(rope, "rope_type", "proportional", "default")
    require_among(rope, "factor", 1)
    shared = config.integer("num_kv_shared_layers", 0, least=0, most=len(slides) - 1)
    doubled = np.arange(len(slides)) >= len(slides) - shared * config.flag("use_double_wide_mlp", False)
    sizes = {
        **dict.fromkeys(
            ("attention.key_length", "attention.value_length", "rope.dimension_count"), full_size
        ),
        **dict.fromkeys(
            ("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"), size
        ),
        "attention.shared_kv_layers": shared,
        "embedding_length_per_layer_input": config.integer("hidden_size_per_layer_input", 0, least=0),
    }
    own = window_keys(config, slides) | {key: np.uint32(value) for key, value in sizes.items()}
    own["attention.head_count_kv"] = np.where(
        slides, config.integer("num_key_value_heads"), full_heads
    ).astype(np.int32)
    own["feed_forward_length"] = (config.integer("intermediate_size") * (1 + doubled)).astype(np.int32)
    if config.flag("enable_moe_block", False):
        width = (
            "expert_intermediate_size" if "expert_intermediate_size" in config else "moe_intermediate_size"
        )
        own |= counts(
            config,
            {
                "expert_count": "num_experts",
                "expert_used_count": "top_k_experts",
                "expert_feed_forward_length": width,
            },
        )
    return gemma3.gemma_keys(config, {"rope_theta": rope.number("rope_theta", 1e6)}, own)


def _checkpoint_tensors(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    """In the layers that do not slide, only the fastest pairs turn."""
    rope, pairs = _full_rope(checkpoint), config.heads.size // 2
    share = rope.number("partial_rotary_factor", 1) if rope.text("rope_type") == "proportional" else 1
    divisors = np.where(np.arange(pairs) < int(share * pairs), 1, _NEVER_TURNS).astype(np.float32)
    return model.tensors | {"rope_freqs.weight": StoredTensor.from_floats(divisors)}


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"),
        blocks=_blocks,
        config=_config,
        side_inputs=_side_inputs,
        checkpoint_defaults=gemma3.CHECKPOINT_DEFAULTS | {"vocab_size": 262144, "sliding_window": 512},
        checkpoint_keys=_keys,
        checkpoint_names=_CHECKPOINT_NAMES,
        checkpoint_tensors=_checkpoint_tensors,
        standardised=_without_unread_keys,
        scales_embedding=True,
        ties_by_default=True,
        has_heads=True,
    )
]
