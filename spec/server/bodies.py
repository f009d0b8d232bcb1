"""Reads JSON bodies. A wrong type is an error that names the field, and null leaves a field out."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic
import pydantic_core
from pydantic import BeforeValidator

from spec.server.errors import unsupported
from spec.server.settings import MAX_NESTING, MAX_TEXT_CHARACTERS
from spec.support.errors import SettingError, SpecError


def whole_if_exact(value: Any) -> Any:
    """Some clients write every number as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(whole_if_exact)]
Object = dict[str, Any]

# An escaped backslash, a whole pair, or half of one.
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


def read_json(data: bytes, partial: bool = False) -> Any:
    """JavaScript cuts texts within emoji. The halves that it leaves become replacement characters."""
    whole = _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
    return pydantic_core.from_json(whole, allow_inf_nan=False, allow_partial=partial)


class Fields(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="allow", protected_namespaces=())

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        return {k: v for k, v in values.items() if v is not None} if isinstance(values, dict) else values


class Body(Fields):
    model: str = ""  # there is one model, so any name will do

    _owner: str = ""  # stands for the API key; no field can set it

    # Fields that would change the reply, with the values at which they would not.
    refused: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    @classmethod
    def parse(cls, data: bytes, owner: str = "") -> Self:
        try:
            values = read_json(data.removeprefix(b"\xef\xbb\xbf"))
        except ValueError as error:
            if "recursion" in str(error):
                raise SpecError(f"the body is nested over {MAX_NESTING} deep; flatten it") from error
            raise SpecError(f"the body is not valid JSON in UTF-8: {error}") from error
        if not isinstance(values, dict):
            raise SpecError("the body must be a JSON object")
        try:
            body = cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise SpecError(_first_problem(error)) from error
        for name, value in (body.model_extra or {}).items():
            if name in cls.refused and value not in cls.refused[name]:
                raise unsupported(f"the field {name}")
        body._owner = owner
        return body

    def ignored(self) -> Iterator[str]:
        """The fields that have no effect here."""
        return (name for name in self.model_extra or {} if name not in self.refused)


def check_text_size(field: str, value: Any) -> None:
    """Of a text, or of those in nested lists."""

    def size(item: Any) -> int:
        return len(item) if isinstance(item, str) else sum(map(size, item)) if isinstance(item, list) else 1

    if size(value) > MAX_TEXT_CHARACTERS:
        raise SettingError(field, f"is over the limit of {MAX_TEXT_CHARACTERS} characters; send less")


def _first_problem(error: pydantic.ValidationError) -> str:
    problem = error.errors(include_url=False)[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in problem["loc"])[1:]
    if problem["type"] == "missing":
        return f"{path} is required"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{path} must be an object"
    message = re.sub(r"^Value error, |^\w+ (?=should)", "", problem["msg"]).replace("should", "must")
    return f"{path} {message}".strip()
