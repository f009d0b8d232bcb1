"""A convolution over each sequence's rows, whose filter changes from row to row."""

import triton
import triton.language as tl

from spec.kernels.operations import ConvolutionSpec
from spec.kernels.triton.batch import FIRST_ROW, ROW_WORDS, SEQUENCE, SEQUENCE_WORDS, Batch
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces
from spec.kernels.triton.rowwise import Rows, summed, tile_of


@triton.jit(do_not_specialize=["rows"])
def dynamic_convolution_kernel(
    X: Pointer, plane_stride: Value, stride: Value,
    CHANGES: Pointer, change_plane_stride: Value, change_stride: Value,
    BASE: Pointer, RESIDUAL: Pointer, OUT: Pointer, SEQUENCES: Pointer, RECORDS: Pointer,
    rows: Value, width: Value, GROUP: tl.constexpr, FILTER: tl.constexpr,
    PLANES: tl.constexpr, CHANGE_PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS).to(tl.int64))[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    sequence = tl.load(RECORDS + row * ROW_WORDS + SEQUENCE, row < rows, 0)
    first_row = tl.load(SEQUENCES + sequence * SEQUENCE_WORDS + FIRST_ROW)
    out = tl.zeros((ROWS, COLUMNS), tl.float32)
    if RESIDUAL is not None:
        out += tl.load(RESIDUAL + row * width + column, inside, 0)
    for lag in tl.static_range(FILTER):
        place, reached = lag * width + column, inside & (row - lag >= first_row)
        change = summed(
            CHANGES + row * change_stride + place // GROUP, reached, change_plane_stride, CHANGE_PLANES
        )
        source = summed(X + (row - lag) * stride + column, reached, plane_stride, PLANES)
        out += (tl.load(BASE + place, column < width, 0) + change) * source
    tl.store(OUT + row * width + column, out, inside)


class DynamicConvolution:
    def __init__(self, gpu: Gpu, spec: ConvolutionSpec) -> None:
        self._gpu, self._spec, self._base = gpu, spec, gpu.send(spec.base)

    def __call__(self, x: Rows, changes: Rows, batch: Batch, residual: Rows | None = None) -> Rows:
        gpu, spec, added = self._gpu, self._spec, None if residual is None else residual.settled()
        out, tile = gpu.empty(len(x), x.width), tile_of(gpu, x.width)
        gpu.launch(
            dynamic_convolution_kernel, (pieces(len(x), tile[0]), pieces(x.width, tile[1])),
            *x.source, *changes.columns(spec.first_column).source, self._base, added, out,
            batch.sequences, batch.rows, len(x), x.width, spec.group_size, len(spec.base),
            len(x.planes), len(changes.planes), *tile,
        )  # fmt: skip
        return Rows(gpu, out)
