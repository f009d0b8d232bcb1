"""Presents the folders of EAGLE, SpecForge and vLLM's speculators as llama.cpp's GGUF has such a head."""

import copy
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from spec.drafters.eagle3.header import EAGLE3, USUAL_TAP_COUNT, head_config, unsupported
from spec.drafters.token_subset import ids_from_offsets
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys
from spec.target.architectures.parts.checkpoint_tensors import Tensors, paired, renamed, reordered_parts
from spec.target.architectures.parts.config import MOST_LAYERS
from spec.target.conversion.hf_folder import translated, with_tokenizer
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import Indices

TAPS = "eagle_aux_hidden_state_layer_ids"
RECYCLES_NORMED = "recycles_normed"  # our own key, as `norm_output` has two meanings
_SPECULATOR = "speculators_model_type"
_LAYER_TYPES = ("llama", "qwen3")
_QWEN3_HEAD_SIZE = 128
_FOR_TRAINING = re.compile(r"(model\.)?(t2d|verifier_.*)")


def is_eagle3_config(config: Settings) -> bool:
    """The other EAGLEs among the speculators count, so that they are refused by name."""
    if _SPECULATOR in config:
        return "eagle" in str(config.values[_SPECULATOR])
    return "draft_vocab_size" in config or EAGLE3 in str(config.values.get("architectures")).lower()


def _refuse_variants(config: Settings) -> None:
    section, algorithm = config.section("eagle_config"), config.text(_SPECULATOR, EAGLE3)
    layer_type = config.text("model_type", _LAYER_TYPES[0])
    for present, what in (
        (algorithm != EAGLE3, f"the algorithm {algorithm:.40}"),
        ("kv_lora_rank" in config, "latent attention"),
        (layer_type not in _LAYER_TYPES, f"a layer of the type {layer_type:.40}"),
        (not section.flag("use_aux_hidden_state", True), "only the target's last state as its input"),
        (config.number("logit_scale", 1) != 1, "a scale on its logits"),
    ):
        if present:
            raise unsupported(config.source, what)


def _window(config: Settings) -> Keys:
    usual = "sliding_attention" if config.flag("use_sliding_window", False) else "full_attention"
    kind = next(iter(config.texts("layer_types") if "layer_types" in config else ()), usual)
    if kind == "sliding_attention":
        return {"attention.sliding_window": np.uint32(config.integer("sliding_window"))}
    if kind != "full_attention":
        raise unsupported(config.source, f"a layer of the type {kind:.40}")
    return {}


def _taps(config: Settings) -> Keys:
    """SpecForge's section names the layers whose outputs are tapped, and vLLM's key those whose inputs."""
    for settings, shift in (config.section("eagle_config"), 1), (config, 0):
        if TAPS in settings:
            return {"target_layers": np.array(settings.integers(TAPS, 0, MOST_LAYERS), np.int32) + shift}
    return {}


def _norms(config: Settings, names: Collection[str]) -> Keys:
    """Where the layer is called midlayer, `norm_output` has SpecForge's meaning, and elsewhere vLLM's."""
    flags = {key: config.flag(key, False) for key in ("norm_before_residual", "norm_before_fc", "fc_norm")}
    if any("midlayer." in name for name in names):
        flags["norm_before_logits"], recycles = config.flag("norm_output", True), False
    else:
        recycles = config.flag("norm_output", False)
    return flags | {"norm_output": config.flag(RECYCLES_NORMED, recycles)}


def _own_name(name: str) -> str:
    """A tensor's name in GGUF if only heads have it, and otherwise as a Llama checkpoint has it."""
    name = name.removeprefix("model.").replace("midlayer.", "layers.0.", 1)
    if name.startswith(("layers.", "embed_tokens.", "norm.")):
        return f"model.{name}"
    return name.replace("input_norm.", "enc.output_norm.", 1)


def _tensors(stored: Tensors, config: Settings) -> Tensors:
    kept = {_own_name(name): each for name, each in stored.items() if not _FOR_TRAINING.fullmatch(name)}
    tensors = renamed(kept, config, {"hidden_norm": "attn_norm_2"})
    rows = config.integer("vocab_size")
    if (d2t := tensors.pop("d2t", None)) is None:
        if (scored := config.integer("draft_vocab_size", rows)) < rows:
            raise SpecError(
                f"{config.source} says that it drafts {scored} of {rows} tokens, but there is no tensor d2t "
                "to say which; export it again with its vocabulary mapping"
            )
    # Without a table that changes nothing, a step may score just the likely rows.
    elif not d2t.is_table or d2t.size != rows or d2t.integers().any():
        tensors["d2t"] = ids_from_offsets(d2t)
    return tensors


def pair_orders(file: ModelFile) -> dict[str, Indices]:
    """From a checkpoint's order of rows to a GGUF's, in which rope's pairs lie side by side."""
    heads = head_config(file).heads
    counts = {"attn_q": heads.query, "attn_k": heads.key_value, "attn_q_norm": 1, "attn_k_norm": 1}
    return {name: paired(count, heads.size, heads.size // 2 * 2) for name, count in counts.items()}


def read_checkpoint(checkpoint: Checkpoint) -> ModelFile:
    layer = checkpoint.config.section("transformer_layer_config")
    config = Settings(layer.source, checkpoint.config.values | layer.values)
    _refuse_variants(config)
    head_size = _QWEN3_HEAD_SIZE if config.values.get("model_type") == _LAYER_TYPES[1] else None
    keys = common_keys(config, usual_head_size=head_size, handled=["use_sliding_window"])
    keys |= _window(config) | _taps(config) | _norms(config, stored := checkpoint.tensors())
    tensors, count = _tensors(stored, config), len(keys.get("target_layers", ())) or USUAL_TAP_COUNT
    # Many configs leave the target's width out.
    width = tensors["fc.weight"].shape[-1] // count if "fc.weight" in tensors else 0
    width = config.integer("target_hidden_size", width or config.integer("hidden_size"))
    keys["target_hidden_size"] = np.uint32(width)

    # The helpers read rope's scaling from the checkpoint, and a speculator has that in its layer's section.
    (flat := copy.copy(checkpoint)).config = config
    file = translated(flat, EAGLE3, keys, tensors)
    file = replace(file, tensors=reordered_parts(file.tensors, pair_orders(file)))
    has_tokenizer = all(
        (checkpoint.folder / each).is_file() for each in ("tokenizer.json", "tokenizer_config.json")
    )
    return with_tokenizer(file, flat) if has_tokenizer else file
