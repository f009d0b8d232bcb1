"""Operations with no matrix and no state."""

import triton
import triton.language as tl

from spec.kernels.operations import LayerInputSpec, ScalingSpec
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces
from spec.kernels.triton.rowwise import Rows, activated, normed, sigmoid, summed, tile_of, whole_rows


@triton.jit(do_not_specialize=["rows"])
def scaling_kernel(
    X: Pointer, plane_stride: Value, stride: Value, RESIDUAL: Pointer, OUT: Pointer, rows: Value,
    width: Value, factor: Value, CAP: tl.constexpr,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    out = factor * summed(X + row * stride + column, inside, plane_stride, PLANES)
    if CAP > 0:
        out = CAP * (2 * sigmoid(2 * out / CAP) - 1)
    if RESIDUAL is not None:
        out += tl.load(RESIDUAL + row * width + column, inside, 0)
    tl.store(OUT + row * width + column, out, inside)


class Scaling:
    def __init__(self, gpu: Gpu, spec: ScalingSpec) -> None:
        self._gpu, self._factor, self._cap = gpu, float(spec.factor), float(spec.soft_cap)

    def __call__(self, x: Rows, residual: Rows | None = None) -> Rows:
        gpu, added = self._gpu, None if residual is None else residual.settled()
        out, tile = gpu.empty(len(x), x.width), tile_of(gpu, x.width)
        gpu.launch(
            scaling_kernel, (pieces(len(x), tile[0]), pieces(x.width, tile[1])),
            *x.source, added, out, len(x), x.width, self._factor, self._cap, len(x.planes), *tile,
        )  # fmt: skip
        return Rows(gpu, out)


@triton.jit(do_not_specialize=["rows"])
def layer_input_kernel(
    gates: Value, projected: Value, looked_up: Value, NORM: Pointer, OUT: Pointer, rows: Value, width: Value,
    epsilon: Value, table_scale: Value, PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The first three are each a `Rows.source`."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    gate = summed(gates[0] + row * gates[2] + column, inside, gates[1], PLANES[0])
    own = summed(projected[0] + row * projected[2] + column, inside, projected[1], PLANES[1])
    table = summed(looked_up[0] + row * looked_up[2] + column, inside, looked_up[1], PLANES[2])
    out = activated(gate, normed(own, NORM, column, width, epsilon) + table_scale * table, "gelu")
    tl.store(OUT + row * width + column, out, inside)


class LayerInput:
    def __init__(self, gpu: Gpu, spec: LayerInputSpec) -> None:
        self._gpu, self._spec, self._norm = gpu, spec, gpu.send(spec.norm.weight)

    def __call__(self, gates: Rows, projected: Rows, looked_up: Rows) -> Rows:
        gpu, spec = self._gpu, self._spec
        given = gates, projected.columns(spec.first_column), looked_up.columns(spec.first_column)
        out, tile = gpu.empty(len(gates), gates.width), whole_rows(gpu, gates.width)
        gpu.launch(
            layer_input_kernel, (pieces(len(gates), tile["ROWS"]),),
            *(each.source for each in given), self._norm, out, len(gates), gates.width, spec.norm.epsilon,
            float(spec.table_scale), tuple(len(each.planes) for each in given), **tile,
        )  # fmt: skip
        return Rows(gpu, out)
