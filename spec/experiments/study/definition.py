"""The TOML file that defines a study."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from spec.engine.engine import MAX_DRAFT, MAX_SLOTS
from spec.engine.sampling import Sampling
from spec.experiments.study.engine_keys import IN_THE_GRID, EngineKeys, settings_of
from spec.support.errors import SpecError
from spec.support.toml_file import Several, Table, checked, read_toml
from spec.target.tokenizer.chat_template import RESERVED_VARIABLES

Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Positive = Annotated[int, Field(ge=1, le=1 << 24)]
Seed = Annotated[int, Field(ge=0, lt=1 << 31)]

_UNTRUNCATED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
# Sampling settings that the study sets itself, and where.
_SET_ELSEWHERE = {"temperature": "under [grid]", "seed": "at the top", "max_tokens": "at the top"}


class Workload(Table):
    path: Text | None = None  # None is the built-in set
    column: Text | None = None
    category: Text | None = None  # for rows that name none
    categories: Several[Text] | None = None
    per_category: Positive | None = None
    limit: Positive | None = None
    turns: Positive | None = None


class Grid(Table):
    target: Several[Text] | None = None
    quantization: Several[Text] | None = None
    drafter: Several[Text] = ["ngram"]
    controller: Several[Text] = ["adaptive"]
    depth: Several[Annotated[int, Field(ge=1, le=MAX_DRAFT)]] | None = None
    verification: Several[Text] | None = ["keyed"]  # None leaves it to the preset
    temperature: Several[Annotated[float, Field(ge=0, le=100)]] = [0.0]
    context: Several[Annotated[int, Field(ge=0, le=1 << 24)]] = [0]
    concurrency: Several[Annotated[int, Field(ge=1, le=MAX_SLOTS)]] = [1]
    rate: Several[Annotated[float, Field(ge=1e-3, le=1e6)]] | None = None
    seed: Several[Seed] | None = None
    server: Several[Text] | None = None
    plain_server: Text | None = None


class Definition(EngineKeys):
    name: Text | None = None
    max_tokens: Annotated[int, Field(ge=2, le=1 << 20)] = 128
    preset: Literal["paper"] | None = None
    seed: Seed = 0
    threads: Positive | None = None
    # A stored definition has these three even if its file did not.
    backend: Text = "auto"
    cache_type_k: Text = "f16"
    cache_type_v: Text = "f16"
    trace: bool = True
    plain_is_rival: bool | None = None  # the plain_server is another program, with its own speculation
    api_key_variable: Text | None = None
    chat_template_kwargs: dict[str, Any] = {}
    sampling: dict[str, Any] = {}
    drafters: dict[Text, Text] = {}
    workload: Several[Workload] = [Workload()]
    grid: Several[Grid]

    def sampling_for(self, temperature: float, seed: int) -> Sampling:
        settings = dict(self.sampling)
        if isinstance(biases := settings.get("logit_bias"), dict):  # TOML's keys are all text
            settings["logit_bias"] = {int(k) if k.isdecimal() else k: bias for k, bias in biases.items()}
        return Sampling(temperature=temperature, seed=seed, max_tokens=self.max_tokens).replace(**settings)


@contextlib.contextmanager
def under(place: str) -> Iterator[None]:
    """Say where in the file a refusal comes from."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{place}: {error}") from error


def _as_in_papers(definition: Definition) -> Definition:
    """What the file sets itself stays."""
    grids = [
        grid
        if grid.server or "verification" in grid.model_fields_set
        else grid.model_copy(update={"verification": None})
        for grid in definition.grid
    ]
    return definition.model_copy(update={"sampling": _UNTRUNCATED | definition.sampling, "grid": grids})


def read_definition(path: Path) -> Definition:
    values = read_toml(str(path))
    for key in values.keys() & IN_THE_GRID.keys() - Definition.model_fields.keys() - Grid.model_fields.keys():
        raise SpecError(f"{path}: unknown key {key}; a study sets that with {IN_THE_GRID[key]}, under [grid]")
    if isinstance(values.get("seed"), list):
        raise SpecError(f"{path}: the seed at the top also chooses the prompts; list several under [grid]")
    definition = checked(Definition, values, str(path))
    with under(str(path)):
        settings_of(definition, model="")
        for key in _SET_ELSEWHERE.keys() & definition.sampling.keys():
            raise SpecError(f"sampling.{key} belongs {_SET_ELSEWHERE[key]}; move it there")
        with under("sampling"):
            definition.sampling_for(0.0, 0)
        for key in RESERVED_VARIABLES.intersection(definition.chat_template_kwargs):
            raise SpecError(f"chat_template_kwargs.{key} is not a variable that can be set; leave it out")
        try:
            json.dumps([definition.sampling, definition.chat_template_kwargs], allow_nan=False)
        except (TypeError, ValueError) as error:
            raise SpecError("it holds a date or an infinite number; write text or a finite number") from error
    return _as_in_papers(definition) if definition.preset else definition
