"""Numbers that users set, with their ranges."""

import dataclasses
import numbers
from typing import Any

from spec.support.errors import SettingError


def within(default: float | None, least: float, most: float) -> Any:
    """A dataclass's field for a number; a whole one if `least` is."""
    return dataclasses.field(default=default, metadata={"range": (least, most)})


def check_number(name: str, value: object, least: float, most: float) -> None:
    whole = isinstance(least, int)
    kind = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
        bounds = f"{least} to {most}" if whole else f"{least:g} to {most:g}"
        raise SettingError(
            name, f"must be a {'whole ' if whole else ''}number from {bounds}, not {value!r:.40}"
        )


def check_ranges(settings: Any) -> None:
    """Check a dataclass's flags, and its fields that come from `within`."""
    for each in dataclasses.fields(settings):
        value = getattr(settings, each.name)
        if "range" in each.metadata and not (value is None and each.default is None):
            check_number(each.name, value, *each.metadata["range"])
        elif isinstance(each.default, bool) and not isinstance(value, bool):
            raise SettingError(each.name, f"must be true or false, not {value!r:.40}")
