"""Runs comparisons in this process. Entrants take short turns, so that a noisy machine slows all alike."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from spec.adaptive.controller import Lane, Round
from spec.chat.prompt_file import FilePrompt
from spec.engine.engine import DEFAULT_DRAFT_MAX, PROMPT_ROWS
from spec.engine.generation import Generation, Request
from spec.engine.prompts import encode_text
from spec.engine.rules import KEYED
from spec.experiments.results import CALIBRATION_BINS, Entrant, Reply, Setting
from spec.experiments.study.contest import WARM_UP, WARM_UP_TOKENS, Job
from spec.experiments.study.loaded import Loaded
from spec.experiments.study.workloads import Messages
from spec.target.model import Segment

# An entrant keeps its turn this long. Changing at every round would evict small models from the CPU's cache.
_TURN_TOKENS = 8


@dataclass
class _Tally:
    draft_seconds: float = 0.0
    verify_seconds: float = 0.0
    calibration: dict[int, tuple[int, float, int]] = field(default_factory=dict)
    tried: Counter[int] = field(default_factory=Counter)
    emitted: list[int] = field(default_factory=list)


def _positions_tried(lane: Lane) -> int:
    """How many of a round's tokens were compared with a verified guess."""
    continued = {lane.tree.parents[node] for node in lane.chosen}
    return sum(node in continued for node, _ in lane.outcomes())


class _Runner:
    """One entrant's engine, on a clock that runs only during its own rounds."""

    def __init__(self, loaded: Loaded, entrant: Entrant | None, slots: int) -> None:
        self._seconds = self._resumed = 0.0
        self.engine = loaded.models.engine(
            loaded.team(entrant.drafter) if entrant else (),
            loaded.controller(entrant.controller if entrant else "fixed"),
            draft_max=(entrant and entrant.depth) or DEFAULT_DRAFT_MAX,
            verification=loaded.rule(entrant.verification) if entrant else KEYED,
            slots=slots,
            clock=lambda: self._seconds + time.perf_counter() - self._resumed,
        )
        self._rounds: list[tuple[list[Generation], Round]] = []
        self.engine.on_round = lambda replies, round: self._rounds.append((replies, round))
        self._wave: dict[Generation, Job] = {}
        self._coming: deque[tuple[Generation, float]] = deque()  # with their times of arrival
        self._ended: dict[Generation, float] = {}
        self._tallies: dict[Generation, _Tally] = {}

    def start(self, wave: Sequence[Job]) -> None:
        self.engine.clear_cache()
        self._seconds, self._tallies = 0.0, defaultdict(_Tally)
        self._wave = {
            self.engine.prepare(Request(job.prompt, job.sampling, cache_prompt=False)): job for job in wave
        }
        self._coming = deque((generation, job.arrival or 0.0) for generation, job in self._wave.items())
        self._ended = {}

    def _admit(self) -> None:
        """While it is idle, its clock jumps to the next arrival."""
        if self._coming and len(self._coming) + len(self._ended) == len(self._wave):
            self._seconds = max(self._seconds, self._coming[0][1])
        while self._coming and self._coming[0][1] <= self._seconds:
            self.engine.submit(self._coming.popleft()[0])

    @property
    def running(self) -> bool:
        return any(generation.finish_reason is None for generation in self._wave)

    @property
    def progress(self) -> tuple[int, int]:
        tokens = sum(len(generation.tokens) for generation in self._wave)
        read = 0 if tokens else sum(len(slot.state.tokens) for slot in self.engine.slots)
        return -(-tokens // (_TURN_TOKENS * len(self._wave))), read

    def step(self) -> None:
        self._admit()
        self._resumed = time.perf_counter()
        self.engine.step()
        self._seconds += time.perf_counter() - self._resumed
        for generation in self._wave:
            if generation.error:
                raise generation.error
            if generation.finish_reason:
                self._ended.setdefault(generation, self._seconds)
        while self._rounds:
            self._count(*self._rounds.pop())

    def _count(self, replies: list[Generation], round: Round) -> None:
        for generation, lane in zip(replies, round.lanes, strict=True):
            tally, tree = self._tallies[generation], lane.tree
            tally.draft_seconds += sum(run.seconds + run.read_seconds for run in round.runs)
            tally.verify_seconds += round.pass_seconds
            tally.tried[_positions_tried(lane)] += 1
            tally.emitted.append(len(lane.emitted))
            for node, token in lane.outcomes():
                if children := tree.children[node].values():
                    chance = tree.chances[best := max(children, key=tree.chances.__getitem__)]
                    tenth = min(int(chance * CALIBRATION_BINS), CALIBRATION_BINS - 1)
                    guesses, chances, hits = tally.calibration.get(tenth, (0, 0.0, 0))
                    tally.calibration[tenth] = (
                        guesses + 1,
                        chances + chance,
                        hits + (tree.tokens[best] == token),
                    )

    def reply(self, generation: Generation) -> Reply:
        numbers, tally = generation.statistics, self._tallies[generation]
        return Reply(
            text=generation.text,
            ids=generation.ids,
            tokens=numbers.tokens,
            finish_reason=str(generation.finish_reason),
            prompt_tokens=len(generation.request.prompt),
            first_token_seconds=numbers.prompt_seconds,
            decode_seconds=numbers.seconds,
            busy_seconds=self._seconds / len(self._wave),
            rounds=numbers.rounds,
            drafted=numbers.drafted,
            accepted=numbers.accepted,
            depths=dict(sorted(numbers.depths.items())),
            accepted_lengths=dict(sorted(numbers.accepted_lengths.items())),
            waited_seconds=self._wave[generation].waited(
                self._ended[generation], numbers.prompt_seconds + numbers.seconds
            ),
            **vars(tally),
        )

    def finish(self) -> list[Reply]:
        self.engine.clear_cache()
        return [self.reply(generation) for generation in self._wave]


class EngineContest:
    """Only controllers keep what they learn from prompt to prompt, as they do in a server."""

    def __init__(self, loaded: Loaded, setting: Setting, entrants: Sequence[Entrant]) -> None:
        self.loaded, self._model = loaded, loaded.model
        self._runners = {each: _Runner(loaded, each, setting.concurrency) for each in (None, *entrants)}
        self.sources, self.context_size = loaded.sources, self._runners[None].engine.context_size
        sampling = loaded.study.definition.sampling_for(setting.temperature, 0)
        job = Job(self.encode(self.render(WARM_UP)), sampling.replace(max_tokens=WARM_UP_TOKENS), WARM_UP)
        self.race([*self._runners], [job] * setting.concurrency)

    def render(self, messages: Messages) -> str:
        return FilePrompt("", messages).render(self._model, self.loaded.study.definition.chat_template_kwargs)

    def encode(self, text: str) -> list[int]:
        return encode_text(self._model, text, self._model.config.context_length)

    def race(self, order: Sequence[Entrant | None], wave: Sequence[Job]) -> list[list[Reply]]:
        runners = [self._runners[each] for each in order]
        for runner in runners:
            runner.start(wave)
        while running := [runner for runner in runners if runner.running]:
            min(running, key=lambda runner: runner.progress).step()
        return [runner.finish() for runner in runners]

    def margins(self, text: Sequence[int], lengths: Collection[int]) -> dict[int, float]:
        state, margins = self._model.new_state(), {}
        for length in sorted(lengths):
            for first in range(len(state.tokens), length, PROMPT_ROWS):
                rows = text[first : min(first + PROMPT_ROWS, length)]
                logits = self._model.forward([Segment(state, rows, None, 1, True)])
            second, best = np.partition(logits[0][0], -2)[-2:]
            margins[length] = float(best - second)
        return margins
