"""One model on several devices. An operation runs where its weights are, and activations go to it."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from spec.kernels.backend import (
    CAUSAL,
    CPU,
    F16_CACHE,
    Attention,
    Backend,
    Batch,
    CacheTypes,
    DeltaShape,
    Forward,
    Heads,
    Mask,
    Matrix,
    Norm,
    Pass,
    Rope,
    Routing,
    Rows,
    Span,
)
from spec.kernels.split.state import SplitCache, SplitRecurrent, local_layer, span_on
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


Operation = Callable[..., Located]
Batches = Callable[[str], Batch]


class _Attention(NamedTuple):
    attend: Operation
    inject: Operation

    def __call__(self, qkv: Located, batch: Batches, /) -> Located:
        return self.attend(qkv, batch)


class SplitBackend(Backend):
    maps_weights = True

    def __init__(self, devices: Mapping[str, Backend], places: Places, flags: str) -> None:
        """The `flags` that give these `places` go into its name, and so into benchmarks' results."""
        self.devices, self._places, self._host = devices, places, devices[CPU]
        self.name = " + ".join(each.name for each in devices.values()) + f" with {flags}"
        self.threads, self.weight_types = self._host.threads, self._host.weight_types
        self._prompt_rows = 0  # of the present pass

    def memory_for(self, tensor: StoredTensor) -> int:
        return self._host.memory_for(tensor)

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        return self.memory_for(tensor) if self._places.tensor(name) == CPU else 0

    def run_pass(self, forward: Forward, work: Pass) -> list[Floats]:
        self._prompt_rows = len(work.tokens) - len(work.scored)  # every row of a draft is scored
        try:
            return super().run_pass(forward, work)
        finally:
            self._prompt_rows = 0

    def _moved(self, x: Located, place: str) -> Rows:
        if x.place == place:
            return x.rows
        if CPU in (x.place, place):
            return self.devices[place].from_numpy(self.to_numpy(x))
        return x.rows.to(cast(TritonBackend, self.devices[place]).gpu.where)

    def _at(self, place: str, operation: Callable[..., Rows]) -> Operation:
        def run(*arguments: Located | Batches | None) -> Located:
            given = (each for each in arguments if each is not None)
            return Located(
                place,
                operation(*(self._moved(a, place) if isinstance(a, Located) else a(place) for a in given)),
            )

        return run

    def _weighted(
        self, weights: Sequence[Held], build: Callable[[Backend, list[Matrix]], Any], experts: bool = False
    ) -> Operation:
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

    def projection(
        self, parts: Sequence[Held], norm: Norm | None = None, bias: Floats | None = None
    ) -> Operation:
        return self._weighted(parts, lambda device, own: device.projection(own, norm, bias))

    def gated_mlp(self, norm: Norm, gate: Held, up: Held, down: Held) -> Operation:
        return self._weighted([gate, up, down], lambda device, own: device.gated_mlp(norm, *own))

    def head_projection(self, heads: Sequence[Held], passed: int = 0) -> Operation:
        return self._weighted(heads, lambda device, own: device.head_projection(own, passed))

    def experts(
        self,
        norm: Norm,
        router: Held,
        routing: Routing,
        routed: Sequence[Sequence[Held]],
        shared: Sequence[Sequence[Held]],
        shared_gate: Floats | None,
    ) -> Operation:
        together = all(each.place == router.place for mlp in shared for each in mlp)

        def build(device: Backend, own: list[Matrix]) -> Callable[[Rows], Rows]:
            mlps = [own[first : first + 3] for first in range(1, len(own), 3)]
            gate = shared_gate if together else None
            return device.experts(norm, own[0], routing, mlps[: len(routed)], mlps[len(routed) :], gate)

        weights = [router, *(each for mlp in [*routed, *(shared if together else ())] for each in mlp)]
        mix = self._weighted(weights, build, experts=True)
        if together:
            return mix
        place, own = shared[0][0].place, [[each.matrix for each in mlp] for mlp in shared]
        add = self._at(place, cast(TritonBackend, self.devices[place]).shared_experts(norm, own, shared_gate))
        return lambda x: add(x, mix(x))

    def attention(
        self,
        layer: int,
        heads: Heads,
        adjacent_pairs: bool,
        query_norm: Norm | None,
        key_norm: Norm | None,
        mask: Mask = CAUSAL,
        gated: bool = False,
    ) -> Attention:
        place, index = local_layer(self._places.caches, layer)
        own = self.devices[place].attention(index, heads, adjacent_pairs, query_norm, key_norm, mask, gated)
        return cast(Attention, _Attention(self._at(place, own), self._at(place, own.inject)))

    def latent_attention(self, layer: int, heads: int, norm: Norm, scale: float) -> Operation:
        place, index = local_layer(self._places.caches, layer)
        return self._at(place, self.devices[place].latent_attention(index, heads, norm, scale))

    def delta_net(
        self,
        layer: int,
        shape: DeltaShape,
        convolution: Floats,
        decay_rates: Floats,
        decay_biases: Floats,
        norm: Norm,
    ) -> Operation:
        place, index = local_layer(self._places.recurrent, layer)
        return self._at(
            place, self.devices[place].delta_net(index, shape, convolution, decay_rates, decay_biases, norm)
        )

    def recurrent_state(self, layers: int, shape: DeltaShape) -> SplitRecurrent:
        counts = Counter(self._places.recurrent).items()
        return SplitRecurrent(
            {place: self.devices[place].recurrent_state(count, shape) for place, count in counts}
        )

    def cache(
        self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE, latent: bool = False
    ) -> SplitCache:
        # A batch needs a cache even on a device whose layers are all recurrent.
        counts = Counter(self._places.caches) | Counter(set(self._places.recurrent))
        parts = {
            place: self.devices[place].cache(count, heads, types, latent) for place, count in counts.items()
        }
        return SplitCache(parts, self._places.caches)

    def cache_format(self, types: CacheTypes) -> str:
        layers = Counter([*self._places.caches, *self._places.recurrent])
        return f"{super().cache_format(types)} with " + ", ".join(
            f"{n} on {place}" for place, n in layers.items()
        )

    def batch(self, spans: Sequence[Span], rope: Rope) -> Batches:
        return functools.cache(
            lambda place: self.devices[place].batch([span_on(place, each) for each in spans], rope)
        )

    def take(self, source: Held | Located, indices: Sequence[int]) -> Located:
        return Located(source.place, self.devices[source.place].take(source[1], indices))

    def from_numpy(self, values: Floats) -> Located:
        return Located(CPU, self._host.from_numpy(values))

    def to_numpy(self, rows: Located) -> Floats:
        return self.devices[rows.place].to_numpy(rows.rows)
