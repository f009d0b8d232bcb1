"""One model on several devices. An operation runs where its weights are, and activations go to it."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from spec.kernels.backend import CPU, Attention, Backend, Batch, Forward, Matrix, Mlp, Pass, Rows, Span
from spec.kernels.operations import CACHE_BITS as CACHE_BITS
from spec.kernels.operations import (
    F16_CACHE,
    AttentionSpec,
    CacheShape,
    CacheTypes,
    DeltaShape,
    DeltaSpec,
    ExpertsSpec,
    LatentSpec,
    MlpSpec,
    Norm,
    Operation,
    Rope,
)
from spec.kernels.operations import Heads as Heads
from spec.kernels.operations import Routing as Routing
from spec.kernels.operations import options_of as options_of
from spec.kernels.scores import Scores
from spec.kernels.split.state import SplitCache, SplitRecurrent, local_layer, on_device, span_on
from spec.kernels.stored import Floats, StoredTensor
from spec.kernels.triton import TritonBackend


class Places(NamedTuple):
    """Devices go by llama.cpp's names: CPU, CUDA0 and so on."""

    tensor: Callable[[str], str]
    caches: Sequence[str]  # of each layer that has one
    recurrent: Sequence[str] = ()
    main_gpu: str = "CUDA0"
    # From so many rows of prompts in a pass, the CPU's weights are copied to the main GPU.
    copy_dense_from: int | None = None
    copy_experts_from: int | None = None


class Located(NamedTuple):
    place: str
    rows: Rows


class Held(NamedTuple):
    place: str
    matrix: Matrix
    lent: Matrix | None  # the main GPU's view of it, if it is ever copied there


Step = Callable[..., Located]
Batches = Callable[[str], Batch]


class _Attention(NamedTuple):
    attend: Step
    inject: Step

    def __call__(self, qkv: Located, batch: Batches, /) -> Located:
        return self.attend(qkv, batch)


class SplitBackend(Backend):
    maps_weights = True

    def __init__(self, devices: Mapping[str, Backend], places: Places, flags: str) -> None:
        """The `flags` that give these `places` go into its name, and so into benchmarks' results."""
        self.devices, self._places, self._host = devices, places, devices[CPU]
        self.name = " + ".join(each.name for each in devices.values()) + f" with {flags}"
        self.threads = self._host.threads
        self._prompt_rows = 0  # of the present pass

    def lacks(self, operation: Operation) -> str | None:
        return next(filter(None, (device.lacks(operation) for device in self.devices.values())), None)

    def memory_for(self, tensor: StoredTensor) -> int:
        return self._host.memory_for(tensor)

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        return self.memory_for(tensor) if self._places.tensor(name) == CPU else 0

    def run_pass(self, forward: Forward, work: Pass) -> list[Located]:
        self._prompt_rows = len(work.tokens) - len(work.scored)  # every row of a draft is scored
        try:
            return super().run_pass(forward, work)
        finally:
            self._prompt_rows = 0

    def scores(self, logits: Located, tokens: int) -> Scores:
        return self.devices[logits.place].scores(logits.rows, tokens)

    def _moved(self, x: Located, place: str) -> Rows:
        if x.place == place:
            return x.rows
        if CPU in (x.place, place):
            return self.devices[place].from_numpy(self.to_numpy(x))
        return x.rows.to(cast(TritonBackend, self.devices[place]).gpu.where)

    def _at(self, place: str, operation: Callable[..., Rows]) -> Step:
        def run(*arguments: Located | Batches | None) -> Located:
            given = (each for each in arguments if each is not None)
            return Located(
                place,
                operation(*(self._moved(a, place) if isinstance(a, Located) else a(place) for a in given)),
            )

        return run

    def _weighted(
        self, weights: Sequence[Held], build: Callable[[Backend, list[Matrix]], Any], experts: bool = False
    ) -> Step:
        (place,), main = {each.place for each in weights}, self._places.main_gpu
        usual = self._at(place, build(self.devices[place], [each.matrix for each in weights]))
        least = self._places.copy_experts_from if experts else self._places.copy_dense_from
        if least is None or place != CPU:
            return usual
        copied = self._at(main, build(self.devices[main], [each.lent for each in weights]))

        def run(x: Located, *rest: Located | None) -> Located:
            # The last layer and the head see only a prompt's last row.
            many = self._prompt_rows >= least and len(self.to_numpy(x) if x.place == CPU else x.rows) >= least
            return (copied if many else usual)(x, *rest)

        return run

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Held:
        place = self._places.tensor(tensor.name)
        return self._held(tensor, place, [self.devices[place].matrix(tensor, mapped)])[0]

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Held]:
        place = self._places.tensor(tensor.name)
        return self._held(tensor, place, self.devices[place].matrices(tensor, count, mapped))

    def _held(self, tensor: StoredTensor, place: str, matrices: list[Matrix]) -> list[Held]:
        gpu = cast(TritonBackend, self.devices[self._places.main_gpu])
        views = gpu.lent(tensor, matrices) if place == CPU else [None] * len(matrices)
        return [Held(place, *pair) for pair in zip(matrices, views, strict=True)]

    def projection(self, parts: Sequence[Held], norm: Norm | None = None, bias: Floats | None = None) -> Step:
        return self._weighted(parts, lambda device, own: device.projection(own, norm, bias))

    def normalisation(self, norm: Norm) -> Step:
        by_place = {place: self._at(place, each.normalisation(norm)) for place, each in self.devices.items()}
        return lambda x, residual=None: by_place[x.place](x, residual)

    def gated_mlp(self, spec: MlpSpec, gate: Held, up: Held, down: Held) -> Step:
        return self._weighted([gate, up, down], lambda device, own: device.gated_mlp(spec, *own))

    def head_projection(self, heads: Sequence[Held], passed: int = 0) -> Step:
        return self._weighted(heads, lambda device, own: device.head_projection(own, passed))

    def experts(self, spec: ExpertsSpec, router: Held, routed: Sequence[Mlp], shared: Sequence[Mlp]) -> Step:
        together = all(each.place == router.place for mlp in shared for each in mlp)

        def build(device: Backend, own: list[Matrix]) -> Callable[[Rows], Rows]:
            mlps = [own[first : first + 3] for first in range(1, len(own), 3)]
            own_spec = spec if together else replace(spec, shared_gate=None)
            return device.experts(own_spec, own[0], mlps[: len(routed)], mlps[len(routed) :])

        weights = [router, *(each for mlp in [*routed, *(shared if together else ())] for each in mlp)]
        mix = self._weighted(weights, build, experts=True)
        if together:
            return mix
        place, own = shared[0][0].place, [[each.matrix for each in mlp] for mlp in shared]
        add = self._at(place, cast(TritonBackend, self.devices[place]).shared_experts(spec, own))
        return lambda x: add(x, mix(x))

    def attention(self, layer: int, spec: AttentionSpec) -> Attention:
        place, index = local_layer(self._places.caches, layer)
        own = self.devices[place].attention(index, spec)
        return cast(Attention, _Attention(self._at(place, own), self._at(place, own.inject)))

    def latent_attention(self, layer: int, spec: LatentSpec) -> Step:
        place, index = local_layer(self._places.caches, layer)
        return self._at(place, self.devices[place].latent_attention(index, spec))

    def delta_net(self, layer: int, spec: DeltaSpec) -> Step:
        place, index = local_layer(self._places.recurrent, layer)
        return self._at(place, self.devices[place].delta_net(index, spec))

    def recurrent_state(self, layers: int, shape: DeltaShape) -> SplitRecurrent:
        counts = Counter(self._places.recurrent).items()
        return SplitRecurrent(
            {place: self.devices[place].recurrent_state(count, shape) for place, count in counts}
        )

    def cache(self, shapes: Sequence[CacheShape], types: CacheTypes = F16_CACHE) -> SplitCache:
        places = self._places.caches
        # A batch needs a cache even on a device whose layers are all recurrent.
        devices = {place: self.devices[place] for place in (*places, *self._places.recurrent)}
        parts = {
            place: each.cache(on_device(place, places, shapes), types) for place, each in devices.items()
        }
        # Devices pad their entries differently. Saved slots hold every layer at the largest of those sizes.
        sizes = (each.cache(shapes, types).seat_bytes for each in devices.values())
        return SplitCache(parts, places, [max(layer) for layer in zip(*sizes, strict=True)])

    def cache_format(self, types: CacheTypes) -> str:
        layers = Counter([*self._places.caches, *self._places.recurrent])
        return f"{super().cache_format(types)} with " + ", ".join(
            f"{n} on {place}" for place, n in layers.items()
        )

    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> Batches:
        return functools.cache(
            lambda place: self.devices[place].batch([span_on(place, each) for each in spans], ropes)
        )

    def take(self, source: Held | Located, indices: Sequence[int]) -> Located:
        return Located(source.place, self.devices[source.place].take(source[1], indices))

    def from_numpy(self, values: Floats) -> Located:
        return Located(CPU, self._host.from_numpy(values))

    def to_numpy(self, rows: Located) -> Floats:
        return self.devices[rows.place].to_numpy(rows.rows)
