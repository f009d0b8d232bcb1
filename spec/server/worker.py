"""The engine's thread. Others hand it work through a queue, and read the snapshots that it publishes."""

import itertools
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from spec.engine.engine import Engine
from spec.engine.generation import Generation
from spec.engine.slots import Slot
from spec.server.errors import HttpError
from spec.support.errors import first_line
from spec.support.plugins import blame

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_task_numbers = itertools.count()


class Progress(NamedTuple):
    """A reply at the end of a round."""

    timings: dict[str, float]
    read: int = 0  # tokens of the prompt
    tokens: int = 0
    finished: bool = False
    prompt_cache: dict[str, int | str] | None = None
    speculation: dict[str, float | str | None] | None = None  # once it is finished

    @property
    def report(self) -> dict[str, Any]:
        """What every whole response ends with."""
        return {"timings": self.timings, "prompt_cache": self.prompt_cache}


@dataclass(eq=False)
class Task:
    generation: Generation
    index: int  # among its request's replies
    number: int = field(default_factory=_task_numbers.__next__)
    progress: Progress = field(default_factory=lambda: Progress({}))
    shared_a_pass: bool = False
    # Both are called on the engine's thread.
    on_progress: Callable[[], None] = lambda: None
    on_finish: Callable[[], None] = lambda: None


class Observer(Protocol):
    def advanced(self, task: Task, before: Progress) -> None:
        """Called on the engine's thread, before the client hears of it."""


class Worker:
    def __init__(self, engine: Engine, max_queue: int, observers: Sequence[Observer]) -> None:
        self.engine = engine
        self.latest: dict[int, Task] = {}  # by slot
        self.passes = self.busy_slot_passes = 0
        self.explanation = engine.controller.explain()
        self._capacity = len(engine.slots) + max_queue
        self._observers = observers
        self._tasks: list[Task] = []  # replaced, never changed in place, and only under the lock
        self._lock = threading.Lock()
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._deferred: list[tuple[Slot, Callable[[Slot], Any], Future[Any]]] = []
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return sum(task.generation.slot is None for task in self._tasks)

    def is_busy(self) -> bool:
        return bool(self._tasks)

    def require_room(self, replies: int) -> None:
        if len(self._tasks) + replies > self._capacity:
            limit = self._capacity - len(self.engine.slots)
            raise HttpError(
                503, f"the queue holds {limit} replies and has no room; try again later, or raise --max-queue"
            )

    def submit(self, tasks: Sequence[Task]) -> None:
        with self._lock:
            self.require_room(len(tasks))
            self._tasks = [*self._tasks, *tasks]

        def enter() -> None:
            for task in tasks:
                self.engine.submit(task.generation)

        self._commands.put(enter)

    def when_idle(self, slot: int, action: Callable[[Slot], Result]) -> Future[Result]:
        """Act on a slot, on the engine's thread, as soon as it is free."""
        future: Future[Result] = Future()
        self._commands.put(lambda: self._deferred.append((self.engine.slots[slot], action, future)))
        return future

    def abandon(self) -> None:
        """End every reply with an error."""

        def fail() -> None:
            for task in self._tasks:
                task.generation.fail(HttpError(503, "the server is shutting down; try again later"))

        self._commands.put(fail)

    def stop(self) -> None:
        self._commands.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            while not self._commands.empty() or not (self._tasks or self._deferred):
                if (command := self._commands.get()) is None:
                    return
                command()
            self._act_on_idle_slots()
            try:
                self.engine.step()
            except Exception as error:  # the engine has failed the replies that were in the pass
                log.error("a pass failed: %s", blame(error) or first_line(error))
            self._publish()

    def _act_on_idle_slots(self) -> None:
        deferred, self._deferred = self._deferred, []
        for slot, action, future in deferred:
            if slot.busy:
                self._deferred.append((slot, action, future))
            elif future.set_running_or_notify_cancel():
                try:
                    future.set_result(action(slot))
                except Exception as error:
                    future.set_exception(error)

    def _gain(self, task: Task) -> float | None:
        """An estimate of the reply's speed over plain decoding's, if it had the passes to itself."""
        numbers = task.generation.statistics
        plain = self.engine.controller.plain_seconds(len(task.generation.request.prompt) + numbers.tokens / 2)
        return None if plain is None or task.shared_a_pass else plain * numbers.tokens_per_second or None

    def _publish(self) -> None:
        changed = [
            task for task in self._tasks if task.generation.slot is not None or task.generation.finish_reason
        ]
        self.passes += bool(changed)
        in_slots = sum(task.generation.slot is not None for task in changed)
        self.busy_slot_passes += in_slots
        for task in changed:
            task.shared_a_pass |= in_slots > 1
            generation, before = task.generation, task.progress
            finished, read = generation.finish_reason is not None, 0
            if (
                generation.slot is not None
                and (slot := self.engine.slots[generation.slot]).generation is generation
            ):
                self.latest[slot.index] = task
                read = min(len(slot.state.tokens), len(generation.request.prompt))
            if finished:
                self.explanation = self.engine.controller.explain()
                with self._lock:
                    self._tasks = [other for other in self._tasks if other is not task]
            numbers = generation.statistics
            task.progress = Progress(
                numbers.timings(),
                max(read, before.read),
                len(generation.tokens),
                finished,
                numbers.prompt_cache(),
                {"gain": self._gain(task), "reason": self.explanation} if finished else None,
            )
            for observer in self._observers:
                observer.advanced(task, before)
        for task in changed:
            (task.on_finish if task.progress.finished else task.on_progress)()
