"""Writes a trained drafter in z-lab's layout, and as llama.cpp's GGUF."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spec.drafters.dflash.header import DFLASH
from spec.drafters.dflash.layouts import read_checkpoint
from spec.drafters.dflash.training.network import Network
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.trainable.files import decoder_keys, write_checkpoint, write_gguf
from spec.target.architectures.parts.config import Config
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile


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
        **decoder_keys(replace(target, mlp_width=recipe.mlp_width or target.mlp_width)),
        "layer_types": ["sliding_attention" if recipe.window else "full_attention"] * recipe.layers,
        "use_sliding_window": recipe.window > 0,
        "sliding_window": recipe.window or None,
        # Runtimes disagree on the default for sliding layers.
        "is_causal": False,
    }


def export(
    folder: Path, network: Network, target: ModelFile, taps: Sequence[int], recipe: BlockRecipe
) -> Path:
    config = _config(config_of(target), taps, int(network.mask_token), recipe)
    drafter = read_checkpoint(write_checkpoint(folder, network.published(), config))
    return write_gguf(folder, drafter, target, {f"{DFLASH}.has_confidence_head": False})
