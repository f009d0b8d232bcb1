"""Experts on a GPU. Each shared expert and each of a row's choices gives planes of the result."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from spec.kernels.backend import Mlp
from spec.kernels.operations import ExpertsSpec
from spec.kernels.triton.device import Gpu, pieces, power_of_two
from spec.kernels.triton.lending import Loan
from spec.kernels.triton.product_kernels import expert_kernel
from spec.kernels.triton.products import FEW_ROWS, Product, part_of, row_tile, tiling
from spec.kernels.triton.routing import Choices, Chooser
from spec.kernels.triton.rowwise import DeviceNorm, Operand, Rows, gated, prepare
from spec.kernels.triton.weights import Family, Matrix, Stack


class SharedExperts:
    def __init__(self, gpu: Gpu, spec: ExpertsSpec, shared: Sequence[Mlp], gate: Matrix | None) -> None:
        self._gpu, self.norm = gpu, DeviceNorm.of(gpu, spec.norm)
        self._inward = [[*mlp[:2], gate] if gate else mlp[:2] for mlp in shared]
        self.parts = [matrix for matrices in self._inward for matrix in matrices]
        self._product = Product(self.parts) if shared else None
        self._downs = [Product(mlp[2:]) for mlp in shared]

    def planes(self, rows: int) -> int:
        return sum(down.planes(rows) for down in self._downs)

    def finish(self, inward: Rows, residual: Rows | None, out: Tensor) -> None:
        """From the products with `parts`, write the first planes of `out`."""
        for matrices, down in zip(self._inward, self._downs, strict=True):
            width, planes = sum(matrix.stack.rows for matrix in matrices), down.planes(len(inward))
            down(gated(inward.columns(0, width), down.span), residual, out[:planes])
            inward, residual, out = inward.columns(width), None, out[planes:]

    def __call__(self, x: Rows, residual: Rows, spare_planes: int = 0) -> Rows:
        """The caller is to fill the spare planes, which come last."""
        assert self._product
        out = self._gpu.empty(self.planes(len(x)) + spare_planes, len(x), x.width)
        self.finish(self._product(prepare(x, self.norm)), residual, out)
        return Rows(self._gpu, out)


class Router:
    """Routes for experts that are on another device."""

    def __init__(self, gpu: Gpu, spec: ExpertsSpec, router: Matrix) -> None:
        self._norm, self._product = DeviceNorm.of(gpu, spec.norm), Product([router])
        self._choose = Chooser(gpu, spec.routing)

    def __call__(self, x: Rows) -> Choices:
        return self._choose(self._product(prepare(x, self._norm)))


class Experts:
    def __init__(
        self, gpu: Gpu, spec: ExpertsSpec, router: Matrix, routed: Sequence[Mlp], shared: SharedExperts
    ) -> None:
        self._gpu, self._shared, self._choose = gpu, shared, Chooser(gpu, spec.routing)
        self._product, self._count = Product([router, *shared.parts]), len(routed)
        self._families = [Family.of(part) for part in zip(*routed, strict=True)]
        stacks = [*dict.fromkeys(family.stack for family in self._families)]
        self._resident = {stack: stack.data for stack in stacks if stack.data is not None}
        self.loan = None if self._resident else Loan(stacks, self._count)

    def _routed(
        self, x: Operand, choices: Choices, data: Mapping[Stack, Tensor], residual: Tensor | None, out: Tensor
    ) -> None:
        gpu, (rows, used), count = self._gpu, choices.experts.shape, self._count
        few = rows <= FEW_ROWS
        tile = row_tile([*data], rows if few else 2 * pieces(rows * used, count))
        lists, programs = ((None, None), rows * used) if few else (choices.members(gpu, count), count)

        def multiply(
            families: Sequence[Family], x: Operand, weights: Tensor | None, added: Tensor | None, out: Tensor
        ) -> None:
            blocks, constants = tiling([family.stack for family in families], tile)
            gpu.launch(
                expert_kernel, (pieces(rows, tile), blocks, programs),
                tuple(part_of(each.stack, *each.within(data[each.stack])) for each in families),
                *x, weights, added, out, choices.experts, *lists, rows, x.values.shape[1], out.shape[-1],
                USED=used, PICKS=power_of_two(used, 2), **constants,
            )  # fmt: skip

        inner = self._families[0].stack.rows
        multiply(self._families[:2], x, None, None, inward := gpu.empty(used * rows, 2 * inner))
        multiply(self._families[2:], gated(Rows(gpu, inward), inner), choices.weights, residual, out)

    def __call__(self, x: Rows) -> Rows:
        if not len(x):
            return x
        products = self._product(operand := prepare(x, self._shared.norm))
        choices, first = self._choose(products.columns(0, self._count)), self._shared.planes(len(x))
        out = self._gpu.empty(first + choices.experts.shape[1], len(x), x.width)
        self._shared.finish(products.columns(self._count), x, out)
        data = self.loan.take(choices) if self.loan else self._resident
        self._routed(operand, choices, data, None if first else x.settled(), out[first:])
        return Rows(self._gpu, out)
