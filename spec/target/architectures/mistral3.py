"""Mistral 3, Ministral 3 and Devstral: Llama's blocks, whose queries may grow with the position."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spec.kernels.operations import QueryGrowth
from spec.target.architectures import llama
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, require_among, rope_section
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope, yarn_gain
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings

_NAME = "mistral3"
_RATE, _PERIOD = "attention.temperature_scale", "rope.scaling.original_context_length"


def _blocks(weights: Weights) -> Iterator[Block]:
    metadata, rope, scaling = (
        weights.model.metadata,
        read_rope(weights, adjacent_pairs=True),
        f"{_NAME}.rope.scaling",
    )
    if metadata.text(f"{scaling}.type", "none") == "yarn":
        # The published models set this to 1, which cancels YaRN's gain.
        multiplier = 0.1 * metadata.number(f"{scaling}.yarn_log_multiplier", 0, or_zero=True)
        rope = replace(
            rope, magnitude=rope.magnitude / yarn_gain(metadata.number(f"{scaling}.factor", 1), multiplier)
        )
    rate = metadata.number(f"{_NAME}.{_RATE}", 0, or_zero=True)
    growth = QueryGrowth(rate, metadata.integer(f"{_NAME}.{_PERIOD}")) if rate else None
    for index in range(weights.config.layers):
        yield llama.block(weights, index, rope, query_growth=growth)


def _keys(config: Settings) -> Keys:
    require_among(config, "sliding_window", None)
    if not (rate := (rope := rope_section(config)).number("llama_4_scaling_beta", 0, or_zero=True)):
        return common_keys(config)
    period = rope.integer("original_max_position_embeddings")
    return common_keys(config, {_RATE: np.float32(rate), _PERIOD: np.uint32(period)})


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("mistral", "mistral3", "ministral3"),
        blocks=_blocks,
        checkpoint_keys=_keys,
        checkpoint_tensors=llama.with_adjacent_pairs,
    )
]
