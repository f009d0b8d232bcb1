"""Has the target answer prompts in batches, and keeps its taps."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spec.drafters.drafter import Drafter, DraftJob
from spec.engine.engine import Engine
from spec.engine.generation import Generation, Request
from spec.kernels.stored import Floats
from spec.target.model import Model


class Recording(NamedTuple):
    prompt: Sequence[int]
    reply: list[int]
    taps: Floats  # [all the tokens but the last, layers x width]


class _Recorder(Drafter):
    """As a drafter, it gets the taps of a cached prefix too."""

    name = "recorder"

    def __init__(self, taps: Sequence[int]) -> None:
        self.taps = taps

    def begin(self, memory: list[Floats] | None, prompt: Sequence[int]) -> list[Floats]:
        return memory or []

    def fork(self, memory: list[Floats]) -> list[Floats]:
        return memory.copy()

    def receive(self, memory: list[Floats], first: int, taps: Floats) -> None:
        memory[first:] = taps

    def propose(self, job: DraftJob) -> None:
        """It has no guesses."""


def record(model: Model, requests: Iterable[Request], taps: Sequence[int], slots: int) -> Iterator[Recording]:
    """Yield the requests' recordings, in the order that they finish."""
    engine = Engine(model, [_Recorder(taps)], "fixed", draft_max=0, slots=slots, cache_ram=0)
    waiting = iter(requests)
    running: list[Generation] = []
    while True:
        for request in itertools.islice(waiting, slots - len(running)):
            running.append(engine.prepare(request))
            engine.submit(running[-1])
        if not running:
            return
        engine.step()
        for done in [each for each in running if each.finish_reason]:
            running.remove(done)
            if done.error:
                raise done.error
            assert done.slot is not None
            rows = engine.slots[done.slot].memories[_Recorder.name]
            yield Recording(
                done.request.prompt, done.ids, np.stack(rows) if taps else np.zeros((0, 0), np.float32)
            )
