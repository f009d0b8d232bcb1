"""The blocks for multi-token prediction, which follow a model's own and count in a GGUF's block_count."""

import re
from dataclasses import replace

import numpy as np

from spec.target.architectures.parts.config import MOST_LAYERS
from spec.target.files.model_file import ModelFile, Settings

HEAD_BLOCKS = "nextn_predict_layers"
# Our own keys, true if absent: whether the target's states, and the head's, are taken after their norms.
READS_NORMED, RECYCLES_NORMED = "nextn_reads_normed", "nextn_recycles_normed"

_BLOCK = re.compile(r"blk\.(\d{1,9})\.")
_SHARED_TENSORS = ("output_norm.weight", "rope_freqs.weight")


def blocks_of(file: ModelFile) -> dict[str, int]:
    return {name: int(found[1]) for name in file.tensors if (found := _BLOCK.match(name))}


def first_block(file: ModelFile) -> int:
    return min(blocks_of(file).values(), default=0)


def is_head(file: ModelFile) -> bool:
    """A head without its model."""
    marked = [block for name, block in blocks_of(file).items() if ".nextn." in name]
    return bool(marked) and 0 < min(marked) == first_block(file)


def _with_keys(model: ModelFile, keys: dict[str, object]) -> ModelFile:
    own = {f"{model.architecture}.{key}": value for key, value in keys.items()}
    values = {key: value for key, value in (model.metadata.values | own).items() if value is not None}
    return replace(model, metadata=Settings(model.metadata.source, values))


def with_head_apart(model: ModelFile) -> ModelFile:
    """The model without those blocks. They are its `head`, in the form of a side file."""
    metadata, prefix, blocks = model.metadata, model.architecture, blocks_of(model)
    layers = metadata.integer(f"{prefix}.block_count", most=MOST_LAYERS)
    marked = [block for name, block in blocks.items() if ".nextn." in name]
    kept = min(
        marked, default=layers - metadata.integer(f"{prefix}.{HEAD_BLOCKS}", 0, least=0, most=layers - 1)
    )
    if not marked and kept == layers:
        return model
    later = {name: model.tensors[name] for name, block in blocks.items() if block >= kept}
    shared = {name: tensor for name, tensor in model.tensors.items() if name in _SHARED_TENSORS}
    end = max(blocks.values(), default=0) + 1
    head = replace(model, name=f"{model.name} (its head)", tensors=later | shared)
    return replace(
        _with_keys(model, {"block_count": np.uint32(min(kept, layers)), HEAD_BLOCKS: None}),
        tensors={name: tensor for name, tensor in model.tensors.items() if name not in later},
        head=_with_keys(head, {"block_count": np.uint32(end), HEAD_BLOCKS: np.uint32(end - kept)})
        if is_head(head)
        else None,
    )


def with_head_within(model: ModelFile) -> ModelFile:
    """As a GGUF stores the two."""
    if (head := model.head) is None:
        return model
    return replace(model, metadata=head.metadata, tensors=model.tensors | head.tensors, head=None)


def with_checkpoints_head(model: ModelFile, config: Settings) -> ModelFile:
    """Count the blocks that a checkpoint has after its model's."""
    layers, end = config.integer("num_hidden_layers"), max(blocks_of(model).values(), default=0) + 1
    marked = any(".nextn." in name for name in model.tensors)
    if end <= layers or not (marked or config.integer("num_nextn_predict_layers", 0, least=0)):
        return model
    flags = {key: config.flag(key) for key in (READS_NORMED, RECYCLES_NORMED) if key in config}
    return _with_keys(model, {"block_count": np.uint32(end), HEAD_BLOCKS: np.uint32(end - layers), **flags})
