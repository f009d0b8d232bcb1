"""What a run stores: `run.json` with its facts, and `results.jsonl` with a row for each reply."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from spec.experiments.records import Count, Record, Seconds, Versioned, parse
from spec.support.errors import SpecError
from spec.support.text_input import read_text

FACTS_FILE = "run.json"
RESULTS_FILE = "results.jsonl"
MAX_RESULTS_BYTES = 4 << 30
CALIBRATION_BINS = 10

Depth = Annotated[int, Field(ge=0, le=1024)]


class Setting(Record):
    """What the entrants of a comparison share with their plain run."""

    target: str  # a model, or a server's URL
    quantization: str | None = None
    temperature: float = 0.0
    context: int | None = None
    concurrency: int = 1
    is_server: bool = False
    plain_server: str | None = None
    rate: float | None = None  # of requests a second, which arrive at random

    @property
    def model(self) -> str:
        return f"{self.target}:{self.quantization}" if self.quantization else self.target


class Entrant(Record):
    """One way to speculate."""

    drafter: str  # several are joined by +
    controller: str
    depth: int | None  # None leaves it to the server
    verification: str = "keyed"

    @property
    def team(self) -> tuple[str, ...]:
        return tuple(self.drafter.split("+"))


class Cell(NamedTuple):
    setting: Setting
    entrant: Entrant

    @property
    def axes(self) -> dict[str, Any]:
        return self.setting.model_dump(exclude={"is_server", "plain_server"}) | self.entrant.model_dump()


class Difference(Record):
    position: Count  # in the reply, from 0
    margin: float | None  # between the two best logits of plain decoding there


class Reply(Record):
    """Times are as the reply felt them, so replies that share a round each count all of it."""

    text: str
    ids: list[int]
    tokens: Count
    finish_reason: str
    prompt_tokens: Count
    first_token_seconds: Seconds
    decode_seconds: Seconds  # from the first token to the last
    busy_seconds: Seconds  # its share of the time that its whole wave took
    rounds: Count
    drafted: Count
    accepted: Count
    # A server does not tell the rest.
    draft_seconds: Seconds | None = None
    verify_seconds: Seconds | None = None
    depths: dict[Depth, Count] = {}  # rounds, by their deepest verified node
    accepted_lengths: dict[Depth, Count] = {}  # rounds, by drafts accepted
    # By tenth of predicted chance: the best guesses, the sum of their chances, and how many were right.
    calibration: dict[Annotated[int, Field(ge=0, lt=CALIBRATION_BINS)], tuple[Count, Seconds, Count]] = {}
    tried: dict[Depth, Count] = {}  # rounds, by the positions at which the text met a verified guess
    emitted: list[Count] = []  # the tokens of each round
    waited_seconds: Seconds | None = None  # for a slot, if requests arrive at a rate
    flags: list[str] = []
    difference: Difference | None = None

    @property
    def latency_seconds(self) -> float:
        return (self.waited_seconds or 0.0) + self.first_token_seconds + self.decode_seconds


class Row(Versioned):
    unit: str  # one paired comparison, whose rows are written together
    unit_rows: Count
    setting: Setting
    entrant: Entrant | None  # None is plain decoding
    order: Count  # its place when the entrants take turns
    prompt_id: str
    turn: Count
    category: str
    prompt: str  # the user's last message, without padding
    machine: str
    reply: Reply
    seed: int | None = None  # None is the study's own
    question_id: int | str | None = None
    answer: str | None = None  # the right number, where the prompts' file has one
    listed: bool = True  # if not, the study no longer has its cell, seed or prompt


class Facts(Versioned):
    """Whatever can change a result."""

    name: str
    started: str
    units: Count
    definition: dict[str, Any]
    prompts_sha256: str
    machines: dict[str, dict[str, Any]] = {}  # hardware and versions, by the rows' `machine`
    sources: dict[str, dict[str, Any]] = {}  # models, plug-ins and servers, with their hashes
    drafters: dict[str, str] = {}  # what each name under [drafters] stood for, when it last ran


class Pair(NamedTuple):
    row: Row
    plain: Row
    cluster: str  # the same for replies that are not independent


def _clusters(rows: Iterable[Row]) -> dict[str, str]:
    """By unit. A prompt's turns and seeds stay together, and so do a wave's prompts."""
    clusters: dict[str, str] = {}
    for row in rows:
        own = f"seed {row.seed}" if row.setting.rate else row.prompt_id
        clusters[row.unit] = min(own, clusters.get(row.unit, own))
    return clusters


class Run(NamedTuple):
    facts: Facts
    rows: Sequence[Row]

    @property
    def units(self) -> set[str]:
        return {row.unit for row in self.rows}

    def seed_of(self, row: Row) -> int:
        return int(self.facts.definition.get("seed", 0)) if row.seed is None else row.seed

    def cells(self) -> dict[Cell, list[Pair]]:
        plain = {(row.unit, row.prompt_id, row.turn): row for row in self.rows if not row.entrant}
        cells, clusters = defaultdict(list), _clusters(self.rows)
        for row in self.rows:
            if row.entrant:
                if (key := (row.unit, row.prompt_id, row.turn)) not in plain:
                    raise SpecError(
                        f"{RESULTS_FILE} lacks a plain reply of {row.unit[:40]}; restore the file"
                    )
                cells[Cell(row.setting, row.entrant)].append(Pair(row, plain[key], clusters[row.unit]))
        return dict(cells)


def varying_axes(cells: Iterable[Cell]) -> list[str]:
    axes = [cell.axes for cell in cells]
    return [name for name in axes[0] if len({each[name] for each in axes}) > 1]


def cell_labels(cells: Sequence[Cell]) -> dict[Cell, str]:
    """Each names only what sets it apart."""
    names = varying_axes(cells) or ["drafter"]

    def parts(cell: Cell) -> Iterator[str]:
        for name in names:
            if isinstance(value := cell.axes[name], str):
                yield value
            elif value is not None:
                yield f"{name} {value:g}"

    return {cell: ", ".join(parts(cell)) or "default" for cell in cells}


def whole_rows(folder: Path) -> list[Row]:
    """A kill may have cut the last unit short, and then that is left out."""
    if not (path := folder / RESULTS_FILE).exists():
        return []
    # After a power cut, what was being appended may read as zero bytes.
    *lines, last = read_text(str(path), MAX_RESULTS_BYTES, with_zeros=True).rstrip("\0").split("\n")
    units = defaultdict(list)
    for number, line in enumerate([*lines, last], 1):
        try:
            if line.strip():
                row = parse(Row, line, f"{path}, line {number}")
                units[row.unit].append(row)
        except SpecError:
            if number <= len(lines):
                raise
    for unit, rows in units.items():
        if len(rows) > rows[0].unit_rows or (len(rows) < rows[0].unit_rows and unit != [*units][-1]):
            raise SpecError(
                f"{path} has {len(rows)} rows of the unit {unit[:40]}, not {rows[0].unit_rows}; "
                "restore the file, or delete that unit's rows and run the study again"
            )
    return [row for rows in units.values() if len(rows) == rows[0].unit_rows for row in rows]


def read_facts(folder: Path) -> Facts:
    if not (path := folder / FACTS_FILE).is_file():
        raise SpecError(f"{folder} has no {FACTS_FILE}; name a folder that `spec experiment run` wrote")
    return parse(Facts, read_text(str(path)), str(path))


def read_run(folder: Path) -> Run:
    run = Run(read_facts(folder), [row for row in whole_rows(folder) if row.listed])
    if not any(row.entrant for row in run.rows):
        raise SpecError(f"{folder} holds no results yet; run its study again, and it will go on")
    return run


def flattened(value: Any, key: str = "") -> dict[str, Any]:
    """Nested settings under keys like grid.1.depth."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = value[0] if len(value) == 1 else dict(enumerate(value, 1))
    if not isinstance(value, dict):
        return {key: value}
    parts = (flattened(item, f"{key}.{name}" if key else str(name)) for name, item in value.items())
    return {name: item for part in parts for name, item in part.items()}


def changes(before: Any, after: Any) -> list[tuple[str, Any, Any]]:
    """(key, before, after) for each setting that differs."""
    first, second = flattened(before), flattened(after)
    return [
        (key, first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)
    ]
