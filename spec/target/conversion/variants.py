"""Brings the layouts that converters have used over time to the one that the architectures read."""

import contextlib
import re
from dataclasses import replace

import numpy as np

from spec.support.errors import SpecError
from spec.target.architectures.parts.config import MOST_LAYERS
from spec.target.architectures.registry import architecture_of
from spec.target.files.model_file import ModelFile, Settings

_BLOCK = re.compile(r"blk\.(\d{1,9})\.")


def _without_prediction_blocks(model: ModelFile) -> ModelFile:
    """Blocks for multi-token prediction follow the others, and count in block_count."""
    count, extra = f"{model.architecture}.block_count", f"{model.architecture}.nextn_predict_layers"
    layers = model.metadata.integer(count, most=MOST_LAYERS)
    blocks = {name: int(found[1]) for name in model.tensors if (found := _BLOCK.match(name))}
    marked = [block for name, block in blocks.items() if ".nextn." in name]
    kept = min(marked, default=layers - model.metadata.integer(extra, 0, least=0, most=layers - 1))
    if not marked and kept == layers:
        return model
    values = {key: value for key, value in model.metadata.values.items() if key != extra}
    return replace(
        model,
        metadata=Settings(model.metadata.source, values | {count: np.uint32(min(kept, layers))}),
        tensors={name: tensor for name, tensor in model.tensors.items() if blocks.get(name, -1) < kept},
    )


def standardised(model: ModelFile) -> ModelFile:
    """A header that is wrong stays so. It can still be inspected, and fails the load."""
    with contextlib.suppress(SpecError):
        model = _without_prediction_blocks(model)
        model = architecture_of(model).standardised(model)
    return model
