"""Rope's frequencies and scaling, from GGUF metadata."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spec.kernels.operations import Rope
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import impossible
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile


def yarn_gain(factor: float, multiplier: float = 0.1) -> float:
    return 1 + multiplier * math.log(max(factor, 1))


def _frequencies(model: ModelFile, head_size: int, suffix: str = "") -> tuple[float, NDArray[np.float64]]:
    """The base, and each pair's frequency before any scaling."""
    prefix = f"{model.architecture}.rope"
    channels = model.metadata.integer(f"{prefix}.dimension_count{suffix}", head_size, 2, head_size) // 2 * 2
    if (base := model.metadata.number(f"{prefix}.freq_base{suffix}", 10000)) <= 1:
        raise impossible(model.name, "has impossible rope frequencies")
    return base, base ** (-np.arange(0, channels, 2) / channels)


def sliding_rope(weights: Weights, head_size: int) -> Rope:
    """That of layers with a window, if they have their own. It is never scaled."""
    return Rope(tuple(_frequencies(weights.model, head_size, "_swa")[1].tolist()))


def image_rope(weights: Weights) -> Rope:
    """Pairs take an image's time, row and column in turn, until the last two have had their sections."""
    rope, model = read_rope(weights), weights.model
    sections = [*model.metadata.integers(f"{model.architecture}.rope.dimension_sections", 0, 4096), 0, 0]
    axes = (pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(len(rope.frequencies)))
    return replace(rope, axes=tuple(axes))


def read_rope(
    weights: Weights, adjacent_pairs: bool = False, with_yarn_gain: bool = True, truncates: bool = True
) -> Rope:
    """An architecture that applies YaRN's gain elsewhere reads its rope without.

    Unless the file says, `truncates` decides whether YaRN's ramp starts and ends at whole pairs.
    """
    model, config = weights.model, weights.config
    metadata, prefix = model.metadata, f"{model.architecture}.rope"
    base, frequencies = _frequencies(model, config.heads.size)
    channels = 2 * len(frequencies)
    divisors = weights.vector("rope_freqs.weight", channels // 2) if "rope_freqs.weight" in weights else None
    if divisors is not None and not (divisors > 0).all():
        raise impossible(model.name, "has impossible rope frequencies")
    frequencies = frequencies / (1 if divisors is None else divisors)
    magnitude = metadata.number(f"{prefix}.scaling.attn_factor", 1)
    kind = metadata.text(f"{prefix}.scaling.type", "linear")
    if kind == "none":
        return Rope(tuple(frequencies.tolist()), magnitude, adjacent_pairs=adjacent_pairs)
    if kind not in ("linear", "yarn"):
        raise SpecError(f"{model.name} uses {kind[:40]!r} rope scaling; spec runs linear, llama3 and yarn")

    factor = metadata.number(f"{prefix}.scaling.factor", metadata.number(f"{prefix}.scale_linear", 1))
    stretched = np.ones_like(frequencies)
    if kind == "yarn":
        trained_length = metadata.integer(f"{prefix}.scaling.original_context_length", config.context_length)

        def pair_that_turns(times: float) -> float:
            return channels / 2 * math.log(trained_length / (2 * math.pi * times), base)

        # Pairs that turned often within the trained length stay as they were; slow ones are stretched.
        first = pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_fast", 32))
        last = pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_slow", 1))
        if metadata.flag(f"{prefix}.scaling.yarn_truncate", truncates):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, channels - 1)
        stretched = np.clip((np.arange(channels // 2) - first) / max(last - first, 1e-3), 0, 1)
        if with_yarn_gain:
            magnitude *= yarn_gain(factor)
    return Rope(
        tuple((frequencies * (1 - stretched + stretched / factor)).tolist()),
        magnitude,
        adjacent_pairs=adjacent_pairs,
    )
