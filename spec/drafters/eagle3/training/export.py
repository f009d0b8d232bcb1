"""Writes a trained head in SpecForge's layout, and as llama.cpp's GGUF."""

from collections.abc import Sequence
from pathlib import Path

from spec.drafters.eagle3.layouts import read_checkpoint
from spec.drafters.eagle3.training.network import Network
from spec.drafters.eagle3.training.recipe import UnrolledRecipe
from spec.drafters.trainable.files import decoder_keys, write_checkpoint, write_gguf
from spec.target.files.model_file import ModelFile


def export(folder: Path, network: Network, target: ModelFile, taps: Sequence[int], _: UnrolledRecipe) -> Path:
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "draft_vocab_size": len(network.token_ids),
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": list(taps), "use_aux_hidden_state": True},
        "tie_word_embeddings": False,
        **decoder_keys(network.sizes),
    }
    return write_gguf(folder, read_checkpoint(write_checkpoint(folder, network.published(), config)), target)
