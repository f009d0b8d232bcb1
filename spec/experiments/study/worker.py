"""Carries out units, on this machine or on one of a cluster."""

import gc
import itertools
from typing import Any

from spec.engine.engine import DEFAULT_DRAFT_MAX
from spec.engine.generation import Request
from spec.experiments.records import Record
from spec.experiments.replay.recorder import record
from spec.experiments.replay.trace import Trace
from spec.experiments.results import Difference, Entrant, Reply, Row, Setting
from spec.experiments.study.contest import Contest, Job
from spec.experiments.study.definition import under
from spec.experiments.study.engines import EngineContest
from spec.experiments.study.flags import flags_of
from spec.experiments.study.loaded import Loaded
from spec.experiments.study.plan import Study, Unit, traced_teams
from spec.experiments.study.provenance import machine_facts
from spec.experiments.study.servers import ServerContest
from spec.experiments.study.workloads import Messages, Prompt, digest, padded
from spec.support.errors import ContextOverflowError


class Outcome(Record):
    unit: str
    rows: list[Row]
    traces: list[Trace]
    machines: dict[str, dict[str, Any]]
    sources: dict[str, dict[str, Any]]


def turn_order(entrants: list[Entrant], number: int) -> list[Entrant | None]:
    order = [None, *entrants]
    return order[::-1] if number % 2 else order


def _difference(contest: Contest, prompt: list[int], reply: Reply, plain: Reply) -> Difference | None:
    # Some servers return no ids.
    ours, theirs = (each.ids or contest.encode(each.text) for each in (reply, plain))
    if ours == theirs:
        return None
    position = next(index for index, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
    return Difference(
        position=position, margin=contest.margin(prompt + plain.ids[:position]) if plain.ids else None
    )


class Worker:
    """Keeps one target loaded, and the engines of one setting."""

    def __init__(self, study: Study) -> None:
        self._study, self._definition = study, study.definition
        self._loaded: Loaded | None = None
        self._contests: dict[Setting, Contest] = {}

    def _contest(self, unit: Unit) -> Contest:
        if (setting := unit.setting) not in self._contests:
            self._contests.clear()
            if self._loaded and self._loaded.load != unit.load:
                self._loaded = None
            gc.collect()  # engines refer to themselves, and hold the weights
            if setting.is_server:
                self._contests[setting] = ServerContest(self._definition, setting, unit.entrants)
            else:
                self._loaded = self._loaded or Loaded(self._study, unit.load)
                self._contests[setting] = EngineContest(self._loaded, setting, unit.entrants)
        return self._contests[setting]

    def _job(self, contest: Contest, unit: Unit, prompt: Prompt, messages: Messages) -> Job:
        with under(prompt.place):
            tokens = contest.encode(contest.render(messages))
            if isinstance(contest, EngineContest) and len(tokens) >= contest.context_size:
                raise ContextOverflowError(len(tokens), contest.context_size)
        seed = int(digest(self._definition.seed, prompt.id, len(messages))[:7], 16)
        return Job(tokens, self._definition.sampling_for(unit.setting.temperature, seed))

    def _first_messages(self, contest: Contest, unit: Unit) -> list[Messages]:
        if not (length := unit.setting.context):
            return [prompt.messages for prompt in unit.prompts]
        return [
            padded(prompt.messages, filler, length, lambda messages: contest.encode(contest.render(messages)))
            for prompt, filler in zip(unit.prompts, unit.fillers, strict=True)
        ]

    def _trace(self, unit: Unit, job: Job, plain: Row) -> list[Trace]:
        teams = traced_teams(unit)
        if not (self._definition.trace and teams and self._loaded and plain.reply.rounds):
            return []
        depth = max(DEFAULT_DRAFT_MAX, *(each.depth or 0 for each in unit.entrants))
        request, loaded = Request(*job, cache_prompt=False), self._loaded
        return [record(loaded.models, loaded.team(team), request, depth, plain) for team in teams]

    def run(self, unit: Unit) -> Outcome:
        contest, facts = self._contest(unit), machine_facts()
        if isinstance(contest, EngineContest):
            backend = contest.loaded.model.backend
            facts |= {"backend": backend.name, "threads": backend.threads}
        machine = digest(facts)[:8]
        size = (1 + len(unit.entrants)) * sum(1 + len(prompt.later_turns) for prompt in unit.prompts)
        chats = list(zip(unit.prompts, self._first_messages(contest, unit), strict=True))
        rows, traces, turn = [], [], 0
        while chats:
            order = turn_order(unit.entrants, unit.number + turn)
            wave = [self._job(contest, unit, *chat) for chat in chats]
            replies, following = dict(zip(order, contest.race(order, wave), strict=True)), []
            for index, ((prompt, messages), job) in enumerate(zip(chats, wave, strict=True)):
                plain, rendered = replies[None][index], contest.render(messages)
                for entrant in (None, *unit.entrants):
                    reply = replies[entrant][index]
                    notes = {
                        "flags": flags_of(rendered, reply),
                        "difference": entrant and _difference(contest, job.prompt, reply, plain),
                    }
                    row = Row(
                        unit=unit.id,
                        unit_rows=size,
                        setting=unit.setting,
                        entrant=entrant,
                        order=order.index(entrant),
                        prompt_id=prompt.id,
                        turn=turn,
                        category=prompt.category,
                        prompt=[prompt.messages[-1]["content"], *prompt.later_turns][turn],
                        machine=machine,
                        reply=reply.model_copy(update=notes),
                    )
                    rows.append(row)
                    traces += [] if entrant else self._trace(unit, job, row)
                if turn < len(prompt.later_turns):
                    # Every entrant goes on from plain decoding's reply, so that their prompts stay the same.
                    said = ("assistant", plain.text), ("user", prompt.later_turns[turn])
                    following.append((prompt, [*messages, *({"role": r, "content": c} for r, c in said)]))
            chats, turn = following, turn + 1
        return Outcome(
            unit=unit.id, rows=rows, traces=traces, machines={machine: facts}, sources=contest.sources
        )
