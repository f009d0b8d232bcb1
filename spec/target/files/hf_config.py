"""Translates a Hugging Face config.json into GGUF metadata."""

import math
from typing import Any

import numpy as np

from spec.errors import SpecError
from spec.kernels.stored import Floats
from spec.target.architectures import require_architecture
from spec.target.files.model_file import Settings

# Options that change the arithmetic, each with the value that we implement.
_FIXED_OPTIONS = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
}
_FIXED_YARN_OPTIONS = {"attention_factor": None, "mscale": None, "mscale_all_dim": None, "truncate": True}


def _require_fixed(config: Settings, options: dict[str, Any]) -> None:
    for key, value in options.items():
        if key in config and config.values[key] != value:
            raise SpecError(
                f"{config.source} sets {key} to {str(config.values[key])[:60]}, which spec does not support; "
                "use another checkpoint of this model"
            )


def _llama3_divisors(rope: Settings, base: float, head_size: int, trained_length: int) -> Floats:
    """Slow frequencies are divided by the whole factor, fast ones not at all, and those between in part."""
    turns = trained_length * base ** (-np.arange(0, head_size, 2) / head_size) / (2 * math.pi)
    kept = np.interp(turns, [rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope.number("factor", 8)), np.float32)


def _rope(config: Settings, head_size: int, context: int) -> tuple[dict[str, Any], Floats | None]:
    rope = config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")
    _require_fixed(rope, _FIXED_OPTIONS)
    base = rope.number("rope_theta", config.number("rope_theta", 10000))
    kind = rope.text("rope_type", rope.text("type", "default"))
    trained_length = rope.integer("original_max_position_embeddings", context)
    keys: dict[str, Any] = {"rope.freq_base": np.float32(base), "rope.dimension_count": np.uint32(head_size)}
    if kind == "default":
        return keys, None
    if kind == "llama3":
        return keys, _llama3_divisors(rope, base, head_size, trained_length)
    if kind not in ("linear", "yarn"):
        raise SpecError(f"{config.source} uses {kind!r} rope scaling; spec runs linear, llama3 and yarn")
    keys |= {"rope.scaling.type": kind, "rope.scaling.factor": np.float32(rope.number("factor"))}
    if kind == "yarn":
        _require_fixed(rope, _FIXED_YARN_OPTIONS)
        keys |= {
            "rope.scaling.original_context_length": np.uint32(trained_length),
            "rope.scaling.yarn_beta_fast": np.float32(rope.number("beta_fast", 32)),
            "rope.scaling.yarn_beta_slow": np.float32(rope.number("beta_slow", 1)),
        }
    return keys, None


def translate_config(config: Settings) -> tuple[dict[str, Any], Floats | None]:
    """The metadata, and `rope_freqs.weight` if the model needs that tensor."""
    architecture = config.text("model_type")
    require_architecture(architecture, config.source)
    _require_fixed(config, _FIXED_OPTIONS)
    width, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    head_size = config.integer("head_dim", 128 if architecture == "qwen3" else width // heads, most=4096)
    context = config.integer("max_position_embeddings")
    counts = {
        "block_count": config.integer("num_hidden_layers"),
        "context_length": context,
        "embedding_length": width,
        "feed_forward_length": config.integer("intermediate_size"),
        "attention.head_count": heads,
        "attention.head_count_kv": config.integer("num_key_value_heads", heads),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "vocab_size": config.integer("vocab_size", most=1 << 22),
    }
    keys, divisors = _rope(config, head_size, context)
    keys |= {key: np.uint32(count) for key, count in counts.items()}
    keys["attention.layer_norm_rms_epsilon"] = np.float32(config.number("rms_norm_eps", 1e-6))
    return {"general.architecture": architecture} | {
        f"{architecture}.{k}": v for k, v in keys.items()
    }, divisors
