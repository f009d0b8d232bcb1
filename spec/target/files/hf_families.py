"""The metadata that only some of Hugging Face's model types have, without the architecture's prefix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spec.support.errors import SpecError
from spec.target.files.model_file import Settings

Keys = dict[str, Any]


def require_among(config: Settings, key: str, *values: Any) -> None:
    """For options that change the arithmetic. These are the values that we implement."""
    if key in config and config.values[key] not in values:
        raise SpecError(
            f"{config.source} sets {key} to {str(config.values[key])[:60]}, which spec does not support; "
            "use a GGUF or another checkpoint of this model"
        )


def rope_section(config: Settings) -> Settings:
    return config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")


def counts(config: Settings, names: dict[str, str]) -> Keys:
    return {key: np.uint32(config.integer(name)) for key, name in names.items()}


def _experts(config: Settings, count: str, normalised: bool) -> Keys:
    names = {
        "expert_count": count
        if count in config or "num_local_experts" not in config
        else "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
    }
    return counts(config, names) | {"expert_weights_norm": normalised}


def _qwen3_moe(config: Settings) -> Keys:
    return _experts(config, "num_experts", config.flag("norm_topk_prob", False))


def _layer_types(config: Settings) -> Keys:
    interval, layers = (
        config.integer("full_attention_interval", 4),
        config.integer("num_hidden_layers", most=4096),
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


def _qwen35(config: Settings) -> Keys:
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
    return {
        **counts(config, names),
        **_layer_types(config),
        "ssm.inner_size": np.uint32(heads * size),
        "rope.dimension_count": np.uint32(config.integer("head_dim", 256) * min(share, 1)),
        "rope.dimension_sections": np.array([*sections, 0, 0, 0][:4], np.int32),
    }


def _qwen35_moe(config: Settings) -> Keys:
    shared = counts(config, {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"})
    return _qwen35(config) | _experts(config, "num_experts", True) | shared


def _deepseek_experts(config: Settings) -> Keys:
    older = config.text("model_type", "") == "deepseek_v2"
    require_among(config, "scoring_func", "softmax" if older else "sigmoid")
    require_among(config, "topk_method", *(("greedy", "group_limited_greedy") if older else ("noaux_tc",)))
    keys = _experts(config, "n_routed_experts", config.flag("norm_topk_prob", not older))
    if not older or config.text("topk_method", "greedy") != "greedy":
        keys["expert_group_count"] = np.uint32(config.integer("n_group", 1))
        keys["expert_group_used_count"] = np.uint32(config.integer("topk_group", 1))
    return keys | {
        "expert_gating_func": np.uint32(1 if older else 2),
        "expert_weights_scale": np.float32(config.number("routed_scaling_factor", 1)),
    }


def _deepseek(config: Settings) -> Keys:
    rotated, plain = (config.integer(f"qk_{part}_head_dim") for part in ("rope", "nope"))
    names = {"attention.kv_lora_rank": "kv_lora_rank", "attention.value_length": "v_head_dim"}
    if "q_lora_rank" in config:
        names["attention.q_lora_rank"] = "q_lora_rank"
    return {
        **counts(config, names),
        **(
            _deepseek_experts(config)
            if config.values.keys() & {"n_routed_experts", "num_local_experts"}
            else {}
        ),
        "attention.key_length": np.uint32(plain + rotated),
        "rope.dimension_count": np.uint32(rotated),
        "leading_dense_block_count": np.uint32(config.integer("first_k_dense_replace", 0, least=0)),
        "expert_shared_count": np.uint32(config.integer("n_shared_experts", 0, least=0)),
    }


class Family(NamedTuple):
    architecture: str
    keys: Callable[[Settings], Keys] = lambda _: {}
    head_size: int | None = None  # when the configuration does not say; else the width over the heads


FAMILIES = {
    "llama": Family("llama"),
    "qwen2": Family("qwen2"),
    "qwen3": Family("qwen3", head_size=128),
    "qwen3_moe": Family("qwen3moe", _qwen3_moe),
    **dict.fromkeys(("qwen3_5", "qwen3_5_text"), Family("qwen35", _qwen35, 256)),
    **dict.fromkeys(("qwen3_5_moe", "qwen3_5_moe_text"), Family("qwen35moe", _qwen35_moe, 256)),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "kimi_k2", "kimi_k25"), Family("deepseek2", _deepseek)),
}
