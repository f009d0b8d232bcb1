"""Loads a random model as `spec.load` would load a file."""

import gc
from typing import Any

from gpu_checks.card import backend_of
from gpu_checks.findings import NoRoomError, Setup
from gpu_checks.models import RandomModel, file_of
from gpu_checks.stand_in import StandInOnly
from spec import Placement, SpecError
from spec.drafters.registry import kind_of
from spec.kernels.backend import CPU
from spec.loading.build import Models, load_models
from spec.loading.plan import plan
from spec.loading.resolve import Found, Resolved
from spec.loading.settings import EngineSettings
from spec.loading.sources import Source
from spec.support.text import byte_size

_CONTEXT = 2304  # for the longest prompt that is timed
_HOST_SHARE = 0.8  # of the free memory, which weights may take


def _found(model: RandomModel) -> Found:
    kind = kind_of(file := file_of(model))
    return Found(Source(file), kind, kind.operations(file))


def load(setup: Setup, model: RandomModel, drafter: RandomModel | None = None, **placing: Any) -> Models:
    """Whatever `placing` does not move is on the card."""
    gc.collect()  # the last model's memory should count as free
    backend_of(setup)  # which prepares the interpreter, if that stands in
    name = setup.card.name
    placement = Placement(device=name, device_draft=drafter and name, **{"gpu_layers": "all"} | placing)
    settings = EngineSettings(backend="triton", context_size=_CONTEXT, ctx_checkpoints=0, placement=placement)
    drafts = [_found(drafter)] if drafter else []
    planned = plan(Resolved(settings, _found(model), drafts, None, StandInOnly(), (), ()))
    if not planned.gpus:
        raise SpecError("the kernels failed their self-check, so spec would run this on the CPU")
    for place, uses in planned.plan.memory.items():
        free = planned.hardware.devices[place].memory
        if uses.total() > free * (_HOST_SHARE if place == CPU else 1):
            raise NoRoomError(
                f"it needs {byte_size(uses.total())} on {place}, which has {byte_size(free)} free"
            )
    planned.plan.warnings.clear()  # they advise on flags, which the user did not give
    return load_models(planned)
