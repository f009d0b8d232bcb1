"""What the header of a DFlash file says, once it is in llama.cpp's layout."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spec.drafters.token_table import refuse_odd_tables
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config, read_config
from spec.target.files.model_file import ModelFile

DFLASH = "dflash"  # its architecture, whichever layout its file has
MAX_BLOCK = 256
MAX_LAYER = 4096

# Parts of tensors' names, and keys, that only a variant has.
_VARIANT_TENSORS = {
    "attn_sinks": "attention sinks",
    "lilicorr": "LiLiCorr's reranker",
}
_VARIANT_KEYS = {
    "laguna": "Laguna's layers",
    "hyper_connection.count": "DeepSeek-V4's layers",
    "attention.value_scale": "a scale on its values",
    "backbone_rotary_base": "a second rope base",
    "attention.scale": "a scale of its own on attention",
    "attention.kv_lora_rank": "latent attention",
    "attention.rope_pattern": "layers without rope",
    "hidden_activation": "an activation that is not SiLU",
}
_NEUTRAL_VALUES = {"attention.value_scale": 1, "attention.rope_pattern": 1, "hidden_activation": "silu"}


def unsupported(source: str, what: str) -> SpecError:
    return SpecError(
        f"{source} has {what}, which spec does not run; choose a plain DFlash, DFlash2 or DSpark drafter"
    )


def block_config(file: ModelFile) -> Config:
    """A drafter's file may leave the tokenizer out."""
    has_tokens = "tokenizer.ggml.tokens" in file.metadata
    return read_config(
        file, vocabulary_rows=None if has_tokens else file.metadata.integer(f"{DFLASH}.vocab_size")
    )


class Mask(NamedTuple):
    """What a layer's rows see, as in `AttentionSpec`."""

    window: int
    sees_later: bool


@dataclass(frozen=True)
class BlockSettings:
    size: int
    mask_token: int
    taps: tuple[int, ...]  # the target's layers whose outputs are fused, in order
    from_anchor: bool  # row j predicts the token after its position, and not the one at it
    masks: tuple[Mask, ...]  # by layer

    @classmethod
    def of(cls, file: ModelFile) -> "BlockSettings":
        metadata, layers = file.metadata, block_config(file).layers
        for part, what in _VARIANT_TENSORS.items():
            if any(part in name for name in file.tensors):
                raise unsupported(file.name, what)
        for key, what in _VARIANT_KEYS.items():
            neutral = _NEUTRAL_VALUES.get(key, 0)
            if np.any(metadata.values.get(f"{DFLASH}.{key}", neutral) != neutral):
                raise unsupported(file.name, what)
        refuse_odd_tables(file.name, file.tensors)

        prefix = f"{DFLASH}.attention"
        window = metadata.integer(f"{prefix}.sliding_window", 0, least=0)
        slides = metadata.integers(f"{prefix}.sliding_window_pattern", 0, 1) if window else [0] * layers
        if len(slides) != layers:
            raise SpecError(
                f"{file.name} says of {len(slides)} layers whether they slide, but has {layers}; "
                "convert it again"
            )
        from_anchor = metadata.flag(f"{DFLASH}.sample_from_anchor", "markov_w1.weight" in file.tensors)
        return cls(
            size=metadata.integer(f"{DFLASH}.block_size", least=1 if from_anchor else 2, most=MAX_BLOCK),
            mask_token=metadata.integer("tokenizer.ggml.mask_token_id", least=0),
            taps=tuple(layer - 1 for layer in metadata.integers(f"{DFLASH}.target_layers", 1, MAX_LAYER + 1)),
            from_anchor=from_anchor,
            # Unless the file says otherwise, a sliding layer is causal and a full one is not.
            masks=tuple(
                Mask(window * each, not metadata.flag(f"{prefix}.causal", bool(each))) for each in slides
            ),
        )

    @property
    def depth(self) -> int:
        """The most tokens that a block drafts."""
        return self.size - 1 + self.from_anchor
