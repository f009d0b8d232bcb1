"""A decoder's sizes, from GGUF metadata."""

import math
from dataclasses import dataclass

import numpy as np

from spec.errors import SpecError
from spec.kernels.backend import Heads, Rope
from spec.kernels.stored import Floats
from spec.target.files.model_file import ModelFile

# The architecture of a DFlash drafter, whichever layout its file has.
DFLASH = "dflash"


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    mlp_width: int
    heads: Heads
    epsilon: float
    context_length: int
    vocabulary_rows: int  # padding included

    @classmethod
    def of(cls, model: ModelFile) -> "Config":
        name, metadata = model.architecture, model.metadata
        width = metadata.integer(f"{name}.embedding_length")
        query = metadata.integer(f"{name}.attention.head_count", most=4096)
        heads = Heads(
            query,
            metadata.integer(f"{name}.attention.head_count_kv", query),
            metadata.integer(f"{name}.attention.key_length", width // query, least=2, most=4096),
        )
        if heads.query % heads.key_value:
            raise SpecError(
                f"{model.name} cannot share {heads.key_value} key heads among {heads.query} query heads; "
                "download or convert it again"
            )
        return cls(
            layers=metadata.integer(f"{name}.block_count", most=4096),
            width=width,
            mlp_width=metadata.integer(f"{name}.feed_forward_length"),
            heads=heads,
            epsilon=metadata.number(f"{name}.attention.layer_norm_rms_epsilon"),
            context_length=metadata.integer(f"{name}.context_length"),
            vocabulary_rows=(
                metadata.integer(f"{name}.vocab_size")
                if name == DFLASH and "tokenizer.ggml.tokens" not in metadata
                else len(metadata.texts("tokenizer.ggml.tokens"))
            ),
        )

    @property
    def cache_bytes_per_token(self) -> int:
        """Keys and values in float16."""
        return self.layers * self.heads.key_value * self.heads.size * 4


def rope_channels(model: ModelFile, head_size: int) -> int:
    return (
        model.metadata.integer(f"{model.architecture}.rope.dimension_count", head_size, 2, head_size) // 2 * 2
    )


def read_rope(model: ModelFile, config: Config, divisors: Floats | None) -> Rope:
    metadata, prefix = model.metadata, f"{model.architecture}.rope"
    channels = rope_channels(model, config.heads.size)
    base = metadata.number(f"{prefix}.freq_base", 10000)
    if base <= 1 or (divisors is not None and not (divisors > 0).all()):
        raise SpecError(f"{model.name} has impossible rope frequencies; download or convert it again")
    frequencies = base ** (-np.arange(0, channels, 2) / channels) / (1 if divisors is None else divisors)
    magnitude = metadata.number(f"{prefix}.scaling.attn_factor", 1)
    kind = metadata.text(f"{prefix}.scaling.type", "linear")
    if kind == "none":
        return Rope(tuple(frequencies.tolist()), magnitude)
    if kind not in ("linear", "yarn"):
        raise SpecError(f"{model.name} uses {kind[:40]!r} rope scaling; spec runs linear, llama3 and yarn")

    factor = metadata.number(f"{prefix}.scaling.factor", metadata.number(f"{prefix}.scale_linear", 1))
    stretched = np.ones_like(frequencies)
    if kind == "yarn":
        trained_length = metadata.integer(f"{prefix}.scaling.original_context_length", config.context_length)

        def pair_that_turns(times: float) -> float:
            return channels / 2 * math.log(trained_length / (2 * math.pi * times), base)

        # Pairs that turned often within the trained length stay as they were; slow ones are stretched.
        first = max(0, math.floor(pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_fast", 32))))
        last = min(
            channels - 1, math.ceil(pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_slow", 1)))
        )
        stretched = np.clip((np.arange(channels // 2) - first) / max(last - first, 1e-3), 0, 1)
        magnitude *= 1 + 0.1 * math.log(max(factor, 1))
    return Rope(tuple((frequencies * (1 - stretched + stretched / factor)).tolist()), magnitude)
