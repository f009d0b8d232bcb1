"""Rope's frequencies and scaling, from GGUF metadata."""

import math

import numpy as np

from spec.kernels.operations import Rope
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import impossible
from spec.target.architectures.parts.weights import Weights


def yarn_gain(factor: float, multiplier: float = 0.1) -> float:
    return 1 + multiplier * math.log(max(factor, 1))


def read_rope(weights: Weights, adjacent_pairs: bool = False, with_yarn_gain: bool = True) -> Rope:
    """An architecture that applies YaRN's gain elsewhere reads its rope without."""
    model, config = weights.model, weights.config
    metadata, prefix = model.metadata, f"{model.architecture}.rope"
    channels = metadata.integer(f"{prefix}.dimension_count", config.heads.size, 2, config.heads.size) // 2 * 2
    divisors = weights.vector("rope_freqs.weight", channels // 2) if "rope_freqs.weight" in weights else None
    base = metadata.number(f"{prefix}.freq_base", 10000)
    if base <= 1 or (divisors is not None and not (divisors > 0).all()):
        raise impossible(model.name, "has impossible rope frequencies")
    frequencies = base ** (-np.arange(0, channels, 2) / channels) / (1 if divisors is None else divisors)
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
        first = max(0, math.floor(pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_fast", 32))))
        last = min(
            channels - 1, math.ceil(pair_that_turns(metadata.number(f"{prefix}.scaling.yarn_beta_slow", 1)))
        )
        stretched = np.clip((np.arange(channels // 2) - first) / max(last - first, 1e-3), 0, 1)
        if with_yarn_gain:
            magnitude *= yarn_gain(factor)
    return Rope(
        tuple((frequencies * (1 - stretched + stretched / factor)).tolist()),
        magnitude,
        adjacent_pairs=adjacent_pairs,
    )
