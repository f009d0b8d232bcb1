"""Predicts a pass's time.

Each group takes the longer of reading its weights and doing its arithmetic, and on a GPU its launches too.
Of two things that run at once, only the longer counts.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from spec.kernels.backend import CPU
from spec.target.placement.hardware import Hardware, Rate, Work
from spec.target.placement.launches import launches_of
from spec.target.placement.options import DENSE
from spec.target.placement.sizes import (
    ATTENTION,
    EMBEDDING,
    EXPERTS,
    FFN,
    OUTPUT,
    Group,
    ModelSizes,
)

# ik_llama.cpp's bar too. Below it, a copy's fixed costs would outweigh whatever this model predicts.
LEAST_COPIED_ROWS = 32
MOST_COPIED_ROWS = 1 << 15
_USUAL_ROWS = 256  # at which arithmetic is timed
_RARE = 0.05  # a type with less than this share of the weights is not timed

Places = Mapping[Group, str]
Seconds = dict[tuple[str, str], float]  # by device and by what it waits for
CopyFrom = Mapping[str, int | None]  # the rows from which each kind of weights is copied
MEMORY, ARITHMETIC, LINK, LAUNCHES = "memory", "arithmetic", "link", "launches"


def copy_kind(group: Group) -> str:
    return EXPERTS if group.kind == EXPERTS else DENSE


def _router_place(places: Places, experts: Group) -> str:
    """The CPU's experts are routed where their layer's shared expert, or else its mixer, is."""
    if places[experts] != CPU:
        return places[experts]
    return places.get(Group(experts.layer, FFN)) or places[Group(experts.layer, ATTENTION)]


def _total(seconds: Seconds) -> float:
    return sum(seconds.values())


def _in_turn(parts: Iterable[Seconds]) -> Seconds:
    total = defaultdict[tuple[str, str], float](float)
    for part in parts:
        for key, seconds in part.items():
            total[key] += seconds
    return total


def _at_once(*parts: Seconds) -> Seconds:
    return max(parts, key=_total)


class Speeds:
    def __init__(self, sizes: ModelSizes, hardware: Hardware, main_gpu: str) -> None:
        self._sizes, self._config, self._devices, self._main = sizes, sizes.config, hardware.devices, main_gpu
        self._gpus, self._break_even = hardware.gpus, dict[str, int | None]()
        self._types = {group: sizes.main_type(group) for group in sizes.groups}
        self._parameters = {
            g: sum(tensor.size for tensor in each.values()) for g, each in sizes.groups.items()
        }
        shares = Counter[str]()
        for group, name in self._types.items():
            shares[name] += round(self._read_bytes(group, 1)) * (group.kind != EMBEDDING)
        usual = shares.most_common(1)[0][0]
        self._types = {
            g: name if shares[name] >= _RARE * shares.total() else usual for g, name in self._types.items()
        }

    def _share(self, group: Group) -> float:
        """The share of a group's weights that one row uses."""
        experts = self._config.experts
        return experts.routing.used / experts.count if experts and group.kind == EXPERTS else 1.0

    def _read_bytes(self, group: Group, rows: int) -> float:
        """What a pass reads of a group, if rows choose their experts evenly and independently."""
        return self._sizes.weights[group] * (1 - (1 - self._share(group)) ** rows)

    def _rate(self, place: str, group: Group) -> Rate:
        config, experts = self._config, self._config.experts
        inner = experts.width * experts.routing.used if experts else config.mlp_width
        rows = max(round(_USUAL_ROWS * self._share(group)), 8)
        return self._devices[place].rate(Work(self._types[group], config.width, inner, rows))

    def _product(self, place: str, group: Group, rows: int) -> Seconds:
        rate = self._rate(place, group)
        arithmetic = 2 * self._parameters[group] * self._share(group) * rows / rate.operations
        seconds, cause = max((self._read_bytes(group, rows) / rate.bytes, MEMORY), (arithmetic, ARITHMETIC))
        return {(place, cause): seconds}

    def _launches(self, place: str, group: Group) -> Seconds:
        if place == CPU or not (count := launches_of(self._sizes, group)):
            return {}
        return {(place, LAUNCHES): count * self._gpus[place].launch}

    def _crossing(self, source: str, place: str, rows: int) -> Seconds:
        """Rows go from one device to another, which is half a round trip."""
        if source == place:
            return {}
        gpu = self._gpus[name := source if place == CPU else place]
        return {(name, LINK): gpu.round_trip / 2 + 4 * rows * self._config.width / gpu.link}

    def _copy(self, size: int) -> Seconds:
        return {(self._main, LINK): size / self._gpus[self._main].link}

    def _state(self, place: str, layer: int, rows: int, context: int) -> Seconds:
        sizes, heads = self._sizes, self._sizes.cached_heads(layer)
        context = sizes.read_tokens(layer, context)
        size = sizes.token_bytes(layer, place != CPU) * context + 2 * sizes.state_bytes(layer)
        operations = 2 * sizes.state_bytes(layer) or 4 * heads.query * heads.size * context
        reading = size / self._rate(place, Group(layer, ATTENTION)).bytes
        arithmetic = rows * operations / self._devices[place].attention_rate(heads)
        seconds, cause = max((reading, MEMORY), (arithmetic, ARITHMETIC))
        return {(place, cause): seconds}

    def _rows(self, group: Group, rows: int) -> int:
        """Past the last mixer, only the last row is needed."""
        past = group.kind == OUTPUT or (group.layer == self._config.layers - 1 and group.kind != ATTENTION)
        return 1 if past else rows

    def _layer(
        self, layer: int, places: Places, rows: int, context: int, copy_from: CopyFrom, source: str
    ) -> tuple[Seconds, str]:
        """A layer's time if its rows come from `source`, and where they end up."""
        groups = [g for kind in (ATTENTION, FFN, EXPERTS, OUTPUT) if (g := Group(layer, kind)) in places]
        least = {g: copy_from.get(copy_kind(g)) or math.inf for g in groups if places[g] == CPU}
        copied = [g for g in least if self._rows(g, rows) >= least[g]]
        runs_on = {g: self._main if g in copied else places[g] for g in groups}
        work = {g: self._product(runs_on[g], g, self._rows(g, rows)) for g in groups}
        parts = [self._copy(self._sizes.weights[g]) for g in copied if g.kind != EXPERTS]
        if context and (mixer := Group(layer, ATTENTION)) in places:
            parts.append(self._state(places[mixer], layer, rows, context))

        experts = Group(layer, EXPERTS)
        if runs_on.get(experts) == CPU and (gpu := _router_place(runs_on, experts)) != CPU:
            # The GPU routes, and runs the shared expert while the rows are with the CPU's experts.
            work[experts] = _at_once(work[experts], work.pop(Group(layer, FFN), {}))
            parts += 2 * [self._crossing(gpu, CPU, self._rows(experts, rows))]
            runs_on[experts] = gpu
        for group, seconds in work.items():
            place = runs_on[group]
            parts += [
                self._crossing(source, place, self._rows(group, rows)),
                seconds,
                self._launches(place, group),
            ]
            source = place
        # Experts are copied a layer ahead. That is before they are routed, so all of them go.
        ahead = self._copy(self._sizes.weights[experts]) if experts in copied else {}
        return _at_once(_in_turn(parts), ahead), source

    def of_pass(self, places: Places, rows: int, context: int, copy_from: CopyFrom) -> Seconds:
        """A prompt's rows, or one row of decoding. `context` is the mean that they attend to, if any."""
        layers, source = [], places[Group(0, ATTENTION)]
        for layer in range(self._config.layers + 1):
            seconds, source = self._layer(layer, places, rows, context, copy_from, source)
            layers.append(seconds)
        return _in_turn(layers)

    def break_even(self, kind: str) -> int | None:
        """The fewest rows from which copying such weights to the GPU beats leaving them, if there are any."""
        if kind not in self._break_even:
            self._break_even[kind] = self._least_rows(kind)
        return self._break_even[kind]

    def _least_rows(self, kind: str) -> int | None:
        groups = [
            g for g in self._sizes.groups if copy_kind(g) == kind and 0 <= g.layer < self._config.layers
        ]
        places = dict.fromkeys(self._sizes.groups, self._main) | dict.fromkeys(groups, CPU)

        def gain(rows: int) -> float:
            if kind == EXPERTS:  # what they overlap with is in the rest of their layers
                kept, copied = (self.of_pass(places, rows, 0, {kind: least}) for least in (None, 2))
            else:
                kept = _in_turn(self._product(CPU, g, rows) for g in groups)
                copied = _in_turn(
                    self._copy(self._sizes.weights[g])
                    | self._product(self._main, g, rows)
                    | self._launches(self._main, g)
                    for g in groups
                )
            return _total(kept) - _total(copied)

        if not groups or gain(MOST_COPIED_ROWS) <= 0:
            return None
        counts = range(LEAST_COPIED_ROWS, MOST_COPIED_ROWS + 1)
        return counts[bisect.bisect(counts, False, key=lambda rows: gain(rows) > 0)]

    def ceiling(self, places: Places) -> float:
        """Tokens a second of plain decoding, if it only had to read the weights."""
        read = (g for g in self._sizes.groups if g.kind != EMBEDDING)
        return 1 / sum(self._read_bytes(group, 1) / self._devices[places[group]].bandwidth for group in read)
