"""An assistant's files. It has its target's architecture, which llama.cpp's GGUFs name with a suffix."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import text_settings
from spec.target.architectures.parts.config import Config, TargetCache
from spec.target.architectures.parts.windows import windows_of
from spec.target.architectures.registry import config_of
from spec.target.conversion.hf_folder import read_model
from spec.target.conversion.shipped_head import HEAD_BLOCKS
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings

SUFFIX, IK_SUFFIX, CHECKPOINT_SUFFIX = "-assistant", "_mtp", "_assistant"
_TARGET_WIDTH, _SHARED_LAYERS = "embedding_length_out", "attention.shared_kv_layers"
_TENSORS = {
    f"{theirs}.weight": f"nextn.{side}_projection.weight"
    for side in ("pre", "post")
    for theirs in (f"{side}_projection", f"mtp_{side}_proj")
}
# Tables that would pick the tokens to score. The shortlist does that here.
_UNUSED = ("masked_embedding.", "masked_embd_", "mtp_centroids", "mtp_token_ordering")


def _as_architecture(file: ModelFile, name: str, keys: dict[str, Any]) -> ModelFile:
    old = f"{file.architecture}."
    values = {
        f"{name}.{key.removeprefix(old)}" if key.startswith(old) else key: value
        for key, value in file.metadata.values.items()
    }
    values |= {"general.architecture": name} | {
        f"{name}.{key}": np.uint32(each) for key, each in keys.items()
    }
    return replace(file, metadata=Settings(file.metadata.source, values))


def _standard(file: ModelFile, base: str, width: int) -> ModelFile:
    layers = file.metadata.integer(f"{file.architecture}.block_count")
    keys = {_TARGET_WIDTH: width, _SHARED_LAYERS: layers, HEAD_BLOCKS: layers}
    tensors = {_TENSORS.get(n, n): each for n, each in file.tensors.items() if not n.startswith(_UNUSED)}
    return replace(_as_architecture(file, base + SUFFIX, keys), tensors=tensors)


def from_gguf(file: ModelFile) -> ModelFile:
    name = file.architecture
    width = file.metadata.integer(f"{name}.backbone_embedding_length", 0, least=0) or target_width(file)
    return _standard(file, name.removesuffix(SUFFIX).removesuffix(IK_SUFFIX), width)


def from_checkpoint(checkpoint: Checkpoint) -> ModelFile:
    config, as_model = text_settings(checkpoint.config), copy.copy(checkpoint)
    changes = {
        "model_type": config.text("model_type").removesuffix(CHECKPOINT_SUFFIX),
        "num_kv_shared_layers": 0,
    }
    own = {key: value for key, value in config.values.items() if key != "text_config"}
    as_model.config = Settings(config.source, own | changes)
    model = read_model(as_model)
    return _standard(model, model.architecture, config.integer("backbone_hidden_size"))


def target_width(file: ModelFile) -> int:
    return file.metadata.integer(f"{file.architecture}.{_TARGET_WIDTH}")


def as_model(file: ModelFile) -> ModelFile:
    """As its architecture's blocks read it. Its table only makes logits, as tokens enter by the target's."""
    tensors = dict(file.tensors)
    if (table := tensors.pop("token_embd.weight", None)) is not None:
        tensors.setdefault("output.weight", table)
    model = _as_architecture(file, file.architecture.removesuffix(SUFFIX), {_SHARED_LAYERS: 0})
    return replace(model, tensors=tensors)


def config_for(model: ModelFile, target: ModelFile | None = None) -> Config:
    """Each layer reads the last of the target's caches that slides as it does."""
    config = config_of(model)
    stores = [TargetCache(shape) for shape in config.caches]
    if target:
        theirs = config_of(target)
        last = {
            window: (theirs.cache_of(layer), theirs.state_index(layer))
            for layer, window in enumerate(windows_of(target, 1))
        }
        for layer, window in enumerate(windows_of(model, 1)):
            shape, place = last.get(window, (None, 0))
            if window == 1 or not shape or shape[:2] != stores[layer].shape[:2]:
                own, sight = stores[layer].shape, f"a window of {window}" if window else "the whole text"
                raise SpecError(
                    f"{model.name} was not made for {target.name}: its layer {layer} reads {own.heads} key "
                    f"heads of {own.size} over {sight}, and the target has none such; choose the assistant "
                    "that came with this target"
                )
            stores[layer] = TargetCache(shape, place)
    return replace(config, stores=tuple(stores))
