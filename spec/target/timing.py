"""Times passes over random tokens. Nothing is sampled or drafted."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spec.support.errors import SpecError
from spec.support.host import available_memory
from spec.support.text import byte_size
from spec.target.model import Model, Segment

CURVE_ROWS = (1, 2, 4, 8, 16, 32)
_CURVE_REPEATS = 3
# Well past any processor's cache.
_PROBE_BYTES, _PROBE_BYTES_EACH = 1 << 30, 1 << 26  # the second is for each thread


class Test(NamedTuple):
    prompt: int
    generated: int
    depth: int = 0  # tokens of context before it

    @property
    def name(self) -> str:
        parts = [f"{label}{count}" for label, count in (("pp", self.prompt), ("tg", self.generated)) if count]
        return "+".join(parts) + (f" @ d{self.depth}" if self.depth else "")


class Timer:
    """`batch` is the most rows of a prompt in one pass."""

    def __init__(self, model: Model, batch: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._model, self._batch, self._clock = model, batch, clock
        self._state = model.new_state()
        self._random = random.Random(0)

    def _pass(self, rows: int, scored: int, drafted: bool = False) -> None:
        tokens = self._random.choices(range(len(self._model.vocabulary)), k=rows)
        self._model.score([Segment(self._state, tokens, scored=scored, certain=not drafted)])
        if drafted:
            self._state.commit(range(rows))

    def _run(self, test: Test) -> float:
        """Time a test, in seconds. The context is brought to the test's depth first, untimed."""
        needed = (sum(test) - len(self._state.tokens)) * self._model.cache_bytes_per_token
        if needed > (free := available_memory()):
            raise SpecError(
                f"{test.name} needs {byte_size(needed)} more for its cache, but only {byte_size(free)} is "
                "available; use fewer tokens, or -ctk q8_0 -ctv q8_0"
            )
        self._state.truncate(test.depth)
        while missing := test.depth - len(self._state.tokens):
            self._pass(min(missing, self._batch), 0)
        self._state.mark([test.depth])
        start = self._clock()
        for left in range(test.prompt, 0, -self._batch):
            self._pass(min(left, self._batch), int(left <= self._batch))
        for _ in range(test.generated):
            self._pass(1, 1)
        return self._clock() - start

    def samples(self, test: Test, repeats: int, warm_up: bool) -> list[float]:
        if warm_up:
            self._run(Test(min(test.prompt, self._batch), min(test.generated, 2), test.depth))
        return [self._run(test) for _ in range(repeats)]

    def verify(self, rows: int) -> float:
        """Time a draft's pass. Unlike a prompt's rows, all need logits, and they are committed afterwards."""
        self._state.truncate(0)
        self._state.mark([])
        start = self._clock()
        self._pass(rows, rows, drafted=rows > 1)
        return self._clock() - start

    def verify_curve(self) -> dict[int, float]:
        turns = [[self.verify(rows) for rows in CURVE_ROWS] for _ in range(_CURVE_REPEATS)]
        return dict(zip(CURVE_ROWS, map(statistics.median, zip(*turns, strict=True)), strict=True))


def sweep_tests(context: int, batch: int, generated: int | None) -> Iterator[Test]:
    """A sweep's tests: at each depth, a reply and then the batch that leads to the next depth."""
    for depth in range(0, context, batch):
        rows = min(batch, context - depth)
        yield Test(0, min(generated or max(batch // 4, 1), context - depth), depth)
        yield Test(rows, 0, depth)


def bytes_per_token(model: Model, depth: int) -> int:
    """What decoding reads: not the unused experts, nor an embedding table unless it is the head too."""
    tensors, experts = model.file.tensors, model.config.experts
    total = depth * model.cache_bytes_per_token + model.config.recurrent_bytes
    total += min(depth, model.config.window) * model.new_state().sliding_token_bytes
    for name, tensor in tensors.items():
        size = model.backend.memory_for(tensor)
        if experts and name.endswith("_exps.weight"):
            total += size * experts.routing.used // experts.count
        elif not model.file.only_looked_up(name):
            total += size
    return total


def _probe_bytes(model: Model) -> int:
    """0 if there is no room for enough."""
    size = min(max(_PROBE_BYTES, model.backend.threads * _PROBE_BYTES_EACH), available_memory() // 2)
    return size if size > 1 << 26 else 0


def read_bandwidth(model: Model) -> float | None:
    """Memory's speed in bytes a second, on the model's own threads."""
    return model.backend.read_bandwidth(size) if (size := _probe_bytes(model)) else None


def node_bandwidths(model: Model) -> list[float]:
    """The same for each NUMA node alone, if the weights are spread over several."""
    return model.backend.node_bandwidths(size) if (size := _probe_bytes(model)) else []
