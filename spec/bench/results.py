"""Benchmark results: llama-bench's JSON fields, with the settings that were in effect.

A saved file is a list of results, each with its "format_version".
"""

import importlib.metadata
import json
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import Field

from spec.support.atomic import atomic_path
from spec.support.errors import SpecError
from spec.support.host import processor_name
from spec.target.model import Model
from spec.target.timing import Test

FORMAT_VERSION = 1
Rate = Annotated[float, Field(gt=0, lt=1e15)]


class Settings(pydantic.BaseModel):
    """Whatever can change a speed, defaults included."""

    version: str
    cpu_info: str
    model_filename: str
    model_type: str
    model_size: int
    model_n_params: int
    backends: str
    n_threads: int
    n_ubatch: int
    type_k: str
    type_v: str
    mapped_bytes: int

    @classmethod
    def of(cls, model: Model, batch: int) -> "Settings":
        tensors, sizes = model.file.tensors, Counter[str]()
        for tensor in tensors.values():
            sizes[tensor.type] += tensor.size
        return cls(
            version=importlib.metadata.version("specdraft"),
            cpu_info=processor_name(),
            model_filename=model.file.name,
            model_type=f"{model.file.architecture} {sizes.most_common(1)[0][0]}",
            model_size=sum(tensor.nbytes for tensor in tensors.values()),
            model_n_params=sizes.total(),
            backends=model.backend.name,
            n_threads=model.backend.threads,
            n_ubatch=batch,
            type_k=model.cache_types.keys,
            type_v=model.cache_types.values,
            mapped_bytes=sum(tensors[name].nbytes for name in model.mapped),
        )


class Result(Settings):
    format_version: int = FORMAT_VERSION
    test_time: str
    n_prompt: int
    n_gen: int
    n_depth: int
    avg_ns: int
    stddev_ns: int
    avg_ts: Rate
    stddev_ts: Annotated[float, Field(ge=0, lt=1e15)]
    samples_ts: Annotated[list[Rate], Field(min_length=1)]
    read_bandwidth: float | None = None  # bytes a second
    bandwidth_share: float | None = None  # of that, what decoding reached
    verify_ms: dict[int, float] = {}  # by rows
    node_bandwidths: list[float] = []  # of each NUMA node alone, if there are several

    @classmethod
    def timed(cls, settings: Settings, test: Test, seconds: Sequence[float]) -> "Result":
        rates = [(test.prompt + test.generated) / each for each in seconds]
        deviation = statistics.stdev if len(seconds) > 1 else lambda _: 0.0
        return cls(
            **settings.model_dump(),
            test_time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            n_prompt=test.prompt,
            n_gen=test.generated,
            n_depth=test.depth,
            avg_ns=round(1e9 * statistics.mean(seconds)),
            stddev_ns=round(1e9 * deviation(seconds)),
            avg_ts=statistics.mean(rates),
            stddev_ts=deviation(rates),
            samples_ts=rates,
        )

    @property
    def test(self) -> Test:
        return Test(self.n_prompt, self.n_gen, self.n_depth)

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(Settings.model_fields))


def as_json(results: Sequence[Result]) -> str:
    return json.dumps([result.model_dump() for result in results], indent=2)


def save(results: Sequence[Result], path: Path) -> None:
    with atomic_path(path) as partial:
        partial.write_text(as_json(results) + "\n", encoding="utf-8")


def parse(text: str, name: str) -> list[Result]:
    cure = "make it with `spec bench --save FILE`"
    try:
        rows = pydantic.TypeAdapter(list[dict[str, Any]]).validate_json(text)
        if not rows or any(not isinstance(row.get("format_version"), int) for row in rows):
            raise SpecError(f"{name} holds no results of spec bench; {cure}")
        if (newest := max(row["format_version"] for row in rows)) > FORMAT_VERSION:
            raise SpecError(f"{name} has the format version {newest}; upgrade spec")
        return [Result.model_validate(row) for row in rows]
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{part}: " for part in problem["loc"][:1])
        raise SpecError(f"{name} is not a saved benchmark ({where}{problem['msg']}); {cure}") from error
