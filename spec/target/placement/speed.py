"""Predicts a pass's time. Each group takes the longer of reading its weights and doing its arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from spec.kernels.backend import CPU
from spec.target.placement.hardware import Hardware, Rate, Work
from spec.target.placement.options import DENSE
from spec.target.placement.sizes import ATTENTION, EMBEDDING, EXPERTS, OUTPUT, Group, ModelSizes

# ik_llama.cpp's bar too. Below it, a copy's fixed costs would outweigh whatever this model predicts.
LEAST_COPIED_ROWS = 32
MOST_COPIED_ROWS = 1 << 15
_USUAL_ROWS = 256  # at which arithmetic is timed
_RARE = 0.05  # a type with less than this share of the weights is not timed

Places = Mapping[Group, str]
Seconds = dict[tuple[str, str], float]  # by device and by what it waits for
MEMORY, ARITHMETIC, LINK = "memory", "arithmetic", "link"


def copy_kind(group: Group) -> str:
    return EXPERTS if group.kind == EXPERTS else DENSE


class Speeds:
    def __init__(self, sizes: ModelSizes, hardware: Hardware, main_gpu: str) -> None:
        self._sizes, self._config, self._devices, self._main = sizes, sizes.config, hardware.devices, main_gpu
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

    def _copied(self, group: Group, rows: int) -> Seconds:
        copying = self._read_bytes(group, rows) / self._devices[self._main].link
        return self._product(self._main, group, rows) | {(self._main, LINK): copying}

    def _state(self, place: str, layer: int, rows: int, context: int) -> Seconds:
        sizes, heads = self._sizes, self._sizes.cached_heads(layer)
        size = sizes.token_bytes(layer, place != CPU) * context + 2 * sizes.state_bytes(layer)
        operations = 2 * sizes.state_bytes(layer) or 4 * heads.query * heads.size * context
        reading = size / self._rate(place, Group(layer, ATTENTION)).bytes
        arithmetic = rows * operations / self._devices[place].attention_rate(heads)
        seconds, cause = max((reading, MEMORY), (arithmetic, ARITHMETIC))
        return {(place, cause): seconds}

    def break_even(self, kind: str) -> int | None:
        """The fewest rows from which copying such weights to the GPU beats leaving them, if there are any."""
        groups = [
            group
            for group in self._sizes.groups
            if copy_kind(group) == kind and 0 <= group.layer < self._config.layers
        ]

        def pays(rows: int) -> bool:
            copied = sum(sum(self._copied(group, rows).values()) for group in groups)
            return copied < sum(sum(self._product(CPU, group, rows).values()) for group in groups)

        if not groups or not pays(MOST_COPIED_ROWS):
            return None
        loses, wins = LEAST_COPIED_ROWS - 1, MOST_COPIED_ROWS
        while wins - loses > 1:
            middle = (wins + loses) // 2
            loses, wins = (loses, middle) if pays(middle) else (middle, wins)
        return wins

    def of_pass(
        self, places: Places, rows: int, context: int, copy_from: Mapping[str, int | None]
    ) -> Seconds:
        """A prompt's rows, or one row of decoding. `context` is the mean that they attend to."""
        total, layers, before = defaultdict[tuple[str, str], float](float), self._config.layers, None
        for group in self._sizes.groups:
            if group.kind == EMBEDDING:
                continue
            # Past the last mixer, only the last row is needed.
            last = group.kind == OUTPUT or (group.layer == layers - 1 and group.kind != ATTENTION)
            place, here, least = places[group], 1 if last else rows, copy_from.get(copy_kind(group))
            copied = place == CPU and least is not None and here >= least
            parts = [self._copied(group, here) if copied else self._product(place, group, here)]
            if group.kind == ATTENTION:
                parts.append(self._state(place, group.layer, rows, context))
            place = self._main if copied else place
            if before not in (None, place):
                gpu = before if place == CPU and before else place
                parts.append({(gpu, LINK): 4 * here * self._config.width / self._devices[gpu].link})
            before = place
            for key, seconds in (item for part in parts for item in part.items()):
                total[key] += seconds
        return total

    def ceiling(self, places: Places) -> float:
        """Tokens a second of plain decoding, if it only had to read the weights."""
        read = (g for g in self._sizes.groups if g.kind != EMBEDDING)
        return 1 / sum(self._read_bytes(group, 1) / self._devices[places[group]].bandwidth for group in read)
