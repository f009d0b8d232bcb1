"""Runs comparisons in this process. Entrants take short turns, so that a noisy machine slows all alike."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from spec.adaptive.controller import Round
from spec.chat.prompt_file import FilePrompt
from spec.engine.engine import DEFAULT_DRAFT_MAX, PROMPT_ROWS
from spec.engine.generation import Generation, Request
from spec.engine.prompts import encode_text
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


class _Runner:
    """One entrant's engine, on a clock that runs only during its own rounds."""

    def __init__(self, loaded: Loaded, entrant: Entrant | None, slots: int) -> None:
        self._seconds = self._resumed = 0.0
        self.engine = loaded.models.engine(
            loaded.team(entrant.drafter) if entrant else (),
            loaded.controller(entrant.controller if entrant else "fixed"),
            draft_max=(entrant and entrant.depth) or DEFAULT_DRAFT_MAX,
            verification=entrant.verification if entrant else "keyed",
            slots=slots,
            clock=lambda: self._seconds + time.perf_counter() - self._resumed,
        )
        self._rounds: list[tuple[list[Generation], Round]] = []
        self.engine.on_round = lambda replies, round: self._rounds.append((replies, round))
        self._wave: list[Generation] = []
        self._tallies: dict[Generation, _Tally] = {}

    def start(self, wave: Sequence[Job]) -> None:
        self.engine.clear_cache()
        self._seconds, self._tallies = 0.0, defaultdict(_Tally)
        self._wave = [self.engine.prepare(Request(*job, cache_prompt=False)) for job in wave]
        for generation in self._wave:
            self.engine.submit(generation)

    @property
    def running(self) -> bool:
        return any(generation.finish_reason is None for generation in self._wave)

    @property
    def progress(self) -> tuple[int, int]:
        tokens = sum(len(generation.tokens) for generation in self._wave)
        read = 0 if tokens else sum(len(slot.state.tokens) for slot in self.engine.slots)
        return -(-tokens // (_TURN_TOKENS * len(self._wave))), read

    def step(self) -> None:
        self._resumed = time.perf_counter()
        self.engine.step()
        self._seconds += time.perf_counter() - self._resumed
        for generation in self._wave:
            if generation.error:
                raise generation.error
        while self._rounds:
            self._count(*self._rounds.pop())

    def _count(self, replies: list[Generation], round: Round) -> None:
        for generation, lane in zip(replies, round.lanes, strict=True):
            tally, tree = self._tallies[generation], lane.tree
            tally.draft_seconds += sum(run.seconds + run.read_seconds for run in round.runs)
            tally.verify_seconds += round.pass_seconds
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
        job = Job(self.encode(self.render(WARM_UP)), sampling.replace(max_tokens=WARM_UP_TOKENS))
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

    def margin(self, text: Sequence[int]) -> float | None:
        state = self._model.new_state()
        for first in range(0, len(text), PROMPT_ROWS):
            logits = self._model.forward([Segment(state, text[first : first + PROMPT_ROWS], None, 1, True)])
        second, best = np.partition(logits[0][0], -2)[-2:]
        return float(best - second)
