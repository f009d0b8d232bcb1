"""A reply, with what a team of drafters proposed at each of its positions. Files are gzipped JSON Lines."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import pydantic
from pydantic import Field

from spec.experiments.records import Count, DamagedError, Share, Versioned, parse
from spec.experiments.replay.costs import Costs
from spec.experiments.results import Row, Run, Setting
from spec.support.atomic import atomic_path
from spec.support.errors import SpecError
from spec.support.text_input import read_text

TRACE_FOLDER = "traces"
MAX_TRACE_BYTES = 2 << 30
MAX_CONTEXT = 1 << 24
_SUFFIX = ".jsonl.gz"
_CURE = "run the study again, and it is recorded anew"

# How a drafter works: a level at a time as it is asked, after any node for nearly nothing, or all at once.
Manner = Literal["steps", "follows", "block"]
Token = Annotated[int, Field(ge=0, lt=1 << 31)]
Guesses = dict[Token, Share]


def path_key(tokens: Iterable[int]) -> str:
    return "".join(f" {token}" for token in tokens)


class TraceKey(NamedTuple):
    """A reply, and a team of drafters."""

    setting: Setting
    seed: int | None
    prompt_id: str
    turn: int
    team: str

    @classmethod
    def of(cls, row: Row) -> "TraceKey":
        return cls(row.setting, row.seed, row.prompt_id, row.turn, row.entrant.drafter if row.entrant else "")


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
    seed: int | None = None  # as in a row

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

    @property
    def key(self) -> "TraceKey":
        return TraceKey(self.setting, self.seed, self.prompt_id, self.turn, self.team)

    def guesses(self, drafter: str, position: int, path: str, depth: int) -> Guesses:
        """What the drafter offers after a `path` of `depth` tokens, which starts after `reply[position]`.

        Unless it drafts blocks, an unrecorded path gets its guesses for the true text at that place.
        On the true path those are right, and elsewhere only their confidences matter.
        """
        recorded = self.offers[position].get(path, {})
        if drafter in recorded or self.drafters[drafter] == "block":
            return recorded.get(drafter, {})
        return self.offers[min(position + depth, len(self.offers) - 1)].get("", {}).get(drafter, {})


def trace_files(folder: Path) -> dict[str, Path]:
    """By the unit that wrote them."""
    return {
        path.name.removesuffix(_SUFFIX): path for path in sorted((folder / TRACE_FOLDER).glob(f"*{_SUFFIX}"))
    }


def save_traces(folder: Path, unit: str, traces: Sequence[Trace]) -> None:
    (folder / TRACE_FOLDER).mkdir(exist_ok=True)
    with atomic_path(folder / TRACE_FOLDER / f"{unit}{_SUFFIX}") as partial:
        partial.write_bytes(
            gzip.compress("".join(each.model_dump_json() + "\n" for each in traces).encode(), 6)
        )


def traces_in(path: Path) -> list[Trace]:
    try:
        text = read_text(str(path), MAX_TRACE_BYTES)
    except SpecError as error:
        raise DamagedError(f"{str(error).rpartition('; ')[0]}; {_CURE}") from error
    lines = enumerate(text.split("\n"), 1)
    return [parse(Trace, line, f"{path}, line {number}", _CURE) for number, line in lines if line.strip()]


def read_traces(folder: Path, run: Run) -> list[Trace]:
    """Those of the run's rows, in their order. Of two recordings of one reply, the deeper is taken."""
    stored = (trace for path in trace_files(folder).values() for trace in traces_in(path))
    by_key = {trace.key: trace for trace in sorted(stored, key=lambda trace: trace.depth)}
    traces = [by_key[key] for key in dict.fromkeys(map(TraceKey.of, run.rows)) if key in by_key]
    if not traces:
        raise SpecError(
            f"{folder} holds no traces; run a study with trace = true, a local target, a concurrency of 1 "
            "and keyed verification"
        )
    return traces
