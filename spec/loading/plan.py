"""The second step: from headers and hardware to a placement."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spec.kernels import create_backend, gpu_backends, why_no_gpu
from spec.kernels.backend import CPU, Backend
from spec.kernels.cpu import CpuBackend
from spec.loading.resolve import Resolved
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile
from spec.target.model import missing_kernel, require_kernels
from spec.target.placement.backends import self_check_failure, warn_without_gpu
from spec.target.placement.hardware import Hardware
from spec.target.placement.measuring import MeasuredCpu, MeasuredGpu
from spec.target.placement.options import Placement
from spec.target.placement.planner import Needs, Plan, Planner
from spec.target.placement.sizes import ModelSizes
from spec.target.placement.speed import Speeds

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend

log = logging.getLogger(__name__)

Gpus = Mapping[str, "TritonBackend"]


@dataclass(frozen=True)
class Planned:
    resolved: Resolved
    host: Backend
    gpus: Gpus
    hardware: Hardware
    needs: Needs
    plan: Plan
    speeds: Speeds

    @property
    def devices(self) -> dict[str, Backend]:
        return {CPU: self.host, **self.gpus}


def _placement(resolved: Resolved) -> Placement:
    return resolved.settings.placement or Placement()


def _find_gpus(resolved: Resolved, host: Backend) -> Gpus:
    name, options = resolved.settings.backend, _placement(resolved)
    wanted = options.layers != 0 or options.given() != ["gpu_layers"]
    if not (gpus := gpu_backends(name, host) if isinstance(host, CpuBackend) and wanted else {}):
        warn_without_gpu(options, why_no_gpu(name if wanted else "cpu") or "")
    return gpus


def gpus_work(resolved: Resolved, gpus: Gpus, files: Sequence[ModelFile]) -> bool:
    """Whether the GPUs have every kernel, and pass their self-check. `files` are the target and drafts."""
    settings, options = resolved.settings, _placement(resolved)
    asked = (
        gpu for name, gpu in gpus.items() if options.split_mode != "none" or name == f"CUDA{options.main_gpu}"
    )
    caches = [settings.cache_types, *[settings.draft_cache_types] * len(resolved.drafts)]
    for gpu in asked:
        for model, file, types in zip([resolved.target, *resolved.drafts], files, caches, strict=True):
            if settings.backend != "auto":
                require_kernels(file.name, model.operations, gpu)
            reason = missing_kernel(file.name, model.operations, gpu)
            if reason := reason or self_check_failure(gpu, file, model.operations, types):
                log.warning("%s; running on the CPU instead", reason)
                return False
    return True


def plan_on(resolved: Resolved, host: Backend, gpus: Gpus, machine: Hardware | None = None) -> Planned:
    settings, target = resolved.settings, resolved.target.source.header()
    needs = Needs(
        ModelSizes(target, config_of(target), settings.cache_types),
        [each.kind.sizes(each.source.header(), settings.draft_cache_types) for each in resolved.drafts],
        settings.context_size,
        settings.slots,
        settings.ctx_checkpoints,
        settings.batch_size,
    )
    hardware = machine or Hardware(MeasuredCpu(host), list(map(MeasuredGpu, gpus.values())))
    planner = Planner(needs, _placement(resolved), hardware)
    return Planned(resolved, host, gpus, hardware, needs, planner.plan(), planner.speeds)


def plan(resolved: Resolved, machine: Hardware | None = None) -> Planned:
    """Plan for this machine, or for one that is described, which gives a plan that cannot be built."""
    settings, models = resolved.settings, [resolved.target, *resolved.drafts]
    host = create_backend("cpu" if settings.backend == "triton" else settings.backend, settings.threads)
    for model in models:
        require_kernels(model.source.stored.name, model.operations, host)
    gpus = {} if machine else _find_gpus(resolved, host)
    if gpus and not gpus_work(resolved, gpus, [model.source.header() for model in models]):
        gpus = {}
    return plan_on(resolved, host, gpus, machine)
