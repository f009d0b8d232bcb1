"""Numbers that users set, with their ranges."""

import dataclasses
import numbers
from typing import Any

from spec.support.errors import SettingError


def within(default: float | None, least: float, most: float, **metadata: Any) -> Any:
    """A dataclass's field for a number; a whole one if `least` is."""
    return dataclasses.field(default=default, metadata={"range": (least, most), **metadata})


def check_number(name: str, value: object, least: float, most: float) -> None:
    whole = isinstance(least, int)
    kind = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
        bounds = f"{least} to {most}" if whole else f"{least:g} to {most:g}"
        raise SettingError(
            name, f"must be a {'whole ' if whole else ''}number from {bounds}, not {value!r:.40}"
        )


def check_field(settings: Any, field: dataclasses.Field[Any]) -> None:
    """Check a switch, or a number that comes from `within`."""
    value = getattr(settings, field.name)
    if "range" in field.metadata and not (value is None and field.default is None):
        check_number(field.name, value, *field.metadata["range"])
    elif isinstance(field.default, bool) and not isinstance(value, bool):
        raise SettingError(field.name, f"must be true or false, not {value!r:.40}")


def check_ranges(settings: Any) -> None:
    for field in dataclasses.fields(settings):
        check_field(settings, field)
