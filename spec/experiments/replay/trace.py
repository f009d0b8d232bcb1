"""A reply, with what a team of drafters proposed at each of its positions. Files are gzipped JSON Lines."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from spec.experiments.records import Count, Share, Versioned, parse
from spec.experiments.replay.costs import Costs
from spec.experiments.results import Setting
from spec.support.atomic import atomic_path
from spec.support.errors import SpecError
from spec.support.text_input import read_text

TRACE_FOLDER = "traces"
MAX_TRACE_BYTES = 2 << 30
MAX_CONTEXT = 1 << 24

# How a drafter works: a level at a time as it is asked, after any node for nearly nothing, or all at once.
Manner = Literal["steps", "follows", "block"]
Token = Annotated[int, Field(ge=0, lt=1 << 31)]
Guesses = dict[Token, Share]


def path_key(tokens: Iterable[int]) -> str:
    return "".join(f" {token}" for token in tokens)


class Trace(Versioned):
    unit: str
    prompt_id: str
    turn: Count
    setting: Setting
    prompt_tokens: Annotated[int, Field(ge=1, le=MAX_CONTEXT)]
    reply: Annotated[list[Token], Field(min_length=2)]
    limit: Count  # the most tokens that the reply might have had
    depth: Annotated[int, Field(ge=1, le=1024)]
    drafters: dict[str, Manner]  # in the order that they propose
    # For each token of the reply but the last: the drafted path after it -> drafter -> guesses.
    offers: list[dict[str, dict[str, Guesses]]]
    costs: Costs

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.offers) + 1 != len(self.reply) or len(self.reply) > self.limit:
            raise ValueError("its reply and its offers differ in length")
        if self.drafters.keys() != self.costs.drafters.keys():
            raise ValueError("its costs are of other drafters")
        return self

    @property
    def team(self) -> str:
        return "+".join(self.drafters)

    def guesses(self, drafter: str, position: int, path: str, depth: int) -> Guesses:
        """What the drafter offers after a `path` of `depth` tokens, which starts after `reply[position]`.

        Unless it drafts blocks, an unrecorded path gets its guesses for the true text at that place.
        On the true path those are right, and elsewhere only their confidences matter.
        """
        recorded = self.offers[position].get(path, {})
        if drafter in recorded or self.drafters[drafter] == "block":
            return recorded.get(drafter, {})
        return self.offers[min(position + depth, len(self.offers) - 1)].get("", {}).get(drafter, {})


def _path(folder: Path, unit: str) -> Path:
    return folder / TRACE_FOLDER / f"{unit}.jsonl.gz"


def save_traces(folder: Path, unit: str, traces: Sequence[Trace]) -> None:
    (folder / TRACE_FOLDER).mkdir(exist_ok=True)
    with atomic_path(_path(folder, unit)) as partial:
        partial.write_bytes(
            gzip.compress("".join(each.model_dump_json() + "\n" for each in traces).encode(), 6)
        )


def read_traces(folder: Path, units: Iterable[str]) -> list[Trace]:
    traces = []
    for path in filter(Path.exists, (_path(folder, unit) for unit in units)):
        lines = enumerate(read_text(str(path), MAX_TRACE_BYTES).split("\n"), 1)
        traces += [parse(Trace, line, f"{path}, line {number}") for number, line in lines if line.strip()]
    if not traces:
        raise SpecError(
            f"{folder} holds no traces; run a study with trace = true, a local target, a concurrency of 1 "
            "and keyed verification"
        )
    return traces
