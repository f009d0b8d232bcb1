"""A split model's repeated passes. Each is traced once; then each run of one GPU's operations is a graph."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from spec.kernels.backend import CPU, Backend, Forward, Pass
from spec.kernels.split.runner import Located, Runner, Staging
from spec.kernels.split.state import SplitCache, span_on
from spec.kernels.triton.batch import Table
from spec.kernels.triton.graphs import Feed, Shape, own_output, padded_input
from spec.kernels.triton.rowwise import Rows


@dataclass(eq=False)
class Slot:
    """Stands for a value while a pass is traced, and holds it while the pass runs."""

    scored: bool = False  # it has only the scored rows
    value: Any = None


class Instruction(NamedTuple):
    place: str
    operation: Callable[..., Any]
    inputs: list[Slot]
    output: Slot
    spent: list[Slot]  # what nothing reads after it


def _execute(instructions: Sequence[Instruction]) -> None:
    for _, operation, inputs, output, spent in instructions:
        output.value = operation(*(slot.value for slot in inputs))
        for slot in spent:
            slot.value = None


def work_on(place: str, work: Pass) -> Pass:
    """A device without a cache gets no spans."""
    spans = [span_on(place, span) for span in work.spans if place in cast(SplitCache, span.cache).parts]
    return work._replace(spans=spans)


class Recording(Runner):
    """A GPU's rows are padded to the graphs' sizes, and the CPU's are not."""

    def __init__(
        self, devices: Mapping[str, Backend], staging: Mapping[str, Staging], shapes: Mapping[str, Shape]
    ) -> None:
        super().__init__(devices)
        self._staging, self._shapes = staging, shapes
        self._instructions: list[Instruction] = []
        self._steps: list[Callable[[], None]] = []
        # Each device's batch, tokens and scored rows, if it uses them.
        self._given = {place: [Slot(), Slot(), Slot(scored=True)] for place in devices}
        self._used: set[tuple[str, int]] = set()
        self._feeds: dict[str, Feed] = {}
        self._counts = {False: Slot(), True: Slot()}
        self._moves: dict[tuple[Located, str], Located] = {}
        self._inputs: list[Located] = []
        self._outputs: list[Located] = []
        self._tables: dict[str, Table] = {}  # they keep memory alive that the pass uses

    def run(self, place: str, operation: Callable[..., Any], *inputs: Located) -> Located:
        slots = [each.rows for each in inputs]
        output = Slot(any(slot.scored for slot in slots))
        self._instructions.append(Instruction(place, operation, slots, output, []))
        return Located(place, output)

    def live_rows(self, x: Located) -> Located:
        return Located(CPU, self._counts[x.rows.scored])

    def moved(self, x: Located, place: str) -> Located:
        if x.place != place and (x, place) not in self._moves:
            self._moves[x, place] = (
                self._to_host(x) if place == CPU else self._to_gpu(self.moved(x, CPU), place)
            )
        return self._moves.get((x, place), x)

    def _to_host(self, x: Located) -> Located:
        gpu, staging, host = self.gpu(x.place), self._staging[x.place], self.devices[CPU]

        def receive(buffer: Tensor, live: int) -> Any:
            gpu.wait()
            return host.from_numpy(buffer[:live].numpy())

        buffer = self.run(x.place, lambda rows: staging.download("rows", rows.settled()), x)
        return self.run(CPU, receive, buffer, self.live_rows(x))

    def _to_gpu(self, x: Located, place: str) -> Located:
        gpu, staging, host, sizes = (
            self.gpu(place),
            self._staging[place],
            self.devices[CPU],
            self._shapes[place].sizes,
        )
        padded = sizes.scored if x.rows.scored else sizes.rows

        def stage(rows: Any) -> Tensor:
            values = host.to_numpy(rows)
            buffer = staging.to_upload(padded, values.shape[1])
            buffer.numpy()[: len(values)] = values
            return buffer

        buffer = self.run(CPU, stage, x)
        return self.run(place, lambda staged: Rows(gpu, gpu.copy(gpu.empty(*staged.shape), staged)), buffer)

    def trace(self, forward: Forward, work: Pass) -> None:
        def given(part: int, place: str) -> Located:
            self._used.add((place, part))
            return Located(place, self._given[place][part])

        self._inputs = [Located(each.place, Slot()) for each in work.inputs]
        # A GPU's operations may note things on their rows, so each run gets its own handle on an input.
        inputs = [
            x if x.place == CPU else self.run(x.place, functools.partial(Rows, self.gpu(x.place)), x)
            for x in self._inputs
        ]
        outputs = forward(*(functools.partial(given, part) for part in range(3)), *inputs)
        self._outputs = [x if x.place == CPU else self.run(x.place, Rows.settled, x) for x in outputs]
        self._note_spent()

    def _note_spent(self) -> None:
        """What crosses between the host and a graph is kept, since only one side runs again."""
        made_on = {each.output: each.place for each in self._instructions}
        last_reader = {slot: each for each in self._instructions for slot in each.inputs}
        kept = {
            slot for each in self._instructions for slot in each.inputs if made_on.get(slot) != each.place
        }
        for slot in last_reader.keys() - kept - {each.rows for each in self._outputs}:
            last_reader[slot].spent.append(slot)

    def load(self, work: Pass) -> bool:
        """Take a pass's tokens, spans and inputs. False if a table has outgrown its room."""
        self._counts[False].value, self._counts[True].value = len(work.tokens), len(work.scored)
        for place in {place for place, _ in self._used}:
            if place == CPU:
                batch = (
                    self.devices[CPU].batch(work_on(CPU, work).spans, work.ropes)
                    if (CPU, 0) in self._used
                    else None
                )
                values: Sequence[Any] = batch, work.tokens, work.scored
            else:
                table = self._tables[place] = self._shapes[place].table(work_on(place, work))
                if place not in self._feeds:
                    self._feeds[place] = Feed(self.gpu(place), self._shapes[place], table)
                elif not self._feeds[place].load(table):
                    return False
                values = (feed := self._feeds[place]).batch, feed.tokens, feed.scored
            for slot, value in zip(self._given[place], values, strict=True):
                slot.value = value
        for (place, slot), (_, rows) in zip(self._inputs, work.inputs, strict=True):
            if place == CPU:
                slot.value = rows
            elif isinstance(slot.value, torch.Tensor):
                slot.value[: len(rows)] = rows.settled()
            else:
                slot.value = padded_input(rows, self._shapes[place].sizes.rows)
        return True

    def execute(self, work: Pass) -> list[Located]:
        """Run the pass that was loaded: launch by launch until it has been captured."""
        for step in self._steps or [functools.partial(_execute, self._instructions)]:
            step()
        self._given[CPU][0].value = None  # or it would keep the sequences' caches alive
        return [
            Located(
                place, slot.value if place == CPU else own_output(self.gpu(place), slot.value, work, index)
            )
            for index, (place, slot) in enumerate(self._outputs)
        ]

    def capture(self, pools: Mapping[str, Any]) -> "Recording":
        """It must have run once, which compiles the kernels and makes the buffers."""
        for place, run in itertools.groupby(self._instructions, lambda each: each.place):
            step = functools.partial(_execute, list(run))
            self._steps.append(step if place == CPU else self.gpu(place).capture(step, pools[place])[1])
        return self
