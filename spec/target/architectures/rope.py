"""Rope's frequencies and scaling, from GGUF metadata."""

import math

import numpy as np

from spec.kernels.backend import Rope
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.architectures.config import HYBRIDS, Config, impossible
from spec.target.files.model_file import ModelFile


def yarn_gain(factor: float, multiplier: float = 0.1) -> float:
    return 1 + multiplier * math.log(max(factor, 1))


def score_gain(model: ModelFile) -> float:
    """What DeepSeek's form of YaRN multiplies attention's scores by."""
    metadata, prefix = model.metadata, f"{model.architecture}.rope.scaling"
    multiplier = f"{prefix}.yarn_log_multiplier"
    if metadata.text(f"{prefix}.type", "none") == "none" or multiplier not in metadata:
        return 1
    return yarn_gain(metadata.number(f"{prefix}.factor", 1), metadata.number(multiplier, or_zero=True)) ** 2


def _axes(model: ModelFile, pairs: int) -> tuple[int, ...]:
    """Pairs take an image's time, row and column in turn, until the last two have had their sections."""
    if model.architecture not in HYBRIDS:
        return ()
    sections = [*model.metadata.integers(f"{model.architecture}.rope.dimension_sections", 0, 4096), 0, 0]
    return tuple(pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(pairs))


def rope_channels(model: ModelFile, head_size: int) -> int:
    return (
        model.metadata.integer(f"{model.architecture}.rope.dimension_count", head_size, 2, head_size) // 2 * 2
    )


def read_rope(model: ModelFile, config: Config, divisors: Floats | None) -> Rope:
    metadata, prefix = model.metadata, f"{model.architecture}.rope"
    channels = rope_channels(model, config.heads.size)
    base = metadata.number(f"{prefix}.freq_base", 10000)
    if base <= 1 or (divisors is not None and not (divisors > 0).all()):
        raise impossible(model.name, "has impossible rope frequencies")
    frequencies = base ** (-np.arange(0, channels, 2) / channels) / (1 if divisors is None else divisors)
    magnitude = metadata.number(f"{prefix}.scaling.attn_factor", 1)
    kind, axes = metadata.text(f"{prefix}.scaling.type", "linear"), _axes(model, channels // 2)
    if kind == "none":
        return Rope(tuple(frequencies.tolist()), magnitude, axes)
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
        # With this key, `score_gain` sharpens the whole head, and not just rope's channels.
        if config.latent is None or f"{prefix}.scaling.yarn_log_multiplier" not in metadata:
            magnitude *= yarn_gain(factor)
    return Rope(tuple((frequencies * (1 - stretched + stretched / factor)).tolist()), magnitude, axes)
