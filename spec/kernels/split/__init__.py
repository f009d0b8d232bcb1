"""One model on several devices. An operation runs where its weights are, and activations go to it."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from torch import Tensor

from spec.kernels.backend import (
    CPU,
    Attention,
    Backend,
    Convolution,
    Forward,
    Matrix,
    Mlp,
    Pass,
    Passes,
    Resident,
    Rows,
    Span,
)
from spec.kernels.cpu import CpuBackend
from spec.kernels.operations import CACHE_BITS as CACHE_BITS
from spec.kernels.operations import (
    F16_CACHE,
    AttentionSpec,
    CacheShape,
    CacheTypes,
    ConvolutionSpec,
    DeltaShape,
    DeltaSpec,
    ExpertsSpec,
    LatentSpec,
    LayerInputSpec,
    MlpSpec,
    Norm,
    Operation,
    Rope,
    ScalingSpec,
)
from spec.kernels.operations import Heads as Heads
from spec.kernels.operations import Routing as Routing
from spec.kernels.operations import options_of as options_of
from spec.kernels.scores import Scores
from spec.kernels.split.experts import ExpertsBeside
from spec.kernels.split.recording import Recording, work_on
from spec.kernels.split.runner import ByPlace, Located, Runner, Staging
from spec.kernels.split.state import SplitCache, SplitRecurrent, local_layer, on_device, span_on
from spec.kernels.stored import Floats, StoredTensor
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.experts import Router
from spec.kernels.triton.graphs import Recordings, Shape, can_record
from spec.kernels.triton.lending import Loan


class Places(NamedTuple):
    """Devices go by llama.cpp's names: CPU, CUDA0 and so on."""

    tensor: Callable[[str], str]
    caches: Sequence[str]  # of each layer that has one
    recurrent: Sequence[str] = ()
    main_gpu: str = "CUDA0"
    # From so many rows of prompts in a pass, the CPU's weights are copied to the main GPU.
    copy_dense_from: int | None = None
    copy_experts_from: int | None = None


class Held(NamedTuple):
    place: str
    matrix: Matrix
    lent: Matrix | None  # the main GPU's view of it, if it is ever copied there

    def seen_from(self, main: str, gpu: TritonBackend) -> Matrix:
        if self.place == CPU:
            return self.lent
        return self.matrix if self.place == main else gpu.visiting(self.matrix)


def _own(mlps: Sequence[Mlp]) -> list[Mlp]:
    return [[each.matrix for each in mlp] for mlp in mlps]


Step = Callable[..., Located]


class _Attention(NamedTuple):
    attend: Step
    inject: Step

    def __call__(self, qkv: Located, batch: ByPlace, /) -> Located:
        return self.attend(qkv, batch)


class SplitBackend(Backend):
    maps_weights = True

    def __init__(self, devices: Mapping[str, Backend], places: Places, flags: str) -> None:
        """The `flags` that give these `places` go into its name, and so into benchmarks' results."""
        self.devices, self._places, self._host = devices, places, cast(CpuBackend, devices[CPU])
        self.name = " + ".join(each.name for each in devices.values()) + f" with {flags}"
        self.threads = self._host.threads
        self._gpus = {place: cast(TritonBackend, each) for place, each in devices.items() if place != CPU}
        self._main = places.main_gpu if places.main_gpu in devices else CPU
        self.torch_device = devices[self._main].torch_device
        self._staging = {place: Staging(each.gpu) for place, each in self._gpus.items()}
        self._runner, self._prompt_rows = Runner(devices), 0  # of the present pass
        self._loans: list[Loan | None] = []  # of each feed-forward layer so far

    def lacks(self, operation: Operation) -> str | None:
        return next(filter(None, (device.lacks(operation) for device in self.devices.values())), None)

    def memory_for(self, tensor: StoredTensor) -> int:
        return self._host.memory_for(tensor)

    def host_memory_for(self, name: str, tensor: StoredTensor) -> int:
        return self.memory_for(tensor) if self._places.tensor(name) == CPU else 0

    def node_bandwidths(self, size: int, repeats: int = 5) -> list[float]:
        return self._host.node_bandwidths(size, repeats)

    def hold_experts(self, size: int) -> None:
        self._host.hold_experts(size)

    @contextlib.contextmanager
    def _running(self, runner: Runner, prompt_rows: int = 0) -> Iterator[None]:
        usual, self._runner, self._prompt_rows = self._runner, runner, prompt_rows
        try:
            yield
        finally:
            self._runner, self._prompt_rows = usual, 0

    def run_pass(self, forward: Forward, work: Pass) -> list[Located]:
        with self._running(self._runner, work.prompt_rows), self._host.reading(work.prompt_rows):
            return super().run_pass(forward, work)

    def passes(self) -> Passes:
        recordings = Recordings[Recording](off=not all(each.gpu.captures for each in self._gpus.values()))
        pools = {place: each.gpu.new_pool() for place, each in self._gpus.items()}
        copy_from = [
            least for least in (self._places.copy_dense_from, self._places.copy_experts_from) if least
        ]

        def run(forward: Forward, work: Pass) -> list[Located]:
            if (
                recordings.off
                or not can_record(work)
                or any(work.prompt_rows >= least for least in copy_from)
            ):
                return self.run_pass(forward, work)
            shapes = {place: Shape.of(work_on(place, work), padded=True) for place in self._gpus}
            key = *shapes.values(), *(each.place for each in work.inputs)
            if (recording := recordings.get(key)) and recording.load(work):
                return recording.execute(work)
            with self._running(fresh := Recording(self.devices, self._staging, shapes)):
                fresh.trace(forward, work)
            fresh.load(work)
            outputs = fresh.execute(work)
            recordings.add(key, lambda: fresh.capture(pools))
            return outputs

        return run

    def scores(self, logits: Located, tokens: int) -> Scores:
        return self.devices[logits.place].scores(logits.rows, tokens)

    def _at(self, place: str, operation: Callable[..., Rows]) -> Step:
        def run(*arguments: Located | ByPlace | None) -> Located:
            runner, given = self._runner, (each for each in arguments if each is not None)
            inputs = [
                runner.moved(each, place) if isinstance(each, Located) else each(place) for each in given
            ]
            return runner.run(place, operation, *inputs)

        return run

    def _or_copied(self, usual: Step, on_gpu: Step, least: int) -> Step:
        """From `least` rows of prompts on, a GPU runs the operation on copies of the CPU's weights."""

        def run(x: Located, *rest: Located | None) -> Located:
            # The last layer and the head see only a prompt's last row.
            many = self._prompt_rows >= least and len(self.to_numpy(x) if x.place == CPU else x.rows) >= least
            return (on_gpu if many else usual)(x, *rest)

        return run

    def _weighted(self, weights: Sequence[Held], build: Callable[[Backend, list[Matrix]], Any]) -> Step:
        (place,), least = {each.place for each in weights}, self._places.copy_dense_from
        usual = self._at(place, build(self.devices[place], [each.matrix for each in weights]))
        if least is None or place != CPU:
            return usual
        main = self._places.main_gpu
        copied = build(self.devices[main], [each.lent for each in weights])
        return self._or_copied(usual, self._at(main, copied), least)

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Held:
        place = self._places.tensor(tensor.name)
        return self._held(tensor, place, [self.devices[place].matrix(tensor, mapped)])[0]

    def matrices(self, tensor: StoredTensor, count: int, mapped: bool = False) -> list[Held]:
        place = self._places.tensor(tensor.name)
        return self._held(tensor, place, self.devices[place].matrices(tensor, count, mapped))

    def matrix_rows(self, matrix: Held, first: int, end: int) -> Held:
        place, own, lent = matrix
        lent = lent and self.devices[self._places.main_gpu].matrix_rows(lent, first, end)
        return Held(place, self.devices[place].matrix_rows(own, first, end), lent)

    def _held(self, tensor: StoredTensor, place: str, matrices: list[Matrix]) -> list[Held]:
        gpu = cast(TritonBackend, self.devices[self._places.main_gpu])
        views = gpu.lent(tensor, matrices) if place == CPU else [None] * len(matrices)
        return [Held(place, *pair) for pair in zip(matrices, views, strict=True)]

    def projection(self, parts: Sequence[Held], norm: Norm | None = None, bias: Floats | None = None) -> Step:
        return self._weighted(parts, lambda device, own: device.projection(own, norm, bias))

    def _anywhere(self, build: Callable[[Backend], Any]) -> Step:
        """An operation with no matrix runs where its first input is."""
        by_place = {place: self._at(place, build(each)) for place, each in self.devices.items()}
        return lambda x, *rest: by_place[x.place](x, *rest)

    def normalisation(self, norm: Norm) -> Step:
        return self._anywhere(lambda device: device.normalisation(norm))

    def scaling(self, spec: ScalingSpec) -> Step:
        return self._anywhere(lambda device: device.scaling(spec))

    def layer_input(self, spec: LayerInputSpec) -> Step:
        return self._anywhere(lambda device: device.layer_input(spec))

    def gated_mlp(self, spec: MlpSpec, gate: Held, up: Held, down: Held) -> Step:
        self._note_layer(None)
        return self._weighted([gate, up, down], lambda device, own: device.gated_mlp(spec, *own))

    def head_projection(self, heads: Sequence[Held], passed: int = 0) -> Step:
        return self._weighted(heads, lambda device, own: device.head_projection(own, passed))

    def _note_layer(self, loan: Loan | None) -> None:
        """Each loan starts the next one's copies, but not the last layer's, which few rows reach."""
        if self._loans and (last := self._loans[-1]) and (earlier := [*filter(None, self._loans[:-1])]):
            earlier[-1].following = last
        self._loans.append(loan)

    def experts(self, spec: ExpertsSpec, router: Held, routed: Sequence[Mlp], shared: Sequence[Mlp]) -> Step:
        place, least, main = routed[0][0].place, self._places.copy_experts_from, self._places.main_gpu
        if router.place == place:
            usual = self._experts_at(place, spec, router, routed, shared)
        else:
            usual = self._experts_beside(spec, router, routed, shared)
        if least is None or place != CPU:
            self._note_layer(None)
            return usual
        gpu = self._gpus[main]
        mlps = ([[each.seen_from(main, gpu) for each in mlp] for mlp in part] for part in (routed, shared))
        copied = gpu.experts(spec, router.seen_from(main, gpu), *mlps)
        self._note_layer(copied.loan)
        return self._or_copied(usual, self._at(main, copied), least)

    def _experts_at(
        self, place: str, spec: ExpertsSpec, router: Held, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> Step:
        device = self.devices[place]
        if all(each.place == place for mlp in shared for each in mlp):
            return self._at(place, device.experts(spec, router.matrix, _own(routed), _own(shared)))
        mix = self._at(
            place, device.experts(replace(spec, shared_gate=None), router.matrix, _own(routed), [])
        )
        elsewhere = shared[0][0].place
        add = self._at(elsewhere, self._gpus[elsewhere].shared_experts(spec, _own(shared)))
        return lambda x: add(x, mix(x))

    def _experts_beside(
        self, spec: ExpertsSpec, router: Held, routed: Sequence[Mlp], shared: Sequence[Mlp]
    ) -> Step:
        place, device = router.place, self._gpus[router.place]
        layer = ExpertsBeside(
            place,
            device.gpu,
            self._staging[place],
            Router(device.gpu, spec, router.matrix),
            device.shared_experts(spec, _own(shared)) if shared else None,
            self._host.experts(replace(spec, shared_gate=None), None, _own(routed), []),
            residual=not spec.no_residual,
        )
        return lambda x: layer(self._runner, x)

    def convolution(self, spec: ConvolutionSpec) -> Convolution:
        # Only a device with a cache has a batch.
        places = dict.fromkeys(self._places.caches)
        steps = {place: self._at(place, self.devices[place].convolution(spec)) for place in places}
        first = steps[self._places.caches[0]]
        return lambda x, changes, *rest: steps.get(changes.place, first)(x, changes, *rest)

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

    def batch(self, spans: Sequence[Span], ropes: Sequence[Rope]) -> ByPlace:
        @functools.cache
        def on(place: str) -> Located:
            return Located(place, self.devices[place].batch([span_on(place, each) for each in spans], ropes))

        return on

    def take(self, source: Held | Located, indices: Sequence[int] | ByPlace) -> Located:
        place, take = source.place, self.devices[source.place].take
        own = indices(place) if callable(indices) else Located(place, indices)
        if isinstance(source, Held):
            return self._runner.run(place, functools.partial(take, source.matrix), own)
        return self._runner.run(place, take, source, own)

    def resident(self, rows: Located) -> Resident | None:
        return self.devices[rows.place].resident(rows.rows)

    def from_resident(self, rows: Resident) -> Located:
        place = next((place for place, each in self._gpus.items() if each.holds(rows)), CPU)
        return Located(place, self.devices[place].from_resident(rows))

    def from_numpy(self, values: Floats) -> Located:
        return Located(CPU, self._host.from_numpy(values))

    def from_torch(self, values: Tensor) -> Located:
        return Located(self._main, self.devices[self._main].from_torch(values))

    def to_torch(self, rows: Located) -> Tensor:
        return self.devices[rows.place].to_torch(rows.rows).to(self.torch_device)

    def to_numpy(self, rows: Located) -> Floats:
        return self.devices[rows.place].to_numpy(rows.rows)
