"""Applies -ot's patterns to a model's tensors, and says where they do not do what they seem to."""

from collections.abc import Sequence

from spec.kernels.backend import CPU
from spec.target.placement.options import Override
from spec.target.placement.sizes import Group, ModelSizes, is_placed


def overridden(sizes: ModelSizes, overrides: Sequence[Override]) -> tuple[dict[Group, str], list[str]]:
    """The groups that the patterns place, and warnings."""
    places: dict[Group, str] = {}
    shadows: dict[Override, Override] = {}
    deciding, parted = set[Override](), list[str]()
    for group, tensors in sizes.groups.items():
        wanted: dict[str, str | None] = {}
        for name in (name for name, tensor in tensors.items() if is_placed(name, tensor)):
            matching = [each for each in overrides if each.pattern.search(name)]
            wanted[name] = matching[0].place if matching else None
            if matching:
                deciding.add(matching[0])
                shadows |= dict.fromkeys(matching[1:], matching[0])
        if named := {place for place in wanted.values() if place}:
            # The CPU wins, since whoever names it wants the GPU's memory spared.
            places[group] = CPU if CPU in named else min(named)
            parted += [
                f"{name} to {places[group]}" for name, place in wanted.items() if place != places[group]
            ]
    warnings = [
        f"{each.shown[:80]} has no effect: "
        + (
            f"{shadows[each].shown[:80]} takes its tensors first"
            if each in shadows
            else "it matches no weight matrix"
        )
        for each in overrides
        if each not in deciding
    ]
    if parted:
        warnings.append(
            f"a layer's attention, its MLP and its experts each move whole, so {len(parted)} more tensors "
            f"follow those that -ot names, such as {parted[0]}"
        )
    return places, warnings
