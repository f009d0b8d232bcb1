"""SmolLM3: Llama's blocks, but every fourth layer has no rope."""

from collections.abc import Iterator

import numpy as np

from spec.target.architectures import llama
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys
from spec.target.architectures.parts.config import MOST_LAYERS, impossible
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import read_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import Settings

_NAME = "smollm3"
_INTERVAL = 4
# A flag for each layer. llama.cpp has only the usual pattern, so this is written for others alone.
_ROPE_LAYERS = "attention.rope_layers"


def _pattern(layers: int, interval: int = _INTERVAL) -> list[int]:
    return [int((index + 1) % interval != 0) for index in range(layers)]


def _blocks(weights: Weights) -> Iterator[Block]:
    metadata, layers, key = weights.model.metadata, weights.config.layers, f"{_NAME}.{_ROPE_LAYERS}"
    has_rope = metadata.integers(key, 0, 1) if key in metadata else _pattern(layers)
    if len(has_rope) < layers:
        raise impossible(
            metadata.source, f"says of {len(has_rope)} layers whether they have rope, not {layers}"
        )
    rope = read_rope(weights, adjacent_pairs=True)
    for index in range(layers):
        yield llama.block(weights, index, rope if has_rope[index] else None)


def _keys(config: Settings) -> Keys:
    layers = config.integer("num_hidden_layers", most=MOST_LAYERS)
    if "no_rope_layers" in config:
        has_rope = config.integers("no_rope_layers", 0, 1)[:layers]  # despite its name, 1 means rope
    else:
        has_rope = _pattern(layers, config.integer("no_rope_layer_interval", _INTERVAL))
    return common_keys(
        config, {} if has_rope == _pattern(layers) else {_ROPE_LAYERS: np.array(has_rope, bool)}
    )


ARCHITECTURES = [
    Architecture(
        name=_NAME,
        model_types=("smollm3",),
        blocks=_blocks,
        checkpoint_keys=_keys,
        checkpoint_tensors=llama.with_adjacent_pairs,
        ties_by_default=True,
    )
]
