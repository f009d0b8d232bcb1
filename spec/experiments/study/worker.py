"""Carries out units, on this machine or on one of a cluster."""

import gc
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec.engine.generation import Request
from spec.experiments.records import Record
from spec.experiments.replay.recorder import record
from spec.experiments.replay.trace import Trace
from spec.experiments.results import Difference, Entrant, Reply, Row
from spec.experiments.study.contest import Contest, Job
from spec.experiments.study.definition import under
from spec.experiments.study.engines import EngineContest
from spec.experiments.study.flags import flags_of
from spec.experiments.study.loaded import Loaded
from spec.experiments.study.plan import Study
from spec.experiments.study.provenance import machine_facts
from spec.experiments.study.servers import ServerContest
from spec.experiments.study.units import Unit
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


def _differences(
    contest: Contest, job: Job, replies: Sequence[Reply], plain: Reply
) -> list[Difference | None]:
    def position(reply: Reply) -> int | None:
        # Some servers return no ids.
        ours, theirs = (
            each.ids if reply.ids and plain.ids else contest.encode(each.text) for each in (reply, plain)
        )
        return next(
            (index for index, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b), None
        )

    positions, start = list(map(position, replies)), len(job.prompt)
    lengths = {start + at for at in positions if at is not None and plain.ids and at <= len(plain.ids)}
    margins = contest.margins(job.prompt + plain.ids, lengths)
    return [
        None if at is None else Difference(position=at, margin=margins.get(start + at)) for at in positions
    ]


def arrivals(rate: float, count: int, seed: int) -> list[float]:
    """A Poisson process, from its first request on. Every rate has the same one, at another scale."""
    gaps = np.random.default_rng(seed).exponential(1 / rate, count - 1)
    return [0.0, *np.cumsum(gaps).tolist()]


class Worker:
    """Keeps one target loaded, and the engines of one setting."""

    def __init__(self, study: Study) -> None:
        self._study, self._definition = study, study.definition
        self._loaded: Loaded | None = None
        self._contests: dict[tuple[Record, ...], Contest] = {}

    def _contest(self, unit: Unit) -> Contest:
        if (key := (unit.setting, *unit.entrants)) not in self._contests:
            self._contests.clear()
            if self._loaded and self._loaded.load != unit.load:
                self._loaded = None
            gc.collect()  # engines refer to themselves, and hold the weights
            if unit.setting.is_server:
                self._contests[key] = ServerContest(self._definition, unit.setting, unit.entrants)
            else:
                self._loaded = self._loaded or Loaded(self._study, unit.load)
                self._contests[key] = EngineContest(self._loaded, unit.setting, unit.entrants)
        return self._contests[key]

    def _wave(self, contest: Contest, unit: Unit, chats: Sequence[tuple[Prompt, Messages]]) -> list[Job]:
        seed, wave = self._definition.seed if unit.seed is None else unit.seed, []
        for prompt, messages in chats:
            with under(prompt.place):
                tokens = contest.encode(contest.render(messages))
                if isinstance(contest, EngineContest) and len(tokens) >= contest.context_size:
                    raise ContextOverflowError(len(tokens), contest.context_size)
            own_seed = int(digest(seed, prompt.id, len(messages))[:7], 16)
            wave.append(
                Job(tokens, self._definition.sampling_for(unit.setting.temperature, own_seed), messages)
            )
        if not (rate := unit.setting.rate):
            return wave
        return [
            job._replace(arrival=at) for job, at in zip(wave, arrivals(rate, len(wave), seed), strict=True)
        ]

    def _first_messages(self, contest: Contest, unit: Unit) -> list[Messages]:
        if not (length := unit.setting.context):
            return [prompt.messages for prompt in unit.prompts]
        return [
            padded(prompt.messages, filler, length, lambda messages: contest.encode(contest.render(messages)))
            for prompt, filler in zip(unit.prompts, unit.fillers, strict=True)
        ]

    def _trace(self, unit: Unit, job: Job, plain: Row) -> list[Trace]:
        if not (self._loaded and plain.reply.rounds):
            return []
        request, loaded = Request(job.prompt, job.sampling, cache_prompt=False), self._loaded
        return [
            record(loaded.models, loaded.team(team), request, unit.trace_depth, plain) for team in unit.traced
        ]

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
            wave = self._wave(contest, unit, chats)
            replies, following = dict(zip(order, contest.race(order, wave), strict=True)), []
            for index, ((prompt, messages), job) in enumerate(zip(chats, wave, strict=True)):
                plain, rendered = replies[None][index], contest.render(messages)
                others = [replies[entrant][index] for entrant in unit.entrants]
                differences = [None, *_differences(contest, job, others, plain)]
                for entrant, difference in zip((None, *unit.entrants), differences, strict=True):
                    reply = replies[entrant][index]
                    notes = {"flags": flags_of(rendered, reply), "difference": difference}
                    row = Row(
                        unit=unit.id,
                        unit_rows=size,
                        setting=unit.setting,
                        entrant=entrant,
                        order=order.index(entrant),
                        prompt_id=prompt.id,
                        turn=turn,
                        seed=unit.seed,
                        prompt=prompt.said[turn],
                        machine=machine,
                        reply=reply.model_copy(update=notes),
                        **prompt.labels(turn),
                    )
                    rows.append(row)
                    traces += [] if entrant else self._trace(unit, job, row)
                if turn < len(prompt.later_turns):
                    # Every entrant goes on from plain decoding's reply, so that their prompts stay the same.
                    said = ("assistant", plain.text), ("user", prompt.later_turns[turn])
                    following.append((prompt, [*messages, *({"role": r, "content": c} for r, c in said)]))
            chats, turn = following, turn + 1
        rows = rows if unit.entrants else []  # it ran only for its traces
        return Outcome(
            unit=unit.id, rows=rows, traces=traces, machines={machine: facts}, sources=contest.sources
        )
