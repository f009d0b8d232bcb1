"""Presents a DFlash drafter's other layouts as llama.cpp's, whose architecture is `dflash`.

There, `target_layers` names the layers whose inputs are tapped. The others name those whose outputs are.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from spec.drafters.dflash.network import DFLASH, MAX_BLOCK, MAX_LAYER, unsupported
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys
from spec.target.architectures.parts.checkpoint_tensors import renamed
from spec.target.architectures.qwen3 import HEAD_SIZE
from spec.target.conversion.hf_folder import translated, with_tokenizer
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings

_FORK = "dflash-draft"  # the architecture in ik_llama.cpp and early BeeLlama
_FORK_MODULES = {
    "dflash_fc": "fc",
    "dflash_hidden_norm": "enc.output_norm",
    "post_attention_norm": "ffn_norm",
}
_CHECKPOINT_MODULES = {
    "fc": "fc",
    "hidden_norm": "enc.output_norm",
    "markov_head.markov_w1": "markov_w1",
    "markov_head.markov_w2": "markov_w2",
    "confidence_head.proj": "conf_proj",
}
_SCALES = {
    "input_embedding_scale": "embedding_scale",
    "output_multiplier": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
}
_LAYER_TYPES = ("full_attention", "sliding_attention")


def _class_names(config: Settings) -> str:
    return str(config.values.get("architectures")).lower()


def is_dflash_config(config: Settings) -> bool:
    return "dflash_config" in config or any(name in _class_names(config) for name in ("dflash", "dspark"))


def _checkpoint_name(name: str) -> str:
    """A tensor's name in GGUF if only drafters have it, and otherwise as a Qwen3 checkpoint has it."""
    module, _, kind = name.removeprefix("model.").rpartition(".")
    if module in _CHECKPOINT_MODULES:
        return f"{_CHECKPOINT_MODULES[module]}.{kind}"
    return name if module == "lm_head" else f"model.{module}.{kind}"


def _refuse_variants(own: Settings) -> None:
    values = own.values
    for present, what in (
        ("speculators_model_type" in own, "the layout of vLLM's speculators"),
        (
            "dflash2" in _class_names(own) or values.get("selector_rank"),
            "DFlash2's convolutions and selector",
        ),
        (
            values.get("draft_vocab_size") not in (None, values.get("vocab_size")),
            "a reduced vocabulary (d2t)",
        ),
        (
            values.get("markov_head_type") not in (None, "vanilla"),
            "a Markov head that is not the vanilla one",
        ),
        (values.get("model_type") != "qwen3", f"layers of the type {values.get('model_type')!s:.40}"),
    ):
        if present:
            raise unsupported(own.source, what)


def _windows(own: Settings) -> dict[str, Any]:
    kinds = own.texts("layer_types") if "layer_types" in own else []
    for kind in set(kinds).difference(_LAYER_TYPES):
        raise unsupported(own.source, f"layers of the type {kind:.40}")
    if not kinds and own.flag("use_sliding_window", False):
        raise SpecError(f"{own.source} has a sliding window but no layer_types; say there which layers slide")
    if "sliding_attention" not in kinds:
        return {}
    return {
        "attention.sliding_window": np.uint32(own.integer("sliding_window")),
        "attention.sliding_window_pattern": np.array([kind == "sliding_attention" for kind in kinds]),
    }


def _keys(config: Settings, own: Settings) -> Keys:
    """`own` is the `config` with its DFlash section on top."""
    _refuse_variants(own)
    keys = common_keys(config, usual_head_size=HEAD_SIZE, handled=["use_sliding_window"])
    keys |= _windows(own) | {
        ours: np.float32(own.number(theirs)) for theirs, ours in _SCALES.items() if theirs in own
    }
    keys |= {
        "block_size": np.uint32(own.integer("block_size", most=MAX_BLOCK)),
        "target_layers": np.array(own.integers("target_layer_ids", 0, MAX_LAYER), np.int32) + 1,
        "sample_from_anchor": own.flag("sample_from_anchor", "dspark" in _class_names(own)),
    }
    if "is_causal" in own:
        keys["attention.causal"] = own.flag("is_causal")
    if "num_target_layers" in own:
        keys["target_block_count"] = np.uint32(own.integer("num_target_layers"))
    return keys


def read_checkpoint(checkpoint: Checkpoint) -> ModelFile:
    config = checkpoint.config
    own = Settings(config.source, config.values | config.section("dflash_config").values)
    keys = _keys(config, own)
    stored = {_checkpoint_name(name): tensor for name, tensor in checkpoint.tensors().items()}
    file = translated(checkpoint, DFLASH, keys, renamed(stored, config, {}))
    mask = {"tokenizer.ggml.mask_token_id": np.uint32(own.integer("mask_token_id", least=0))}
    file = replace(file, metadata=Settings(file.name, file.metadata.values | mask))
    has_tokenizer = all(
        (checkpoint.folder / each).is_file() for each in ("tokenizer.json", "tokenizer_config.json")
    )
    return with_tokenizer(file, checkpoint) if has_tokenizer else file


def is_dflash_file(file: ModelFile) -> bool:
    return str(file.metadata.values.get("general.architecture")) in (DFLASH, _FORK)


def translate_gguf(file: ModelFile) -> ModelFile:
    metadata, own = file.metadata, f"{_FORK}.dflash"
    if file.architecture != _FORK:
        return file
    values = {
        key.replace(own, DFLASH, 1).replace(_FORK, DFLASH, 1): value
        for key, value in metadata.values.items()
        if key not in (f"{own}.target_layer_ids", f"{own}.mask_token_id", f"{own}.n_target_features")
    }
    # Its converters write "not causal" whatever the checkpoint says.
    if not metadata.flag(f"{_FORK}.attention.causal", False):
        values.pop(f"{DFLASH}.attention.causal", None)
    values |= {
        "general.architecture": DFLASH,
        f"{DFLASH}.target_layers": np.array(
            metadata.integers(f"{own}.target_layer_ids", 0, MAX_LAYER), np.int32
        )
        + 1,
        "tokenizer.ggml.mask_token_id": np.uint32(metadata.integer(f"{own}.mask_token_id", least=0)),
    }
    tensors = {
        ".".join(_FORK_MODULES.get(part, part) for part in name.split(".")): tensor
        for name, tensor in file.tensors.items()
    }
    return replace(file, metadata=Settings(metadata.source, values), tensors=tensors)
