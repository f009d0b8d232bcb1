"""Brings the layouts that converters have used over time to the one that the architectures read."""

import contextlib
import re
from dataclasses import replace

import numpy as np

from spec.kernels.stored import rows_together
from spec.support.errors import SpecError
from spec.target.architectures.config import LATENT, MOST_LAYERS, Config
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import reshaped, rows_of, transposed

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


def _with_split_latents(model: ModelFile) -> ModelFile:
    """attn_kv_b holds, head by head, the rows that make keys and then those that make values."""
    config, tensors = Config.of(model), dict(model.tensors)
    if not (sizes := config.latent):
        return model
    heads, both = config.heads.query, sizes.plain + sizes.value
    shapes = {"k": (heads, sizes.rank, sizes.plain), "v": (heads, sizes.value, sizes.rank)}
    for block in range(config.layers):
        names = {part: f"blk.{block}.attn_{part}_b.weight" for part in ("k", "v", "kv")}
        whole = tensors.pop(names["kv"], None)
        if all(names[part] in tensors for part in shapes):
            # ik_llama.cpp's converter writes all three, and these two as plain matrices.
            tensors |= {names[part]: reshaped(tensors[names[part]], *shape) for part, shape in shapes.items()}
        elif whole and whole.shape == (heads * both, sizes.rank):
            together, rows = rows_together(whole.type), np.arange(heads * both).reshape(heads, both)
            if sizes.plain % together == sizes.value % together == 0:
                keys, values = (rows_of(whole, part.ravel()) for part in np.hsplit(rows, [sizes.plain]))
                tensors[names["k"]] = transposed(reshaped(keys, heads, sizes.plain, sizes.rank))
                tensors[names["v"]] = reshaped(values, *shapes["v"])
    counts = {
        "head_count_kv": 1,
        "key_length": sizes.rank + sizes.rotated,
        "value_length": sizes.rank,
        "key_length_mla": config.heads.size,
        "value_length_mla": sizes.value,
    }
    keys_now = {f"{LATENT}.attention.{key}": np.uint32(count) for key, count in counts.items()}
    return replace(
        model, metadata=Settings(model.metadata.source, model.metadata.values | keys_now), tensors=tensors
    )


def standardised(model: ModelFile) -> ModelFile:
    """A header that is wrong stays so. It can still be inspected, and fails the load."""
    with contextlib.suppress(SpecError):
        model = _without_prediction_blocks(model)
        if model.architecture == LATENT:
            model = _with_split_latents(model)
    return model
