"""Writes a trained drafter as a Hugging Face folder, and as a GGUF."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spec.drafters.trainable.layers import EPSILON, ROPE_BASE
from spec.support.atomic import atomic_path
from spec.support.tensor_files import Tensors, write_tensors
from spec.target.architectures.parts.config import Config
from spec.target.conversion.quantize import write_quantized
from spec.target.files.checkpoint import SINGLE_FILE, Checkpoint
from spec.target.files.model_file import ModelFile, Settings

GGUF_FILE = "drafter-Q8_0.gguf"


def decoder_keys(sizes: Config) -> dict[str, Any]:
    """What config.json says of any decoder that is made of our layers."""
    return {
        "hidden_size": sizes.width,
        "intermediate_size": sizes.mlp_width,
        "num_attention_heads": sizes.heads.query,
        "num_key_value_heads": sizes.heads.key_value,
        "head_dim": sizes.heads.size,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": EPSILON,
        "rope_theta": ROPE_BASE,
        "max_position_embeddings": sizes.context_length,
        "vocab_size": sizes.vocabulary_rows,
        "dtype": "bfloat16",
    }


def write_checkpoint(folder: Path, tensors: Tensors, config: Mapping[str, Any]) -> Checkpoint:
    stored = {name: each.bfloat16() if each.is_floating_point() else each for name, each in tensors.items()}
    write_tensors(folder / SINGLE_FILE, stored, {"format": "pt"})
    with atomic_path(folder / "config.json") as partial:
        partial.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return Checkpoint(folder)


def write_gguf(
    folder: Path, drafter: ModelFile, target: ModelFile, keys: Mapping[str, Any] | None = None
) -> Path:
    # llama.cpp wants the target's tokenizer in the drafter's file.
    values = {key: value for key, value in target.metadata.values.items() if key.startswith("tokenizer.")}
    values |= {**drafter.metadata.values, **(keys or {})}
    drafter = replace(drafter, metadata=Settings(drafter.name, values), tokenizer_json=target.tokenizer_json)
    write_quantized(drafter, "Q8_0", folder / GGUF_FILE)
    return folder / GGUF_FILE
