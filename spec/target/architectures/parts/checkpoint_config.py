"""Translates what most Hugging Face config.json files have into GGUF's keys, without their prefix."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.architectures.parts.rope import yarn_gain
from spec.target.files.model_file import Settings

Keys = dict[str, Any]
_PLAIN = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "partial_rotary_factor": 1,
}


def require_among(config: Settings, key: str, *values: Any) -> None:
    """Refuse an option that changes the arithmetic, unless it has a value that we implement."""
    if key in config and config.values[key] not in values:
        raise SpecError(
            f"{config.source} sets {key} to {str(config.values[key])[:60]}, which spec does not support; "
            "use a GGUF or another checkpoint of this model"
        )


def rope_section(config: Settings) -> Settings:
    return config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")


def counts(config: Settings, names: dict[str, str]) -> Keys:
    return {key: np.uint32(config.integer(name)) for key, name in names.items()}


def expert_keys(config: Settings, count: str, normalised: bool, width: str = "moe_intermediate_size") -> Keys:
    """`count` is this family's name for the number of experts, which transformers may have renamed."""
    renamed = count not in config and "num_local_experts" in config
    names = {
        "expert_count": "num_local_experts" if renamed else count,
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": width,
    }
    return counts(config, names) | {"expert_weights_norm": normalised}


def text_settings(config: Settings) -> Settings:
    """A model that also takes images keeps its text model's settings in a section."""
    if "text_config" not in config:
        return config
    own = {key: value for key, value in config.section("text_config").values.items() if value is not None}
    outer = {key: config.values[key] for key in ("model_type", "tie_word_embeddings") if key in config}
    return Settings(config.source, config.values | own | outer)


def _rope_type(rope: Settings) -> str:
    return rope.text("rope_type", rope.text("type", "default"))


def turned_share(config: Settings, usual: float) -> float:
    """The share of a head's channels that rope turns."""
    return min(
        rope_section(config).number("partial_rotary_factor", config.number("partial_rotary_factor", usual)), 1
    )


def image_rope_keys(config: Settings, usual_sections: list[int]) -> Keys:
    require_among(rope := rope_section(config), "mrope_interleaved", True)
    sections = rope.integers("mrope_section", 0, 4096) if "mrope_section" in rope else usual_sections
    return {"rope.dimension_sections": np.array([*sections, 0, 0, 0][:4], np.int32)}


def _rope_base(config: Settings) -> float:
    return rope_section(config).number("rope_theta", config.number("rope_theta", 10000))


def _trained_length(config: Settings) -> int:
    return rope_section(config).integer(
        "original_max_position_embeddings", config.integer("max_position_embeddings")
    )


def rope_divisors(config: Settings, keys: Keys) -> Floats | None:
    """The tensor `rope_freqs.weight`, in which a GGUF holds Llama 3's scaling.

    Slow frequencies are divided by the whole factor, fast ones not at all, and those between in part.
    """
    if _rope_type(rope := rope_section(config)) != "llama3":
        return None
    channels = int(keys["rope.dimension_count"])
    turns = (
        _trained_length(config)
        * _rope_base(config) ** (-np.arange(0, channels, 2) / channels)
        / (2 * math.pi)
    )
    kept = np.interp(turns, [rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope.number("factor", 8)), np.float32)


def yarn_gains(rope: Settings) -> tuple[float, float]:
    """The gain on rope's channels, and the multiplier of a second gain on all channels, or 0."""
    factor = rope.number("factor")
    own, overall = (0.1 * rope.number(key, 0, or_zero=True) for key in ("mscale", "mscale_all_dim"))
    gain = yarn_gain(factor, own) / yarn_gain(factor, overall) if own and overall else yarn_gain(factor)
    return rope.number("attention_factor", gain), overall


def _rope_keys(config: Settings, head_size: int) -> Keys:
    rope = rope_section(config)
    keys: Keys = {
        "rope.freq_base": np.float32(_rope_base(config)),
        "rope.dimension_count": np.uint32(head_size),
    }
    if (kind := _rope_type(rope)) in ("default", "mrope", "llama3"):
        return keys
    if kind not in ("linear", "yarn"):
        raise SpecError(f"{config.source} uses {kind!r} rope scaling; spec runs linear, llama3 and yarn")
    keys |= {"rope.scaling.type": kind, "rope.scaling.factor": np.float32(rope.number("factor"))}
    if kind == "yarn":
        if "truncate" in rope:
            keys["rope.scaling.yarn_truncate"] = rope.flag("truncate")
        # GGUF's readers multiply by the usual gain themselves.
        if (gain := yarn_gains(rope)[0] / yarn_gain(rope.number("factor"))) != 1:
            keys["rope.scaling.attn_factor"] = np.float32(gain)
        keys |= {
            "rope.scaling.original_context_length": np.uint32(_trained_length(config)),
            "rope.scaling.yarn_beta_fast": np.float32(rope.number("beta_fast", 32)),
            "rope.scaling.yarn_beta_slow": np.float32(rope.number("beta_slow", 1)),
        }
    return keys


def common_keys(
    config: Settings,
    own: Keys | None = None,
    usual_head_size: int | None = None,
    handled: Collection[str] = (),
) -> Keys:
    """The keys that every architecture has, and its `own` over them.

    Options that change the arithmetic are refused, except those that the caller has `handled`.
    """
    for key, value in _PLAIN.items():
        if key not in handled:
            require_among(config, key, value)
            require_among(rope_section(config), key, value)
    width, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    head_size = config.integer("head_dim", usual_head_size or width // heads, most=4096)
    sizes = {
        "block_count": config.integer("num_hidden_layers"),
        "context_length": config.integer("max_position_embeddings"),
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": config.integer("num_key_value_heads", heads),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "vocab_size": config.integer("vocab_size", most=1 << 22),
    }
    own = own or {}
    if "intermediate_size" in config or "expert_count" not in own:
        sizes["feed_forward_length"] = config.integer("intermediate_size")
    keys = _rope_keys(config, head_size) | {key: np.uint32(size) for key, size in sizes.items()}
    keys["attention.layer_norm_rms_epsilon"] = np.float32(config.number("rms_norm_eps", 1e-6))
    if keys.get("rope.scaling.type") == "yarn":
        # Model cards say to add YaRN, and leave max_position_embeddings as it was.
        stretched = int(_trained_length(config) * min(rope_section(config).number("factor"), 1 << 10))
        keys["context_length"] = np.uint32(min(max(sizes["context_length"], stretched), 1 << 24))
    return keys | own
