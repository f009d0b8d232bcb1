"""What the files of a study have in common: checked fields, a version, and errors that name the place."""

from typing import Annotated, TypeVar

import pydantic

from spec.support.errors import SpecError

FORMAT_VERSION = 1

Seconds = Annotated[float, pydantic.Field(ge=0, le=1e9)]
Count = Annotated[int, pydantic.Field(ge=0, le=1 << 40)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)


class Versioned(Record):
    format_version: int = FORMAT_VERSION


class _Version(Record):
    format_version: int


Stored = TypeVar("Stored", bound=Versioned)


class DamagedError(SpecError):
    """As against a file from a later release, which must be left alone."""


def parse(
    kind: type[Stored],
    text: str,
    place: str,
    cure: str = "restore it, or run the study again in a new folder",
) -> Stored:
    try:
        if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
            raise SpecError(f"{place} has the format version {version}; upgrade spec")
        return kind.model_validate_json(text)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))[:60]
        raise DamagedError(
            f"{place} is damaged ({where + ': ' if where else ''}{problem['msg'][:100]}); {cure}"
        ) from error
