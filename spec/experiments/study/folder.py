"""The folder that a run writes to, and resumes from."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spec.experiments.records import DamagedError
from spec.experiments.replay.evaluation import REPLAY_FILE
from spec.experiments.replay.trace import TRACE_FOLDER, TraceKey, save_traces, trace_files, traces_in
from spec.experiments.results import FACTS_FILE, RESULTS_FILE, Facts, Row, changes, read_facts, whole_rows
from spec.experiments.study.freshness import changed_sources, sort_rows
from spec.experiments.study.plan import Plan
from spec.experiments.study.provenance import READS
from spec.experiments.study.units import Missing, Unit
from spec.experiments.study.worker import Outcome
from spec.experiments.study.workloads import digest
from spec.support.atomic import PARTIAL_SUFFIX, is_in_use, locked_folder, write_text
from spec.support.errors import SpecError

log = logging.getLogger(__name__)

OUTDATED_FILE = "outdated.jsonl"
_LOCK_FILE = "run.lock"
# The keys that may change from run to run. Any other would change every cell.
_FREE_KEYS = ("grid", "workload", "drafters", "trace", "api_key_variable", "preset")


def facts_of(plan: Plan, name: str) -> Facts:
    definition = plan.study.definition
    sampling = vars(definition.sampling_for(0.0, 0))
    in_effect = {key: sampling[key] for key in ("top_k", "top_p", "min_p", "repeat_penalty")}
    hashed = {"id", "category", "messages", "later_turns"}
    return Facts(
        name=definition.name or name,
        started=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        units=plan.size(),
        definition=definition.model_dump(mode="json", exclude={"name"}, exclude_none=True)
        | {"sampling": in_effect | definition.sampling},
        prompts_sha256=digest([prompt.model_dump(include=hashed) for prompt in plan.prompts]),
    )


def _lines(rows: Sequence[Row]) -> str:
    # ASCII, so that a kill cannot cut a character in two.
    return "".join(row.model_dump_json(ensure_ascii=True) + "\n" for row in rows)


def _append(path: Path, rows: Sequence[Row]) -> None:
    with path.open("ab") as file:
        file.write(_lines(rows).encode())
        file.flush()
        os.fsync(file.fileno())


def _shared(definition: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in definition.items() if key not in _FREE_KEYS}


class RunFolder:
    def __init__(self, path: Path, plan: Plan, name: str) -> None:
        self.path, self._plan, self._facts = path, plan, facts_of(plan, name)
        self._warned: set[str] = set()

    def stored(self) -> tuple[Facts, list[Row]]:
        """Fails unless the folder is unused, or holds cells that this study's can stand beside."""
        if not is_in_use(self.path, FACTS_FILE, "a study's results"):
            return self._facts, []
        facts = read_facts(self.path)
        if not (rows := whole_rows(self.path)):
            return self._facts, []
        for key, before, now in changes(_shared(facts.definition), _shared(self._facts.definition)):
            raise SpecError(
                f"{self.path} holds another study: {key} was {before!s:.70}, and is now {now!s:.70}; "
                "restore that, or name a new folder"
            )
        # Release 53c5032 has the names only in the definition.
        return facts.model_copy(
            update={"drafters": facts.drafters or facts.definition.get("drafters", {})}
        ), rows

    def _prune_traces(self, rows: Sequence[Row]) -> dict[TraceKey, int]:
        """Remove those that are damaged or belong to no row. Returns the others' depths."""
        wanted, depths = set(map(TraceKey.of, rows)), dict[TraceKey, int]()
        for unit, path in trace_files(self.path).items():
            try:
                traces = traces_in(path)
            except DamagedError:
                log.warning("%s is damaged, and is recorded again", path)
                traces = []
            if not (kept := [each for each in traces if each.key in wanted]):
                path.unlink()
            elif len(kept) < len(traces):
                save_traces(self.path, unit, kept)
            depths |= {each.key: max(each.depth, depths.get(each.key, 0)) for each in kept}
        return depths

    def _bring_up_to_date(self, stored: Facts, rows: Sequence[Row]) -> tuple[list[Row], Facts]:
        """The facts may be saved only after this, or a kill could leave old rows under new hashes."""
        changed = changed_sources(self._plan, stored.sources) if rows else {}
        kept, outdated = sort_rows(self._plan, stored, rows, changed)
        if outdated:
            log.info("Moving %d rows that are out of date to %s", len(outdated), OUTDATED_FILE)
            _append(self.path / OUTDATED_FILE, outdated)
            (self.path / REPLAY_FILE).unlink(missing_ok=True)
        if unlisted := sum(not row.listed for row in kept):
            log.info("Keeping %d rows that the study no longer lists, but not in the report", unlisted)
        if rows:
            write_text(self.path / RESULTS_FILE, _lines(kept))
        study, named = self._plan.study, {name for cell in self._plan.cells for name in cell.entrant.team}
        carried = {
            "started": stored.started,
            "machines": stored.machines,
            "sources": {name: facts for name, facts in stored.sources.items() if name not in changed},
            "drafters": stored.drafters | {name: study.source_of(name) for name in sorted(named)},
        }
        return kept, self._facts.model_copy(update=carried)

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[int, int, Iterator[Unit]]]:
        """Yields how many comparisons are done and missing, and the missing ones."""
        with locked_folder(self.path, _LOCK_FILE):
            for folder in (self.path, self.path / TRACE_FOLDER):
                for stale in folder.glob(f"*{PARTIAL_SUFFIX}"):
                    stale.unlink()
            rows, facts = self._bring_up_to_date(*self.stored())
            missing = Missing(self._plan, rows, self._prune_traces(rows))
            done = len({row.unit for row in rows if row.listed})
            self._facts = facts.model_copy(update={"units": done + missing.comparisons})
            self._save_facts()
            if not rows:
                write_text(self.path / RESULTS_FILE, "")
            yield done, len(missing), missing.units({*(row.unit for row in rows), *trace_files(self.path)})

    def _save_facts(self) -> None:
        write_text(self.path / FACTS_FILE, self._facts.model_dump_json(indent=2) + "\n")

    def _merged(self, name: str, now: dict[str, Any]) -> dict[str, Any]:
        """The first hash stays, so that the next run sees a file that has changed since."""
        known = self._facts.sources.get(name, {})
        for key in (each for each in now if known.get(each, now[each]) != now[each]):
            if not key.startswith(READS):  # a plug-in may write to a file that it is given
                raise SpecError(
                    f"{name} has changed during the run ({key}); run the same command again, "
                    "or if it differs between machines, make them alike"
                )
            if key not in self._warned:
                log.warning(
                    "%s %s, which has changed during the run; the next run repeats its cells", name, key
                )
                self._warned.add(key)
        return now | known

    def add(self, outcome: Outcome) -> None:
        """The rows go last: a unit counts as done once they are whole."""
        sources = self._facts.sources | {
            name: self._merged(name, now) for name, now in outcome.sources.items()
        }
        merged = {"sources": sources, "machines": self._facts.machines | outcome.machines}
        if (facts := self._facts.model_copy(update=merged)) != self._facts:
            self._facts = facts
            self._save_facts()
        if outcome.traces:
            save_traces(self.path, outcome.unit, outcome.traces)
        _append(self.path / RESULTS_FILE, outcome.rows)
