"""From a plan to the back ends that carry it out."""

import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from spec.kernels.backend import CPU, Backend, CacheTypes, DeltaShape, Heads, Routing
from spec.kernels.cpu import CpuBackend
from spec.support.errors import SpecError
from spec.support.text import byte_size
from spec.target.architectures.config import DFLASH
from spec.target.placement.measuring import measured
from spec.target.placement.options import DENSE, Placement
from spec.target.placement.planner import Needs, Plan, Planner
from spec.target.placement.report import placing_flags
from spec.target.placement.sizes import ATTENTION, EXPERTS, Group, ModelSizes, is_placed

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend
    from spec.kernels.triton.self_check import Case

log = logging.getLogger(__name__)

# (device, kernel), for each that has passed in this process.
_checked: set[tuple[str, str]] = set()


class Placed(NamedTuple):
    target: Backend
    drafter: Backend
    context: int | None = None
    batch: int | None = None
    spare_bytes: int | None = None  # for the prompt cache, if that is on a GPU


def _cases(sizes: ModelSizes) -> "Iterator[tuple[str, Case]]":
    from spec.kernels.triton import self_check

    config, types = sizes.config, sizes.cache_types
    types = CacheTypes(*("q8_0" if name == "q4_0" else name for name in types))
    samples = {tensor.type: tensor for name, tensor in sizes.file.tensors.items() if is_placed(name, tensor)}
    for name, tensor in samples.items():
        yield f"products with {name}", self_check.product_case(tensor)
    yield "gated MLPs", self_check.mlp_case
    if config.latent:
        yield f"latent attention over {types.keys}", self_check.latent_case(types)
    else:
        heads, case = Heads(4, 2, config.heads.size), self_check.attention_case
        yield (
            f"attention with heads of {heads.size} over {'/'.join(types)}",
            case(heads, types, gated=bool(config.delta)),
        )
    if config.delta:
        yield "the gated delta rule", self_check.delta_case(DeltaShape(1, 2, *config.delta[2:]))
    if config.experts:
        yield "experts", self_check.experts_case(Routing(2, config.experts.routing.sigmoid, groups=2))


def self_check_failure(backend: "TritonBackend", models: Iterable[ModelSizes]) -> str | None:
    from spec.kernels.triton.self_check import first_failure

    name = f"CUDA{backend.gpu.index}"
    cases = {
        kernel: case for sizes in models for kernel, case in _cases(sizes) if (name, kernel) not in _checked
    }
    if failure := first_failure(backend, cases):
        return f"{name} failed its self-check: {failure}"
    _checked.update((name, kernel) for kernel in cases)
    return None


def _backends(plan: Plan, needs: Needs, devices: dict[str, Backend]) -> tuple[Backend, Backend]:
    from spec.kernels.split import Places, SplitBackend

    sizes, places, drafter = needs.target, {*plan.places.values()}, needs.drafter
    # A DFlash drafter borrows the target's matrices, so the two need one kind of back end.
    borrows = drafter is not None and drafter.file.architecture == DFLASH
    if len(places) == 1 and not any(plan.copy_from.values()) and (not borrows or places == {plan.drafter}):
        return devices[places.pop()], devices[plan.drafter]

    def split(model: ModelSizes, of: dict[Group, str], *copy_from: int | None) -> Backend:
        mixers = {layer: of[Group(layer, ATTENTION)] for layer in range(model.config.layers)}
        recurrent = [mixers.pop(layer) for layer in model.config.recurrent_layers]
        where = Places(
            lambda name: of[model.group_of(name)], [*mixers.values()], recurrent, plan.main_gpu, *copy_from
        )
        return SplitBackend(devices, where, " ".join(placing_flags(plan)))

    target = split(sizes, plan.places, plan.copy_from.get(DENSE), plan.copy_from.get(EXPERTS))
    return target, split(
        drafter, dict.fromkeys(drafter.groups, plan.drafter)
    ) if drafter and borrows else devices[plan.drafter]


def warn_without_gpu(options: Placement, reason: str) -> None:
    flags = [
        f"--{name.replace('_', '-')}" for name in options.given() if name != "gpu_layers" or options.layers
    ]
    if flags:
        log.warning("%s %s no effect: %s", ", ".join(flags), "has" if len(flags) == 1 else "have", reason)


def place(needs: Needs, options: Placement, host: CpuBackend, gpus: "dict[str, TritonBackend]") -> Placed:
    """If a GPU fails its self-check, everything stays on the `host`."""
    asked = [gpus[name] for name in gpus if options.split_mode != "none" or name == f"CUDA{options.main_gpu}"]
    for gpu in asked:
        if failure := self_check_failure(gpu, filter(None, (needs.target, needs.drafter))):
            log.warning("%s; running on the CPU instead", failure)
            return Placed(host, host)
    hardware = measured(host, gpus)
    plan = Planner(needs, options, hardware).plan()
    for warning in plan.warnings:
        log.warning("%s", warning)
    if plan.problem:
        raise SpecError(plan.problem)
    used = {name: uses for name, uses in plan.memory.items() if uses.total()}
    if used.keys() == {CPU}:
        return Placed(host, host)
    shares = (f"{byte_size(uses['weights'])} on {name}" for name, uses in used.items())
    log.info("Weights: %s; `spec plan` has the details", ", ".join(shares))
    spare = (
        max(hardware.devices[name].memory - uses.total() - max(options.margins), 0) + uses["checkpoints"]
        for name, uses in used.items()
        if name != CPU and uses["cache"]
    )
    backends = _backends(
        plan,
        needs,
        {CPU: host} | {name: gpus[name] for name in gpus if name in used or name == plan.main_gpu},
    )
    return Placed(*backends, plan.context, plan.batch, min(map(int, spare), default=None))
