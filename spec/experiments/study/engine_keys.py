"""A study's keys for the engine. They are `EngineSettings`' fields, so a new setting needs no line here."""

import dataclasses
import typing
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import pydantic

from spec.loading.settings import EngineSettings
from spec.support.toml_file import Several, Table
from spec.target.placement.options import Placement

# Settings that vary from cell to cell, and their keys.
IN_THE_GRID = {
    "model": "target",
    "draft": "drafter",
    "spec_type": "drafter",
    "drafters": "drafter",
    "controller": "controller",
    "draft_max": "depth",
    "slots": "concurrency",
}
WITHOUT_EFFECT = {
    **dict.fromkeys(
        ("cache_ram", "ctx_checkpoints", "checkpoint_min_step", "ngram_history"), "every prompt starts cold"
    ),
    **dict.fromkeys(("mmproj", "mmproj_auto", "image_min_tokens", "image_max_tokens"), "prompts are text"),
}


def _table_of(record: Any, left_out: Collection[str] = (), **types: Any) -> type[Table]:
    """A key that is not given is None, and so stays out of the definition that a run stores."""
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(record):
        kind = Several[str] if typing.get_origin(field.type) is Sequence else field.type
        if field.name not in left_out:
            fields[field.name] = types.get(field.name, kind) | None, None
    return pydantic.create_model(f"{record.__name__}Keys", __base__=Table, **fields)


if TYPE_CHECKING:
    EngineKeys = Table
else:
    EngineKeys = _table_of(EngineSettings, IN_THE_GRID, placement=_table_of(Placement))


def given_keys(table: Table) -> dict[str, Any]:
    return table.model_dump(include=set(EngineKeys.model_fields), exclude_none=True)


def settings_of(table: Table, **cell: Any) -> EngineSettings:
    """The settings that a study's keys give, with those of a `cell` over them."""
    keys = {key: value for key, value in given_keys(table).items() if key not in WITHOUT_EFFECT}
    keys |= {"placement": Placement(**keys.get("placement", {})), "mmproj_auto": False}
    keys |= {"cache_ram": 0, "ctx_checkpoints": 0}
    return EngineSettings(**keys | cell)
