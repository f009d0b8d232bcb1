"""Chooses the target's layers to store, and those that the drafter reads."""

import logging

from spec.drafters.recipe import Recipe
from spec.drafters.replies import Taps
from spec.support.errors import SettingError
from spec.target.architectures.parts.config import Config

log = logging.getLogger(__name__)

Layers = tuple[int, ...]


def check_taps(target: Config, taps: Layers) -> Layers:
    if not taps or len(set(taps)) < len(taps) or not all(0 <= tap <= target.layers for tap in taps):
        raise SettingError(
            "taps", f"must be different layers of the target, from 0 to {target.layers}, its final norm"
        )
    return taps


def choose_taps(target: Config, recipe: Recipe, wanted: Layers | None) -> Layers:
    taps = check_taps(target, recipe.default_taps(target) if wanted is None else wanted)
    if recipe.tap_count not in (None, len(taps)):
        raise SettingError("taps", f"must be {recipe.tap_count} layers for this kind, not {len(taps)}")
    return taps


def taps_to_store(target: Config, recipe: Recipe, wanted: Layers | None) -> Taps:
    read = choose_taps(target, recipe, wanted)
    if not recipe.distils:
        return Taps(read, read, None)
    return Taps(tuple(dict.fromkeys([*read, target.layers])), read, target.layers)


def _nearest(wanted: Layers, stored: Layers) -> Layers:
    """A different stored layer for each, while they last. The closest pairs are made first."""
    pairs: dict[int, int] = {}
    for _, tap, layer in sorted((abs(tap - layer), tap, layer) for tap in wanted for layer in stored):
        if tap not in pairs and layer not in pairs.values():
            pairs[tap] = layer
    return tuple(sorted(pairs.values()))


def taps_among(stored: Layers, target: Config, recipe: Recipe, wanted: Layers | None) -> Taps:
    """For replies that another run has stored."""
    read = choose_taps(target, recipe, wanted)
    if wanted is None:
        # Other runtimes cannot tap the final norm.
        read = _nearest(read, tuple(layer for layer in stored if layer != target.layers))
        if len(read) < (least := recipe.tap_count or 1):
            raise SettingError(
                "replies",
                f"has the taps {list(stored)}, and this kind reads {least} before the final norm; "
                "leave it out to generate new replies",
            )
    elif not set(read) <= set(stored):
        raise SettingError("taps", f"must be among those that the replies have, {list(stored)}")
    log.info("Reading the taps %s, of the stored %s", list(read), list(stored))
    if recipe.distils and target.layers not in stored:
        log.info(
            "The final norm, %d, is not stored, so the labels are tokens, not distributions", target.layers
        )
    return Taps(stored, read, target.layers if recipe.distils and target.layers in stored else None)
