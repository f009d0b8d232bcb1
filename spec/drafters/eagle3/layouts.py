"""Presents the folders of EAGLE, SpecForge and vLLM's speculators as llama.cpp's GGUF has such a head."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from spec.drafters.eagle3.header import EAGLE3, TAPS_NORM, USUAL_TAP_COUNT, head_config, unsupported
from spec.drafters.speculators import ALGORITHM, flattened, for_drafting
from spec.drafters.token_table import with_token_ids
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, rope_section
from spec.target.architectures.parts.checkpoint_tensors import Tensors, paired, renamed, reordered_parts
from spec.target.architectures.parts.config import MOST_LAYERS
from spec.target.conversion.hf_folder import translated, with_any_tokenizer
from spec.target.files.checkpoint import SINGLE_FILE, Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import Indices, stacked

log = logging.getLogger(__name__)

TAPS = "eagle_aux_hidden_state_layer_ids"
RECYCLES_NORMED = "recycles_normed"  # our own key, as `norm_output` has two meanings
_OWN_SECTION = "eagle_config"
_NORMS = ("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output")
# Options of vLLM and of NVIDIA's heads, each with the only value that the network implements.
_PLAIN = {
    "use_aux_hidden_state": True,
    "use_input_layernorm_in_first_layer": True,
    "use_last_layernorm": True,
    "use_mtp_layernorm": False,
    "eh_proj_before_attn": False,
    "parallel_draft_step": 1,
    "logit_scale": 1,
}
_INERT = ("next_layer_regular", "parallel_draft_heads_num_layers")  # with one layer and one step
_PICKLE = "pytorch_model.bin"
_FULL, _SLIDING = "full_attention", "sliding_attention"
_LLAMA, _QWEN3 = "llama", "qwen3"
_QWEN3_HEAD_SIZE = 128


def is_eagle3_config(config: Settings) -> bool:
    """The other EAGLEs among the speculators count, so that they are refused by name."""
    if ALGORITHM in config:
        return "eagle" in str(config.values[ALGORITHM])
    return "draft_vocab_size" in config or EAGLE3 in str(config.values.get("architectures")).lower()


def _with_own_options(config: Settings) -> Settings:
    own = config.section(_OWN_SECTION)
    for key in sorted(own.values.keys() - {TAPS, *_NORMS, *_PLAIN, *_INERT}):
        log.warning("%s: ignoring %.60s in %s, which spec does not know", config.source, key, _OWN_SECTION)
    options = {key: own.values[key] for key in (*_NORMS, *_PLAIN) if key in own}
    return Settings(config.source, config.values | options)


def _refuse_variants(config: Settings) -> None:
    algorithm, layer_type = config.text(ALGORITHM, EAGLE3), config.text("model_type", _LLAMA)
    rope = rope_section(config)
    for present, what in (
        (algorithm != EAGLE3, f"the algorithm {algorithm:.40}"),
        ("kv_lora_rank" in config, "latent attention"),
        (layer_type not in (_LLAMA, _QWEN3), f"a layer of the type {layer_type:.40}"),
        (_FULL in rope or _SLIDING in rope, "rope settings for each type of layer"),
    ):
        if present:
            raise unsupported(config.source, what)
    for key, value in _PLAIN.items():
        if key in config and config.values[key] != value:
            raise unsupported(config.source, f"{key} set to {config.values[key]!s:.40}")
    if "mrope_section" in rope:
        log.warning("%s: ignoring mrope_section, so it may draft less well after an image", config.source)


def _window(config: Settings) -> Keys:
    # Without `layer_types`, Qwen's layers slide from `max_window_layers` on.
    slides = config.flag("use_sliding_window", False) and not config.integer("max_window_layers", 0, least=0)
    kind = next(iter(config.texts("layer_types") if "layer_types" in config else ()), None)
    if kind not in (None, _FULL, _SLIDING):
        raise unsupported(config.source, f"a layer of the type {kind:.40}")
    if kind == _SLIDING or (kind is None and slides):
        key = "attention.sliding_window"
        return {key: np.uint32(config.integer("sliding_window")), f"{key}_pattern": np.array([True])}
    return {}


def _taps(config: Settings) -> Keys:
    """SpecForge's section names the layers whose outputs are tapped, and vLLM's key those whose inputs."""
    for settings, shift in (config.section(_OWN_SECTION), 1), (config, 0):
        if TAPS in settings and settings.values[TAPS] != []:
            return {"target_layers": np.array(settings.integers(TAPS, 0, MOST_LAYERS), np.int32) + shift}
    return {}


def _norms(config: Settings, names: Collection[str]) -> Keys:
    """Where the layer is called midlayer, `norm_output` has SpecForge's meaning, and elsewhere vLLM's."""
    flags = {key: config.flag(key, False) for key in _NORMS}
    if ALGORITHM not in config and any("midlayer." in name for name in names):
        flags |= {"norm_before_logits": config.flag("norm_output", True), "norm_output": False}
    return flags | {"norm_output": config.flag(RECYCLES_NORMED, flags["norm_output"])}


def _stored(checkpoint: Checkpoint) -> Tensors:
    """EAGLE's own heads were published as pickles only, so downloading again would not help."""
    if (checkpoint.folder / _PICKLE).is_file() and not any(checkpoint.folder.glob("*.safetensors")):
        raise SpecError(
            f"{checkpoint.name} has only {_PICKLE}, and spec never loads pickles; save its tensors as "
            f"{SINGLE_FILE}, or make a GGUF with llama.cpp's converter"
        )
    return checkpoint.tensors()


def _own_name(name: str) -> str:
    """A tensor's name in GGUF if only heads have it, and otherwise as a Llama checkpoint has it."""
    name = name.removeprefix("model.").replace("midlayer.", "layers.0.", 1)
    if name.startswith(("layers.", "embed_tokens.", "norm.")):
        return f"model.{name}"
    return name.replace("input_norm.", f"{TAPS_NORM}.", 1)


def _with_stacked_norms(tensors: Tensors, count: int) -> Tensors:
    """With a gap or an odd one among them, the taps' norms stay apart, which fails the load."""
    parts = {name: tensors[name] for tap in range(count) if (name := f"fc_norm.{tap}.weight") in tensors}
    if len(parts) < count or len({(part.type, part.shape) for part in parts.values()}) > 1:
        return tensors
    others = {name: tensor for name, tensor in tensors.items() if name not in parts}
    return others | {f"{TAPS_NORM}.weight": stacked([*parts.values()])}


def _tensors(stored: Tensors, config: Settings, tap_count: int) -> Tensors:
    kept = {_own_name(name): each for name, each in for_drafting(stored).items()}
    tensors = with_token_ids(renamed(kept, config, {"hidden_norm": "attn_norm_2"}), config)
    if config.flag("tie_word_embeddings", False) and "token_embd.weight" in tensors:
        tensors.setdefault("output.weight", tensors["token_embd.weight"])
    return _with_stacked_norms(tensors, tap_count) if config.flag("fc_norm", False) else tensors


def pair_orders(file: ModelFile) -> dict[str, Indices]:
    """From a checkpoint's order of rows to a GGUF's, in which rope's pairs lie side by side."""
    heads = head_config(file).heads
    counts = {"attn_q": heads.query, "attn_k": heads.key_value, "attn_q_norm": 1, "attn_k_norm": 1}
    return {name: paired(count, heads.size, heads.size // 2 * 2) for name, count in counts.items()}


def read_checkpoint(checkpoint: Checkpoint) -> ModelFile:
    checkpoint = flattened(checkpoint)
    _refuse_variants(config := _with_own_options(checkpoint.config))
    head_size = _QWEN3_HEAD_SIZE if config.values.get("model_type") == _QWEN3 else None
    keys = common_keys(config, usual_head_size=head_size, handled=["use_sliding_window"])
    keys |= _window(config) | _taps(config) | _norms(config, stored := _stored(checkpoint))
    tensors = _tensors(stored, config, count := len(keys.get("target_layers", ())) or USUAL_TAP_COUNT)
    # Many configs leave the target's width out.
    width = tensors["fc.weight"].shape[-1] // count if "fc.weight" in tensors else 0
    width = config.integer("target_hidden_size", width or config.integer("hidden_size"))
    keys["target_hidden_size"] = np.uint32(width)

    file = translated(checkpoint, EAGLE3, keys, tensors)
    file = replace(file, tensors=reordered_parts(file.tensors, pair_orders(file)))
    return with_any_tokenizer(file, checkpoint)
