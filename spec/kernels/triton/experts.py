"""Experts on a GPU. Each shared expert and each of a row's choices gives planes of the result."""

from collections.abc import Mapping, Sequence

import numpy as np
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
        self._gpu, self.norm, self._activation = gpu, DeviceNorm.of(gpu, spec.norm), spec.activation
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
            down(gated(inward.columns(0, width), down.span, self._activation), residual, out[:planes])
            inward, residual, out = inward.columns(width), None, out[planes:]

    def __call__(self, x: Rows, residual: Rows | None, spare_planes: int = 0) -> Rows:
        """The caller is to fill the spare planes, which come last."""
        assert self._product
        out = self._gpu.empty(self.planes(len(x)) + spare_planes, len(x), x.width)
        self.finish(self._product(prepare(x, self.norm)), residual, out)
        return Rows(self._gpu, out)


class Router:
    """Routes for experts that are on another device."""

    def __init__(self, gpu: Gpu, spec: ExpertsSpec, router: Matrix) -> None:
        self._norm, self._product = DeviceNorm.of(gpu, spec.router_norm or spec.norm), Product([router])
        self._choose = Chooser(gpu, spec)

    def __call__(self, x: Rows) -> Choices:
        return self._choose(self._product(prepare(x, self._norm)))


class Experts:
    def __init__(
        self, gpu: Gpu, spec: ExpertsSpec, router: Matrix, routed: Sequence[Mlp], shared: SharedExperts
    ) -> None:
        self._gpu, self._spec, self._shared, self._choose = gpu, spec, shared, Chooser(gpu, spec)
        self._product, self._count = Product([router, *shared.parts]), len(routed)
        self._own_router = Router(gpu, spec, router) if spec.router_norm else None
        self._biases: list[Tensor | None] = [None, None]  # of the two products
        if biases := spec.biases:
            self._biases = [gpu.send(np.hstack([biases.gate, biases.up])), gpu.send(biases.down)]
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
            families: Sequence[Family], x: Operand, extras: Sequence[Tensor | None], out: Tensor
        ) -> None:
            """The `extras` are the biases, the choices' weights and the residual."""
            blocks, constants = tiling([family.stack for family in families], tile)
            gpu.launch(
                expert_kernel, (pieces(rows, tile), blocks, programs),
                tuple(part_of(each.stack, *each.within(data[each.stack])) for each in families),
                *x, *extras, out, choices.experts, *lists, rows, x.values.shape[1], out.shape[-1],
                USED=used, PICKS=power_of_two(used, 2), **constants,
            )  # fmt: skip

        inner = self._families[0].stack.rows
        multiply(
            self._families[:2], x, (self._biases[0], None, None), inward := gpu.empty(used * rows, 2 * inner)
        )
        hidden = gated(Rows(gpu, inward), inner, self._spec.activation)
        multiply(self._families[2:], hidden, (self._biases[1], choices.weights, residual), out)

    def __call__(self, x: Rows) -> Rows:
        if not len(x):
            return x
        operand, added = prepare(x, self._shared.norm), None if self._spec.no_residual else x
        products = self._product(operand) if self._shared.parts or not self._own_router else x
        choices = self._own_router(x) if self._own_router else self._choose(products.columns(0, self._count))
        first = self._shared.planes(len(x))
        out = self._gpu.empty(first + choices.experts.shape[1], len(x), x.width)
        self._shared.finish(products.columns(self._count), added, out)
        data = self.loan.take(choices) if self.loan else self._resident
        self._routed(operand, choices, data, None if first or added is None else x.settled(), out[first:])
        return Rows(self._gpu, out)
