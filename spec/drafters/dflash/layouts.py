"""Presents a DFlash drafter's other layouts as llama.cpp's, whose architecture is `dflash`.

There, `target_layers` names the layers whose inputs are tapped. The others name those whose outputs are.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from spec.drafters.dflash.header import DFLASH, MAX_BLOCK, MAX_LAYER, unsupported
from spec.drafters.dflash.markov import GATE, JOINT
from spec.drafters.speculators import ALGORITHM, flattened, for_drafting
from spec.drafters.token_table import with_token_ids
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys
from spec.target.architectures.parts.checkpoint_tensors import Tensors, renamed
from spec.target.architectures.qwen3 import HEAD_SIZE
from spec.target.conversion.hf_folder import translated, with_any_tokenizer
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
    "markov_head.gate_proj": GATE,
    "markov_head.joint_proj": JOINT,
    "confidence_head.proj": "conf_proj",
    "candidate_selector.hidden_projection": "selector_hidden",
}
# These may lack the usual ending.
_CODEBOOK = re.compile(r"candidate_selector\.(\w+)_codebook(\.weight)?")
_CONVOLUTION = re.compile(r"layers\.(\d+)\.(attention|mlp)_conv\.(base_kernel|kernel_projection\.weight)")
_MARKOV_TENSORS = {"vanilla": None, "gated": f"{GATE}.weight", "rnn": f"{JOINT}.weight"}
# With the values that speculators takes for those that a config leaves out.
_DFLASH2_SIZES = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 256, "selector_top_k": 16}
SPECULATOR_TAPS = "aux_hidden_state_layer_ids"
_SCALES = {
    "input_embedding_scale": "embedding_scale",
    "output_multiplier": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
}
_LAYER_TYPES = ("full_attention", "sliding_attention")


def _class_names(config: Settings) -> str:
    return str(config.values.get(ALGORITHM) or config.values.get("architectures")).lower()


def is_dflash_config(config: Settings) -> bool:
    return "dflash_config" in config or any(name in _class_names(config) for name in ("dflash", "dspark"))


def _checkpoint_name(name: str) -> str:
    """A tensor's name in GGUF if only drafters have it, and otherwise as a Qwen3 checkpoint has it."""
    module, _, kind = (name := name.removeprefix("model.")).rpartition(".")
    if codebook := _CODEBOOK.fullmatch(name):
        return f"selector_{codebook[1]}.weight"
    if found := _CONVOLUTION.fullmatch(name):
        layer = "attn" if found[2] == "attention" else "ffn"
        return f"blk.{found[1]}.{layer}_conv_{'base' if kind == 'base_kernel' else 'proj.weight'}"
    if module in _CHECKPOINT_MODULES:
        return f"{_CHECKPOINT_MODULES[module]}.{kind}"
    return name if module in ("lm_head", "") else f"model.{module}.{kind}"


def _speculator_options(config: Settings) -> dict[str, Any]:
    """As z-lab's section would have them."""
    second = "dflash2" in _class_names(config)
    options: dict[str, Any] = {"block_size": config.integer("block_size", 8)}
    if second:
        options |= {key: config.integer(key, usual) for key, usual in _DFLASH2_SIZES.items()}
    if config.flag("sliding_window_non_causal", second):
        options["is_causal"] = False
    layers = config.integers(SPECULATOR_TAPS, 0, MAX_LAYER + 1)
    if 0 in layers:
        raise unsupported(config.source, "a tap on the target's embedding")
    return options | {"target_layer_ids": [layer - 1 for layer in layers]}


def _refuse_variants(own: Settings, tensors: Tensors) -> None:
    # Speculators builds Qwen3's layers from a Llama's config too.
    layer_type, known = own.values.get("model_type"), ("qwen3", "llama") if ALGORITHM in own else ("qwen3",)
    if layer_type not in known:
        raise unsupported(own.source, f"layers of the type {layer_type!s:.40}")
    if (markov := own.text("markov_head_type", "vanilla")) not in _MARKOV_TENSORS:
        raise unsupported(own.source, f"a Markov head of the type {markov:.40}")
    if "markov_w1.weight" in tensors and (needed := _MARKOV_TENSORS[markov]) and needed not in tensors:
        raise SpecError(
            f"{own.source} names a Markov head of the type {markov}, whose projection is missing; "
            "download it again, or correct markov_head_type"
        )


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
    head_size = HEAD_SIZE if own.text("model_type") == "qwen3" else None
    keys = common_keys(config, usual_head_size=head_size, handled=["use_sliding_window"])
    if "dflash2" in _class_names(own) or own.values.get("selector_rank"):
        keys |= {key: np.uint32(own.integer(key)) for key in _DFLASH2_SIZES}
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
    checkpoint = flattened(checkpoint)
    config = checkpoint.config
    options = _speculator_options(config) if ALGORITHM in config else config.section("dflash_config").values
    own = Settings(config.source, config.values | options)
    stored = {_checkpoint_name(name): tensor for name, tensor in for_drafting(checkpoint.tensors()).items()}
    _refuse_variants(own, tensors := with_token_ids(renamed(stored, config, {}), own))
    file = translated(checkpoint, DFLASH, _keys(config, own), tensors)
    mask = {"tokenizer.ggml.mask_token_id": np.uint32(own.integer("mask_token_id", least=0))}
    file = replace(file, metadata=Settings(file.name, file.metadata.values | mask))
    return with_any_tokenizer(file, checkpoint)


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
