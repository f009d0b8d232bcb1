"""The folder that a run writes to, and resumes from."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spec.experiments.replay.trace import TRACE_FOLDER, save_traces
from spec.experiments.results import FACTS_FILE, RESULTS_FILE, Facts, Row, changes, read_facts, whole_rows
from spec.experiments.study.plan import Plan
from spec.experiments.study.worker import Outcome
from spec.experiments.study.workloads import digest
from spec.support.atomic import PARTIAL_SUFFIX, locked_folder, write_text
from spec.support.errors import SpecError

_LOCK_FILE = "run.lock"


def facts_of(plan: Plan, name: str) -> Facts:
    definition = plan.study.definition
    sampling = vars(definition.sampling_for(0.0, 0))
    in_effect = {key: sampling[key] for key in ("top_k", "top_p", "min_p", "repeat_penalty")}
    return Facts(
        name=definition.name or name,
        started=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        units=plan.size(),
        definition=definition.model_dump(mode="json", exclude={"name"}, exclude_none=True)
        | {"sampling": in_effect | definition.sampling},
        prompts_sha256=digest([prompt.model_dump(exclude={"place"}) for prompt in plan.prompts]),
    )


def _lines(rows: Sequence[Row]) -> str:
    # ASCII, so that a kill cannot cut a character in two.
    return "".join(row.model_dump_json(ensure_ascii=True) + "\n" for row in rows)


class RunFolder:
    def __init__(self, path: Path, facts: Facts) -> None:
        self.path, self._facts = path, facts
        self.done: set[str] = set()

    def _require_same(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        for key, before, now in changes(stored, wanted):
            raise SpecError(
                f"{self.path} holds another study: {key} was {before!s:.70}, and is now {now!s:.70}; "
                "restore that, or name a new folder"
            )

    def check(self) -> list[Row]:
        """Fail unless it is unused or holds this study. Returns the rows so far."""
        names = [each.name for each in self.path.iterdir()] if self.path.is_dir() else []
        if FACTS_FILE not in names:
            if self.path.is_file() or any(not name.endswith((_LOCK_FILE, PARTIAL_SUFFIX)) for name in names):
                raise SpecError(f"{self.path} holds something else than a study's results; name a new folder")
            return []
        stored, keys = read_facts(self.path), {"definition", "prompts_sha256"}
        if rows := whole_rows(self.path):
            self._require_same(stored.model_dump(include=keys), self._facts.model_dump(include=keys))
            self._facts = stored.model_copy(update={"name": self._facts.name})
        return rows

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self.check()
        with locked_folder(self.path, _LOCK_FILE):
            rows = self.check()
            self.done = {row.unit for row in rows}
            for folder in (self.path, self.path / TRACE_FOLDER):
                for stale in folder.glob(f"*{PARTIAL_SUFFIX}"):
                    stale.unlink()
            self._save_facts()
            write_text(self.path / RESULTS_FILE, _lines(rows))
            yield

    def _save_facts(self) -> None:
        write_text(self.path / FACTS_FILE, self._facts.model_dump_json(indent=2) + "\n")

    def add(self, outcome: Outcome) -> None:
        """The rows go last: a unit counts as done once they are whole."""
        known = self._facts.sources
        for name in known.keys() & outcome.sources.keys():
            self._require_same({name: known[name]}, {name: outcome.sources[name]})
        merged = {"sources": known | outcome.sources, "machines": self._facts.machines | outcome.machines}
        if (facts := self._facts.model_copy(update=merged)) != self._facts:
            self._facts = facts
            self._save_facts()
        if outcome.traces:
            save_traces(self.path, outcome.unit, outcome.traces)
        with (self.path / RESULTS_FILE).open("ab") as file:
            file.write(_lines(outcome.rows).encode())
            file.flush()
            os.fsync(file.fileno())
        self.done.add(outcome.unit)
