"""Recurrent state on a GPU, and the lists of steps that its kernels follow."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from spec.kernels.backend import RecurrentSpan, Snapshots, Span
from spec.kernels.operations import DeltaShape, DeltaSpec
from spec.kernels.stored import Floats
from spec.kernels.triton.batch import STATE, WINDOW, Batch, Sizes, Table, ancestry
from spec.kernels.triton.delta_kernels import (
    Shape,
    convolve_kernel,
    gate_kernel,
    recur_kernel,
)
from spec.kernels.triton.device import Gpu, pieces, power_of_two
from spec.kernels.triton.rowwise import Rows, tile_of

Step = tuple[int, bool, int, int]


def _shape(shape: DeltaShape) -> Shape:
    heads, channels = shape.value_heads, shape.channels
    inputs = channels + heads * (shape.value_size + 2)
    return Shape(*shape, channels, shape.state_size, 2 * (channels + heads), inputs)


def _step_through(gpu: Gpu, shape: Shape, batch: Batch, out: Tensor, first_layer: int, layers: int) -> None:
    keys = power_of_two(shape.key_size)
    values = min(max(gpu.tiles.state // keys, 1), power_of_two(shape.value_size))
    heads = math.gcd(shape.heads, max(gpu.tiles.state // (keys * values), 1))
    blocks, channels = pieces(shape.value_size, values) * shape.heads // heads, gpu.tiles.values // 4
    # With one warp, a step needs no barrier.
    gpu.launch(
        recur_kernel, (blocks + pieces(shape.channels, channels), batch.sizes.sequences * layers),
        out, batch.sequences, batch.lists, first_layer, layers, shape, blocks, heads, keys, values, channels,
        num_warps=1,
    )  # fmt: skip


class RecurrentState:
    """It moves to the host when that asks for its values, and back when a kernel needs them."""

    def __init__(self, gpu: Gpu, shape: Shape, values: Tensor) -> None:
        self._gpu, self._shape, self._layers, self.nbytes = gpu, shape, len(values), values.nbytes
        self._values: Tensor | Floats = values
        self._saved = gpu.empty(self._layers, 0, shape.saved_size)  # for each pending row

    @classmethod
    def zeros(cls, gpu: Gpu, layers: int, shape: DeltaShape) -> "RecurrentState":
        return cls(gpu, _shape(shape), gpu.empty(layers, shape.state_size).zero_())

    @property
    def values(self) -> Tensor:
        if not isinstance(self._values, Tensor):
            self._values = self._gpu.send(self._values)
        return self._values

    def numpy(self) -> Floats:
        if isinstance(self._values, Tensor):
            self._values = self._gpu.fetch([self._values])[0]
        return self._values.reshape(-1)

    def blank(self) -> "RecurrentState":
        return RecurrentState(self._gpu, self._shape, self._gpu.empty(self._layers, self._shape.state_size))

    def copy(self) -> "RecurrentState":
        (other := self.blank()).values.copy_(self.values)
        return other

    def _describe(
        self, table: Table, index: int, saved: Tensor, known: int, steps: list[Step], final: bool
    ) -> None:
        words = table.listed([word for step in steps for word in step])
        stride = saved.stride(0) if saved.ndim == 3 else 0
        fields = self.values.data_ptr(), saved.data_ptr(), stride, known, words, len(steps), final
        table.sequences[index, STATE.value :] = fields

    def keep(self, path: Sequence[int], snapshots: Snapshots, /) -> None:
        if path:
            table, targets = Table(Sizes(1, 0, 0, 0, ())), _addresses(snapshots)
            steps = [(row, count == 1, -1, targets.get(count, 0)) for count, row in enumerate(path, 1)]
            self._describe(table, 0, self._saved, 0, steps, True)
            batch = Batch(self._gpu.send(table.words()), table)
            _step_through(self._gpu, self._shape, batch, self._saved, 0, self._layers)

    def add_to(self, table: Table, index: int, first_row: int, span: Span) -> None:
        _, certain, snapshots = cast(RecurrentSpan, span.recurrent)
        parents, targets, steps = span.parents, _addresses(snapshots), list[Step]()
        known, size = len(parents) - span.fresh, self._shape.saved_size
        if not certain and self._saved.shape[1] < len(parents):
            earlier, self._saved = (
                self._saved,
                self._gpu.empty(self._layers, pieces(len(parents), 16) * 16, size),
            )
            self._saved[:, :known] = earlier[:, :known]
        # Certain rows are never replayed, so all the layers share one buffer.
        table.held.append(saved := self._gpu.empty(span.fresh, size) if certain else self._saved)
        for out_row, row in enumerate(range(known, len(parents)), first_row):
            path = [row] if steps and parents[row] == row - 1 else ancestry(parents, row)
            restarts = len(path) > 1 or not steps or parents[row] < 0
            steps += [(each, restarts and each == path[0], -1, 0) for each in path[:-1]]
            steps.append((row, restarts and len(path) == 1, out_row, targets.get(row + 1, 0)))
            window = [row]
            for _ in range(self._shape.filter_size - 1):
                window.append(parents[window[-1]] if window[-1] >= 0 else window[-1] - 1)
            table.rows[out_row, WINDOW.value] = table.listed(window[:0:-1])
        self._describe(table, index, saved, known, steps, certain)


def _addresses(snapshots: Snapshots) -> dict[int, int]:
    return {rows: cast(RecurrentState, target).values.data_ptr() for rows, target in snapshots}


class DeltaNet:
    def __init__(self, gpu: Gpu, layer: int, spec: DeltaSpec) -> None:
        self._gpu, self._layer, self._shape, self._epsilon = gpu, layer, _shape(spec.shape), spec.norm.epsilon
        self._weights = [gpu.send(each) for each in (spec.convolution, spec.decay_rates, spec.decay_biases)]
        self._norm = gpu.send(spec.norm.weight)

    def __call__(self, x: Rows, batch: Batch, /) -> Rows:
        gpu, shape, rows, planes = self._gpu, self._shape, len(x), len(x.planes)
        tile, read = tile_of(gpu, shape.channels), gpu.empty(rows, shape.heads * shape.value_size)
        gpu.launch(
            convolve_kernel, (pieces(rows, tile[0]), pieces(shape.channels, tile[1])), *x.source,
            *self._weights, batch.sequences, batch.rows, batch.lists, self._layer, rows, shape, planes, *tile,
        )  # fmt: skip
        _step_through(gpu, shape, batch, read, self._layer, 1)
        values, count = power_of_two(shape.value_size), rows * shape.heads
        heads, out = max(gpu.tiles.values // values, 1), gpu.empty(*read.shape, dtype=torch.float16)
        gpu.launch(
            gate_kernel, (pieces(count, heads),), read, *x.source, self._norm, batch.rows, out, count,
            self._epsilon, shape, planes, heads, values,
        )  # fmt: skip
        return Rows(gpu, out)
