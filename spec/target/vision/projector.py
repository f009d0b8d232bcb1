"""Opens an image encoder: llama.cpp's "mmproj" GGUF, or the part of a Hugging Face folder that holds one."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from spec.kernels.stored import StoredTensor
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import counts, require_among
from spec.target.files.checkpoint import Checkpoint, weight_files
from spec.target.files.gguf_reader import read_gguf
from spec.target.files.model_file import ModelFile, Settings, read_json

PREPROCESSOR_FILE = "preprocessor_config.json"
_ARCHITECTURE = "clip"
_KIND = "qwen3vl_merger"
_DEEP_STACK = "deepstack_visual_indexes"
_PREFIX = re.compile(r"(model\.)?visual\.")
_NAMES = {
    "blocks.": "v.blk.",
    ".norm1.": ".ln1.",
    ".norm2.": ".ln2.",
    ".attn.qkv.": ".attn_qkv.",
    ".attn.proj.": ".attn_out.",
    ".mlp.linear_fc1.": ".ffn_up.",
    ".mlp.linear_fc2.": ".ffn_down.",
    "merger.norm.": "v.post_ln.",
    "merger.linear_fc1.": "mm.0.",
    "merger.linear_fc2.": "mm.2.",
    "patch_embed.proj.": "v.patch_embd.",
    "pos_embed.": "v.position_embd.",
}
_COUNTS = {
    "projection_dim": "out_hidden_size",
    "patch_size": "patch_size",
    "spatial_merge_size": "spatial_merge_size",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "depth",
    "attention.head_count": "num_heads",
}


def _preprocessing(folder: Path) -> dict[str, Any]:
    path = folder / PREPROCESSOR_FILE
    settings = read_json(path) if path.is_file() else Settings(PREPROCESSOR_FILE, {})
    keys: dict[str, Any] = {}
    for name in ("image_mean", "image_std"):
        values = settings.values.get(name, [0.5] * 3)
        numeric = isinstance(values, list) and all(
            type(each) in (int, float) and abs(each) < 1e9 for each in values
        )
        keys[name] = np.array(values, np.float32) if numeric else values
    for name, edge in (("min", "shortest_edge"), ("max", "longest_edge")):
        keys[f"image_{name}_pixels"] = settings.values.get(f"{name}_pixels") or settings.section(
            "size"
        ).values.get(edge)
    return keys


def _from_folder(folder: Path, name: str) -> ModelFile:
    tensors, config = {}, read_json(folder / "config.json").section("vision_config")
    stacked = config.integers(_DEEP_STACK, 0, 4096) if config.values.get(_DEEP_STACK) else []
    names = _NAMES | {
        f"deepstack_merger_list.{place}.{theirs}.": f"v.deepstack.{block}.{ours}."
        for place, block in enumerate(sorted(stacked))
        for theirs, ours in (("norm", "norm"), ("linear_fc1", "fc1"), ("linear_fc2", "fc2"))
    }
    for stored, tensor in Checkpoint(folder).tensors().items():
        if prefix := _PREFIX.match(stored):
            key = stored[prefix.end() :]
            for theirs, ours in names.items():
                key = key.replace(theirs, ours)
            tensors[key] = tensor
    if not tensors:
        raise SpecError(f"{name} holds no image encoder; name the model's mmproj file with --mmproj")
    if (kernel := tensors.get("v.patch_embd.weight")) and len(kernel.shape) == 5:
        tensors["v.patch_embd.weight"] = StoredTensor.from_floats(kernel.floats().sum(axis=2))
    require_among(config, "hidden_act", "gelu_pytorch_tanh")
    side = math.isqrt(config.integer("num_position_embeddings"))
    keys = (
        counts(config, _COUNTS) | _preprocessing(folder) | {"image_size": side * config.integer("patch_size")}
    )
    metadata = {"general.architecture": _ARCHITECTURE, "clip.projector_type": _KIND} | {
        f"clip.vision.{key}": value for key, value in keys.items()
    }
    return ModelFile(name, tuple(weight_files(folder)), Settings(name, metadata), tensors)


def is_projector(file: ModelFile) -> bool:
    return file.architecture == _ARCHITECTURE


def projector_type(file: ModelFile) -> str:
    """Fails unless it is a type that `VisionNetwork` runs."""
    if not is_projector(file):
        raise SpecError(
            f"{file.name} is a model, and not a projector; the right file's name has mmproj in it"
        )
    kind = file.metadata.text(
        "clip.projector_type", file.metadata.text("clip.vision.projector_type", "unnamed")
    )
    if kind != _KIND:
        raise SpecError(f"{file.name} is a projector of the type {kind[:40]!r}; spec runs Qwen's, {_KIND}")
    return kind


def read_projector(path: Path, name: str | None = None) -> ModelFile:
    name = name or str(path)
    return _from_folder(path, name) if path.is_dir() else read_gguf(path, name)


def own_projector(model: ModelFile) -> Path | None:
    """The model's folder, if that has settings for an image encoder."""
    folder = model.tokenizer_json.parent if model.tokenizer_json else None
    return folder if folder and "vision_config" in read_json(folder / "config.json") else None
