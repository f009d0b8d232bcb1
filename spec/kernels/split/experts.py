"""A layer whose routed experts are on the CPU, and whose router and shared experts are on a GPU."""

import functools
from typing import Any, NamedTuple

from torch import Tensor

from spec.kernels.backend import CPU
from spec.kernels.native import native
from spec.kernels.split.runner import Located, Runner, Staging
from spec.kernels.triton.device import Gpu
from spec.kernels.triton.experts import Router, SharedExperts
from spec.kernels.triton.rowwise import Rows


class ExpertsBeside(NamedTuple):
    """The GPU routes, and runs the shared experts while the CPU runs the routed ones."""

    place: str
    gpu: Gpu
    staging: Staging
    router: Router
    shared: SharedExperts | None
    routed: native.Experts
    residual: bool

    def _route(self, x: Rows) -> list[Tensor]:
        chosen, weights = self.router(x)
        sent = {"rows": x.settled(), "chosen": chosen, "weights": weights}
        return [self.staging.download(role, values) for role, values in sent.items()]

    def _mix(self, sent: list[Tensor], live: int | None, routed: Any = None) -> Tensor:
        self.gpu.wait(routed)
        x, chosen, weights = (each.numpy()[:live] for each in sent)
        buffer = self.staging.to_upload(*sent[0].shape)
        self.routed.mix(x, chosen, weights, out := buffer.numpy()[:live])
        if self.residual and not self.shared:  # which would have added it
            out += x
        return buffer

    def _join(self, mixed: Tensor, shared: Rows | None = None) -> Rows:
        planes = self.gpu.empty(1, *mixed.shape) if shared is None else shared.planes
        self.gpu.copy(planes[-1], mixed)
        return Rows(self.gpu, planes)

    def __call__(self, runner: Runner, x: Located) -> Located:
        on_gpu, on_host = (functools.partial(runner.run, place) for place in (self.place, CPU))
        x = runner.moved(x, self.place)
        sent, live = on_gpu(self._route, x), runner.live_rows(x)
        if not (experts := self.shared):
            return on_gpu(self._join, on_host(self._mix, sent, live))
        routed = on_host(self.gpu.mark)
        shared = on_gpu(lambda rows: experts(rows, rows if self.residual else None, spare_planes=1), x)
        return on_gpu(self._join, on_host(self._mix, sent, live, routed), shared)
