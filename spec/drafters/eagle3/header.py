"""What the header of an EAGLE-3 file says, once it is in llama.cpp's layout."""

from dataclasses import dataclass, replace

import numpy as np

from spec.drafters.token_table import refuse_odd_tables
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import MOST_LAYERS, Config, impossible, read_config
from spec.target.files.model_file import ModelFile, Settings

EAGLE3 = "eagle3"  # its architecture, whichever layout its file has
TARGET_LAYERS = f"{EAGLE3}.target_layers"  # those whose inputs are tapped, and so each is a tap + 1
USUAL_TAP_COUNT = 3
TAPS_NORM = "enc.output_norm"  # a vector over all the taps, or with fc_norm a row for each

_VARIANT_TENSORS = {
    "attn_kv_a_mqa": "latent attention",
    "ffn_gate_inp": "experts",
    "mask_hidden": "parallel drafting",
    "output_lr": "a low-rank output",
}


def unsupported(source: str, what: str) -> SpecError:
    return SpecError(
        f"{source} has {what}, which spec does not run; choose an EAGLE-3 head with one Llama or Qwen3 layer"
    )


def head_config(file: ModelFile) -> Config:
    """A head's file may leave the tokenizer out."""
    has_tokens = "tokenizer.ggml.tokens" in file.metadata
    return read_config(
        file, vocabulary_rows=None if has_tokens else file.metadata.integer(f"{EAGLE3}.vocab_size")
    )


def usual_taps(layers: int) -> tuple[int, ...]:
    """For a target of so many layers: the inputs of its third, its middle one, and its third last."""
    return 1, layers // 2 - 1, layers - 4


def named_taps(file: ModelFile) -> tuple[int, ...] | None:
    if TARGET_LAYERS not in file.metadata:
        return None
    layers = file.metadata.integers(TARGET_LAYERS, 0, MOST_LAYERS + 1)
    if 0 in layers:
        raise unsupported(file.name, "a tap on the target's embedding")
    return tuple(layer - 1 for layer in layers)


def taps_key(taps: tuple[int, ...]) -> dict[str, object]:
    return {TARGET_LAYERS: np.array(taps, np.int32) + 1}


def with_taps(file: ModelFile, layers: int) -> ModelFile:
    """If it names no taps, it gets the usual ones for a target of so many layers."""
    if named_taps(file):
        return file
    values = file.metadata.values | taps_key(usual_taps(layers))
    return replace(file, metadata=Settings(file.metadata.source, values))


def _window(metadata: Settings) -> int:
    key = f"{EAGLE3}.attention.sliding_window"
    slides = f"{key}_pattern" not in metadata or metadata.integers(f"{key}_pattern", 0, 1)[0]
    return metadata.integer(key, 0, least=0) if slides else 0


@dataclass(frozen=True)
class Variant:
    tap_count: int
    target_width: int
    window: int  # 0 if it sees the whole text
    norm_before_fc: bool  # one norm over all the taps
    fc_norm: bool  # one for each
    norm_before_residual: bool
    norm_before_logits: bool
    recycles_normed: bool

    @classmethod
    def of(cls, file: ModelFile) -> "Variant":
        metadata, config = file.metadata, head_config(file)
        if f"{EAGLE3}.extract_layers" in metadata:
            raise SpecError(
                f"{file.name} has the layout of an early version of llama.cpp's EAGLE-3; convert it again"
            )
        if config.layers > 1:
            raise unsupported(file.name, f"{config.layers} layers")
        for part, what in _VARIANT_TENSORS.items():
            if any(part in name for name in file.tensors):
                raise unsupported(file.name, what)
        refuse_odd_tables(file.name, file.tensors)

        count = len(taps) if (taps := named_taps(file)) else USUAL_TAP_COUNT
        variant = cls(
            tap_count=count,
            target_width=metadata.integer(f"{EAGLE3}.target_hidden_size", config.width),
            window=_window(metadata),
            norm_before_fc=metadata.flag(f"{EAGLE3}.norm_before_fc", False),
            fc_norm=metadata.flag(f"{EAGLE3}.fc_norm", False),
            norm_before_residual=metadata.flag(f"{EAGLE3}.norm_before_residual", False),
            norm_before_logits=metadata.flag(f"{EAGLE3}.norm_before_logits", True),
            recycles_normed=metadata.flag(f"{EAGLE3}.norm_output", False),
        )
        if variant.norm_before_fc and variant.fc_norm:
            raise impossible(file.name, "sets both norm_before_fc and fc_norm, which exclude each other")
        if variant.recycles_normed and not variant.norm_before_logits:
            raise impossible(file.name, "recycles its states after a final norm that it does not apply")
        return variant
