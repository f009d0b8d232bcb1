"""A sequence's state when its layers are on several devices. Each device holds its own layers'."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

import numpy as np

from spec.kernels.backend import Cache, Recurrent, Snapshots, Span
from spec.kernels.operations import Rope
from spec.kernels.stored import Bytes, Floats

Item = TypeVar("Item")


def local_layer(places: Sequence[str], layer: int) -> tuple[str, int]:
    """A layer's device, and its number among that device's."""
    return places[layer], places[:layer].count(places[layer])


def on_device(place: str, places: Sequence[str], by_layer: Sequence[Item]) -> list[Item]:
    return [item for item, own in zip(by_layer, places, strict=True) if own == place]


class SplitCache:
    def __init__(self, parts: Mapping[str, Cache], places: Sequence[str], seat_bytes: Sequence[int]) -> None:
        self.parts, self._places, self.seat_bytes = parts, places, seat_bytes

    def keep(self, first: int, path: Sequence[int], /) -> None:
        for place in set(self._places):
            self.parts[place].keep(first, path)

    def release(self, first: int, end: int, /) -> None:
        for place in set(self._places):
            self.parts[place].release(first, end)

    def fork(self, seats: int, /) -> "SplitCache":
        parts = {
            place: part.fork(seats if place in self._places else 0) for place, part in self.parts.items()
        }
        return SplitCache(parts, self._places, self.seat_bytes)

    def drop(self, first: int, count: int, seats: int, ropes: Sequence[Rope | None], /) -> None:
        for place in set(self._places):
            self.parts[place].drop(first, count, seats, on_device(place, self._places, ropes))

    def read_layer(self, layer: int, out: Bytes, first: int = 0, /) -> None:
        place, index = local_layer(self._places, layer)
        own = np.empty((len(out), self.parts[place].seat_bytes[index]), np.uint8)
        self.parts[place].read_layer(index, own, first)
        out[:] = np.pad(own, ((0, 0), (0, self.seat_bytes[layer] - own.shape[1])))

    def write_layer(self, layer: int, entries: Bytes, first: int = 0, /) -> None:
        place, index = local_layer(self._places, layer)
        part = self.parts[place]
        part.write_layer(index, np.ascontiguousarray(entries[:, : part.seat_bytes[index]]), first)


class SplitRecurrent:
    def __init__(self, parts: Mapping[str, Recurrent]) -> None:
        self._parts, self.nbytes = parts, sum(part.nbytes for part in parts.values())
        self._joined: Floats | None = None  # handed out, and perhaps written to

    @property
    def parts(self) -> Mapping[str, Recurrent]:
        if (rest := self._joined) is not None:
            self._joined = None
            for values in (part.numpy() for part in self._parts.values()):
                values[:], rest = rest[: len(values)], rest[len(values) :]
        return self._parts

    def keep(self, path: Sequence[int], snapshots: Snapshots, /) -> None:
        for place, part in self.parts.items():
            part.keep(path, _snapshots_on(place, snapshots))

    def copy(self) -> "SplitRecurrent":
        return SplitRecurrent({place: part.copy() for place, part in self.parts.items()})

    def blank(self) -> "SplitRecurrent":
        return SplitRecurrent({place: part.blank() for place, part in self._parts.items()})

    def numpy(self) -> Floats:
        if self._joined is None:
            self._joined = np.concatenate([part.numpy() for part in self._parts.values()])
        return self._joined


def _snapshots_on(place: str, snapshots: Snapshots) -> Snapshots:
    return [(rows, cast(SplitRecurrent, target).parts[place]) for rows, target in snapshots]


def span_on(place: str, span: Span) -> Span:
    recurrent = span.recurrent
    if recurrent and (part := cast(SplitRecurrent, recurrent.state).parts.get(place)):
        recurrent = recurrent._replace(state=part, snapshots=_snapshots_on(place, recurrent.snapshots))
    else:
        recurrent = None
    return span._replace(cache=cast(SplitCache, span.cache).parts[place], recurrent=recurrent)
