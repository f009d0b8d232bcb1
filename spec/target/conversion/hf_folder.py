"""Presents a Hugging Face safetensors folder under GGUF's keys, tensor names and layout."""

import copy
from dataclasses import replace

from spec.kernels.stored import StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys, rope_divisors, text_settings
from spec.target.architectures.parts.checkpoint_tensors import Tensors, renamed
from spec.target.architectures.registry import architecture_of_checkpoint
from spec.target.conversion.shipped_head import with_checkpoints_head
from spec.target.conversion.variants import standardised
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.tokenizer.from_checkpoint import translate_tokenizer


def translated(checkpoint: Checkpoint, architecture: str, keys: Keys, tensors: Tensors) -> ModelFile:
    """A model with no tokenizer, from keys that lack their prefix and tensors that have GGUF's names."""
    if (divisors := rope_divisors(text_settings(checkpoint.config), keys)) is not None:
        tensors = tensors | {"rope_freqs.weight": StoredTensor.from_floats(divisors)}
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    return checkpoint.model_file({"general.architecture": architecture} | metadata, tensors)


def with_tokenizer(model: ModelFile, checkpoint: Checkpoint) -> ModelFile:
    metadata = (
        translate_tokenizer(checkpoint.folder, text_settings(checkpoint.config)) | model.metadata.values
    )
    return replace(
        model, metadata=Settings(model.name, metadata), tokenizer_json=checkpoint.folder / "tokenizer.json"
    )


def read_model(checkpoint: Checkpoint) -> ModelFile:
    config = text_settings(checkpoint.config)
    architecture = architecture_of_checkpoint(config)
    given = {key: value for key, value in config.values.items() if key != "text_config" and value is not None}
    checkpoint = copy.copy(checkpoint)
    checkpoint.config = config = Settings(config.source, {**architecture.checkpoint_defaults, **given})
    keys = architecture.checkpoint_keys(config)
    tensors = renamed(checkpoint.tensors(), config, architecture.checkpoint_names)
    if "output.weight" not in tensors and not config.flag(
        "tie_word_embeddings", architecture.ties_by_default
    ):
        raise SpecError(
            f"{checkpoint.name} lacks lm_head.weight, and does not tie it to the embeddings; "
            "download it again"
        )
    model = with_tokenizer(translated(checkpoint, architecture.name, keys, tensors), checkpoint)
    tensors = architecture.checkpoint_tensors(model, architecture.config(model), config)
    return standardised(with_checkpoints_head(replace(model, tensors=tensors), config))


def with_any_tokenizer(model: ModelFile, checkpoint: Checkpoint) -> ModelFile:
    """A drafter's folder may leave it out."""
    files = (checkpoint.folder / name for name in ("tokenizer.json", "tokenizer_config.json"))
    return with_tokenizer(model, checkpoint) if all(each.is_file() for each in files) else model
