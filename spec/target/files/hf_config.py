"""Translates a Hugging Face config.json into GGUF metadata."""

import math
from typing import Any

import numpy as np

from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.architectures.config import HYBRIDS, LATENT
from spec.target.architectures.rope import yarn_gain
from spec.target.files.hf_families import FAMILIES, require_among, rope_section
from spec.target.files.model_file import Settings


def text_settings(config: Settings) -> Settings:
    """A model that also takes images keeps its text model's settings in a section."""
    if "text_config" not in config:
        return config
    own = {key: value for key, value in config.section("text_config").values.items() if value is not None}
    outer = {key: config.values[key] for key in ("model_type", "tie_word_embeddings") if key in config}
    return Settings(config.source, config.values | own | outer)


def _llama3_divisors(rope: Settings, base: float, head_size: int, trained_length: int) -> Floats:
    """Slow frequencies are divided by the whole factor, fast ones not at all, and those between in part."""
    turns = trained_length * base ** (-np.arange(0, head_size, 2) / head_size) / (2 * math.pi)
    kept = np.interp(turns, [rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope.number("factor", 8)), np.float32)


def _yarn_gains(rope: Settings, architecture: str) -> dict[str, Any]:
    """DeepSeek has one gain for rope's channels and another for all. GGUF's readers supply a default."""
    factor = rope.number("factor")
    own, overall = (0.1 * rope.number(key, 0, or_zero=True) for key in ("mscale", "mscale_all_dim"))
    wanted = yarn_gain(factor, own) / yarn_gain(factor, overall) if own and overall else yarn_gain(factor)
    wanted, keys = rope.number("attention_factor", wanted), {}
    if architecture == LATENT and overall:
        keys["rope.scaling.yarn_log_multiplier"] = np.float32(overall)
    else:
        wanted /= yarn_gain(factor)
    return keys if wanted == 1 else keys | {"rope.scaling.attn_factor": np.float32(wanted)}


def _rope(
    config: Settings, architecture: str, head_size: int, context: int
) -> tuple[dict[str, Any], Floats | None]:
    rope = rope_section(config)
    if architecture not in HYBRIDS:
        for settings in (config, rope):
            require_among(settings, "partial_rotary_factor", 1)
    base = rope.number("rope_theta", config.number("rope_theta", 10000))
    kind = rope.text("rope_type", rope.text("type", "default"))
    trained_length = rope.integer("original_max_position_embeddings", context)
    keys: dict[str, Any] = {"rope.freq_base": np.float32(base), "rope.dimension_count": np.uint32(head_size)}
    if kind in ("default", "mrope"):
        return keys, None
    if kind == "llama3":
        return keys, _llama3_divisors(rope, base, head_size, trained_length)
    if kind not in ("linear", "yarn"):
        raise SpecError(f"{config.source} uses {kind!r} rope scaling; spec runs linear, llama3 and yarn")
    keys |= {"rope.scaling.type": kind, "rope.scaling.factor": np.float32(rope.number("factor"))}
    if kind == "yarn":
        require_among(rope, "truncate", True)
        keys |= _yarn_gains(rope, architecture) | {
            "rope.scaling.original_context_length": np.uint32(trained_length),
            "rope.scaling.yarn_beta_fast": np.float32(rope.number("beta_fast", 32)),
            "rope.scaling.yarn_beta_slow": np.float32(rope.number("beta_slow", 1)),
        }
    return keys, None


def translate_config(config: Settings) -> tuple[dict[str, Any], Floats | None]:
    """The metadata, and `rope_freqs.weight` if the model needs that tensor."""
    config = text_settings(config)
    if (kind := config.text("model_type")) not in FAMILIES:
        raise SpecError(
            f"{config.source} has the architecture {kind[:60]!r}; spec runs {', '.join(FAMILIES)}"
        )
    architecture, own_keys, usual_head_size = FAMILIES[kind]
    for key, value in (("hidden_act", "silu"), ("use_sliding_window", False), ("quantization_config", None)):
        require_among(config, key, value)
    width, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    head_size = config.integer("head_dim", usual_head_size or width // heads, most=4096)
    context = config.integer("max_position_embeddings")
    counts = {
        "block_count": config.integer("num_hidden_layers"),
        "context_length": context,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": config.integer("num_key_value_heads", heads),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "vocab_size": config.integer("vocab_size", most=1 << 22),
    }
    own = own_keys(config)
    if "intermediate_size" in config or "expert_count" not in own:
        counts["feed_forward_length"] = config.integer("intermediate_size")
    keys, divisors = _rope(config, architecture, head_size, context)
    keys |= {key: np.uint32(count) for key, count in counts.items()} | own
    keys["attention.layer_norm_rms_epsilon"] = np.float32(config.number("rms_norm_eps", 1e-6))
    return {"general.architecture": architecture} | {
        f"{architecture}.{k}": v for k, v in keys.items()
    }, divisors
