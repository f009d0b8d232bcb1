"""Reads a file of settings that a user wrote, and names the key of whatever is wrong in it."""

import difflib
import tomllib
import typing
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import BeforeValidator, Field

from spec.support.errors import SpecError, first_line
from spec.support.text_input import read_text

MAX_BYTES = 4 << 20


class Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


Whole = TypeVar("Whole", bound=Table)
Item = TypeVar("Item")
# One value stands for a list of one.
Several = Annotated[
    list[Item],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]


def read_toml(name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(name, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{name} is not valid TOML ({first_line(error)}); mend it there") from error


def _table_in(annotation: Any) -> type[Table] | None:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return annotation
    return next(filter(None, map(_table_in, typing.get_args(annotation))), None)


def _tables(whole: type[Table]) -> dict[str, type[Table]]:
    inner = {key: _table_in(field.annotation) for key, field in whole.model_fields.items()}
    return {"": whole} | {key: table for key, table in inner.items() if table}


def _unknown_key(whole: type[Table], path: Sequence[int | str]) -> str:
    tables, key = _tables(whole), str(path[-1])
    own = list(tables[str(path[0]) if len(path) > 1 else ""].model_fields)
    homes = [name for name, table in tables.items() if key in table.model_fields]
    if homes:
        return f"it belongs {f'under [{homes[0]}]' if homes[0] else 'at the top, before any [table]'}"
    close = difflib.get_close_matches(key.lower(), own, n=1)
    return f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(own)}"


def checked(whole: type[Whole], values: dict[str, Any], name: str) -> Whole:
    try:
        return whole.model_validate(values)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and says more.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = ".".join(str(part)[:60] for part in problem["loc"] if isinstance(part, str) and part != "[key]")
        if problem["type"] == "extra_forbidden":
            message = f"unknown key {key}; {_unknown_key(whole, problem['loc'])}"
        elif problem["type"] == "missing":
            message = f"{key} is missing; add it"
        else:
            wanted = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            wanted = "it should be a table" if problem["type"] in ("model_type", "dict_type") else wanted
            message = f"{key} is {problem['input']!r:.60}; {wanted[0].lower()}{wanted[1:]}"
        raise SpecError(f"{name}: {message}") from error
