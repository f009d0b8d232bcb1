"""Writes a trained drafter in z-lab's layout, and as llama.cpp's GGUF."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spec.drafters.dflash.layouts import read_checkpoint
from spec.drafters.dflash.network import DFLASH
from spec.drafters.dflash.training.network import EPSILON, ROPE_BASE, Network
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.support.atomic import atomic_path
from spec.support.tensor_files import write_tensors
from spec.target.architectures.parts.config import Config
from spec.target.architectures.registry import config_of
from spec.target.conversion.quantize import write_quantized
from spec.target.files.checkpoint import SINGLE_FILE, Checkpoint
from spec.target.files.model_file import ModelFile, Settings

GGUF_FILE = "drafter-Q8_0.gguf"


def _config(target: Config, taps: Sequence[int], mask_token: int, recipe: BlockRecipe) -> dict[str, Any]:
    own: dict[str, Any] = {"mask_token_id": mask_token, "target_layer_ids": list(taps)}
    if recipe.markov_rank:
        own |= {"markov_rank": recipe.markov_rank, "markov_head_type": "vanilla", "sample_from_anchor": True}
    return {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "block_size": recipe.block_size,
        "dflash_config": own,
        "num_target_layers": target.layers,
        "num_hidden_layers": recipe.layers,
        "hidden_size": target.width,
        "intermediate_size": recipe.mlp_width or target.mlp_width,
        "num_attention_heads": target.heads.query,
        "num_key_value_heads": target.heads.key_value,
        "head_dim": target.heads.size,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": EPSILON,
        "rope_theta": ROPE_BASE,
        "max_position_embeddings": target.context_length,
        "vocab_size": target.vocabulary_rows,
        "layer_types": ["sliding_attention" if recipe.window else "full_attention"] * recipe.layers,
        "use_sliding_window": recipe.window > 0,
        "sliding_window": recipe.window or None,
        # Runtimes disagree on the default for sliding layers.
        "is_causal": False,
        "dtype": "bfloat16",
    }


def export(
    folder: Path, network: Network, target: ModelFile, taps: Sequence[int], recipe: BlockRecipe
) -> Path:
    weights = {name: value.bfloat16() for name, value in network.published().items()}
    write_tensors(folder / SINGLE_FILE, weights, {"format": "pt"})
    with atomic_path(folder / "config.json") as partial:
        config = _config(config_of(target), taps, int(network.mask_token), recipe)
        partial.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

    # llama.cpp wants the target's tokenizer in the drafter's file.
    drafter = read_checkpoint(Checkpoint(folder))
    values = {key: value for key, value in target.metadata.values.items() if key.startswith("tokenizer.")}
    values |= drafter.metadata.values | {f"{DFLASH}.has_confidence_head": False}
    drafter = replace(drafter, metadata=Settings(drafter.name, values), tokenizer_json=target.tokenizer_json)
    write_quantized(drafter, "Q8_0", folder / GGUF_FILE)
    return folder / GGUF_FILE
