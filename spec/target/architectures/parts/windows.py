"""Which layers have a sliding window."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spec.kernels.operations import CacheShape
from spec.support.errors import SpecError
from spec.target.architectures.parts.checkpoint_config import Keys
from spec.target.architectures.parts.config import MOST_LAYERS, Config
from spec.target.files.model_file import ModelFile, Settings

# Our own key: the sliding layers hold the whole text, as the others do.
HOLDS_ALL = "attention.sliding_layers_hold_all"
_WINDOW, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
_SLIDING, _FULL = "sliding_attention", "full_attention"


def _regular(layers: int, period: int) -> list[bool]:
    """The last layer of each period sees the whole text."""
    return [(index + 1) % period != 0 for index in range(layers)]


def windows_of(model: ModelFile, usual_period: int) -> list[int]:
    """Each layer's window, or 0."""
    metadata, prefix = model.metadata, model.architecture
    layers = metadata.integer(f"{prefix}.block_count", most=MOST_LAYERS)
    window, key = metadata.integer(f"{prefix}.{_WINDOW}", 0, least=0), f"{prefix}.{_PATTERN}"
    if isinstance(metadata.values.get(key), np.ndarray):
        return [window * slides for slides in metadata.by_layer(key, layers, 0, 1)]
    return [window * slides for slides in _regular(layers, metadata.integer(key, usual_period))]


def with_windows(model: ModelFile, config: Config, windows: Sequence[int]) -> Config:
    if model.metadata.flag(f"{model.architecture}.{HOLDS_ALL}", False):
        return config
    stores = (
        store._replace(window=window) if isinstance(store, CacheShape) else store
        for store, window in zip(config.stores, windows, strict=True)
    )
    return replace(config, stores=tuple(stores))


def sliding_layers(config: Settings, usual_period: int) -> list[bool]:
    """Whether each of a checkpoint's layers slides."""
    layers = config.integer("num_hidden_layers", most=MOST_LAYERS)
    if "layer_types" not in config:
        return _regular(layers, config.integer("sliding_window_pattern", usual_period))
    if len(kinds := config.texts("layer_types")) != layers or not {*kinds} <= {_SLIDING, _FULL}:
        raise SpecError(
            f"{config.source}: layer_types must be {_SLIDING} or {_FULL} for each of {layers} layers; "
            "download the model again"
        )
    return [kind == _SLIDING for kind in kinds]


def window_keys(config: Settings, slides: Sequence[bool]) -> Keys:
    return {_WINDOW: np.uint32(config.integer("sliding_window")), _PATTERN: np.array(slides)}
