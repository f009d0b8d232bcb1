"""The second step: from headers and hardware to a placement."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from spec.kernels import create_backend, gpu_backend
from spec.kernels.backend import CPU, Backend
from spec.kernels.cards import GPU_BACKENDS, find_cards, require_gpu, why_no_gpu
from spec.kernels.cpu import CpuBackend
from spec.loading.resolve import Resolved
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile
from spec.target.model import missing_kernel, require_kernels
from spec.target.placement.backends import self_check_failure, warn_without_gpu
from spec.target.placement.choice import NO_CARDS, Choice, choose
from spec.target.placement.hardware import NO_GPU, Hardware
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

    @property
    def fits(self) -> bool:
        on_cpu = self.plan.memory[CPU]
        return not self.plan.problem and on_cpu["weights"] + on_cpu["drafter"] <= self.hardware.cpu.memory

    def drafter_facts(self) -> list[dict[str, Any]]:
        """A drafter's bytes are its weights, its caches and the taps that are kept for it."""
        plan, slots = self.plan, self.needs.slots
        return [
            {
                "name": found.source.stored.name,
                "kind": found.kind.name,
                "description": found.kind.description,
                "device": plan.drafter,
                "experts_device": plan.drafter_experts if sizes.expert_bytes(on_gpu=False) else None,
                "bytes": round(sizes.total_bytes(plan.context, slots, plan.drafter != CPU)),
            }
            for found, sizes in zip(self.resolved.drafts, self.needs.drafters, strict=True)
        ]


def _placement(resolved: Resolved) -> Placement:
    return resolved.settings.placement or Placement()


def _choose_cards(resolved: Resolved, machine: Hardware | None) -> Choice:
    backend, options = resolved.settings.backend, _placement(resolved)
    unwanted = options.cards == [] or (options.layers == 0 and options.given() == ["gpu_layers"])
    why_none = "--device is none"
    if machine:
        why_none = why_none if machine.gpus else NO_GPU
        chosen = choose(options, machine.cards, bool(resolved.drafts), why_none)
    elif backend not in GPU_BACKENDS:
        warn_without_gpu(options, f"the back end is {backend}")
        return NO_CARDS
    elif unwanted and not options.draft_cards:
        chosen = NO_CARDS  # looking for cards would import torch
    else:
        if backend == "triton":
            require_gpu(backend)
        why_none = why_no_gpu(backend) or why_none
        chosen = choose(options, find_cards(backend), bool(resolved.drafts), why_none)
    if not chosen.target:
        warn_without_gpu(replace(options, device_draft=None), why_none)
    if options.draft_cards is not None and not resolved.drafts:
        log.warning("--device-draft has no effect: there is no draft model; name one with -md")
    return chosen


def gpus_work(resolved: Resolved, gpus: Gpus, cards: Choice, files: Sequence[ModelFile]) -> bool:
    """Whether the GPUs have every kernel, and pass their self-check. `files` are the target and drafts."""
    settings = resolved.settings
    caches = [settings.cache_types, *[settings.draft_cache_types] * len(resolved.drafts)]
    for model, file, types in zip([resolved.target, *resolved.drafts], files, caches, strict=True):
        places = cards.target if model is resolved.target else [cards.drafter or cards.main or CPU]
        for gpu in (gpus[place] for place in places if place != CPU):
            if settings.backend != "auto":
                require_kernels(file.name, model.operations, gpu)
            reason = missing_kernel(file.name, model.operations, gpu)
            if reason := reason or self_check_failure(gpu, file, model.operations, types):
                log.warning("%s; running on the CPU instead", reason)
                return False
    return True


def plan_on(
    resolved: Resolved, host: Backend, gpus: Gpus, cards: Choice = NO_CARDS, machine: Hardware | None = None
) -> Planned:
    settings, target = resolved.settings, resolved.target.source.header()
    needs = Needs(
        ModelSizes(target, config_of(target), settings.cache_types),
        [each.kind.sizes(each.source.header(), settings.draft_cache_types) for each in resolved.drafts],
        settings.context_size,
        settings.slots,
        settings.ctx_checkpoints,
        settings.batch_size,
    )
    hardware = machine or Hardware(
        MeasuredCpu(host), {name: MeasuredGpu(each) for name, each in gpus.items()}
    )
    planner = Planner(needs, _placement(resolved), hardware, cards)
    planned = Planned(resolved, host, gpus, hardware, needs, planner.plan(), planner.speeds)
    if planned.fits or not any(each.unasked for each in resolved.drafts):
        return planned
    # Weights that run from their file would cost more than a head can gain.
    without = plan_on(replace(resolved, drafts=()), host, gpus, cards, machine)
    if not without.fits and not planned.plan.problem:
        return planned
    log.warning("drafting without the model's head, which does not fit in memory; close other programs")
    return without


def plan(resolved: Resolved, machine: Hardware | None = None) -> Planned:
    """Plan for this machine, or for one that is described, which gives a plan that cannot be built."""
    settings, models = resolved.settings, [resolved.target, *resolved.drafts]
    kind = "cpu" if settings.backend == "triton" else settings.backend
    host = create_backend(kind, settings.threads, settings.numa, settings.amx)
    for model in models:
        require_kernels(model.source.stored.name, model.operations, host)
    cards = _choose_cards(resolved, machine)
    if machine:
        return plan_on(resolved, host, {}, cards, machine)
    gpus = {name: gpu_backend(cards.present[name], cast(CpuBackend, host)) for name in cards.opened}
    if gpus and not gpus_work(resolved, gpus, cards, [model.source.header() for model in models]):
        return plan_on(resolved, host, {})
    return plan_on(resolved, host, gpus, cards)
