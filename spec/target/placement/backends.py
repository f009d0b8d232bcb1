"""From a plan to the back ends that carry it out."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from spec.kernels.backend import CPU, Backend
from spec.kernels.operations import CacheTypes, Operation
from spec.support.text import byte_size
from spec.target.architectures.parts.config import TargetCache
from spec.target.files.model_file import ModelFile
from spec.target.placement.options import DENSE, Placement
from spec.target.placement.planner import Needs, Plan
from spec.target.placement.report import placing_flags
from spec.target.placement.sizes import ATTENTION, EXPERTS, Group, ModelSizes, is_placed, is_router

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend
    from spec.kernels.triton.self_check import Case

log = logging.getLogger(__name__)

# (device, with inline PTX, kernel), for each that has passed in this process.
_checked: set[tuple[str, bool, str]] = set()


class Placed(NamedTuple):
    target: Backend
    drafters: Sequence[Backend]
    spare_bytes: int | None = None  # for the prompt cache, if that is on a GPU


def _snippets_work(backend: "TritonBackend", file: ModelFile) -> bool:
    from spec.kernels.gpu_formats import format_of
    from spec.kernels.triton.snippet_check import snippets_agree

    formats = {format_of(tensor.type) for name, tensor in file.tensors.items() if is_placed(name, tensor)}
    try:
        return not backend.gpu.uses_ptx or all(snippets_agree(backend.gpu, form) for form in formats)
    except Exception:  # of the compiler or the driver, which may raise anything
        return False


def self_check_failure(
    backend: "TritonBackend", file: ModelFile, operations: Iterable[Operation], types: CacheTypes
) -> str | None:
    """Run each kernel that a model needs. With a header alone, its products are tried on zeros."""
    from spec.kernels.triton import self_check

    cases: dict[str, Case] = {}
    for tensor in (tensor for name, tensor in file.tensors.items() if is_placed(name, tensor)):
        name = f"products with {tensor.type}" + (" zeros" if file.header_only else "")
        cases[name] = cases.get(name) or self_check.product_case(tensor)
    cases |= (self_check.case_for(operation, types) for operation in operations)
    device = f"CUDA{backend.gpu.index}"
    cases = {
        kernel: case
        for kernel, case in cases.items()
        if (device, backend.gpu.uses_ptx, kernel) not in _checked
    }
    failure = (
        self_check.first_failure(backend, cases)
        if _snippets_work(backend, file)
        else "a snippet differs from its plain twin"
    )
    if failure and backend.gpu.uses_ptx:
        backend.gpu.uses_ptx, first = False, failure
        if not (failure := self_check.first_failure(backend, cases)):
            log.warning("%s unpacks weights without inline PTX, which is slower: with it, %s", device, first)
    if failure:
        return f"{device} failed its self-check: {failure}"
    _checked.update((device, backend.gpu.uses_ptx, kernel) for kernel in cases)
    return None


def _backends(plan: Plan, needs: Needs, devices: dict[str, Backend]) -> tuple[Backend, list[Backend]]:
    from spec.kernels.split import Places, SplitBackend

    places, own = {*plan.places.values()}, devices[plan.drafter]
    # A drafter that borrows the target's matrices needs the target's kind of back end.
    borrows_from_afar = any(each.borrows for each in needs.drafters) and places != {plan.drafter}
    if len(places) == 1 and not any(plan.copy_from.values()) and not borrows_from_afar:
        return devices[places.pop()], [own] * len(needs.drafters)

    def split(model: ModelSizes, of: dict[Group, str], *copy_from: int | None) -> Backend:
        # Attention runs where the cache is, which for some drafters is the target's.
        borrowed = isinstance(model.config.stores[0], TargetCache)
        config, held = (needs.target.config, plan.places) if borrowed else (model.config, of)
        mixers = {
            layer: held[Group(layer, ATTENTION)]
            for layer in range(config.layers)
            if config.owner(layer) == layer
        }
        recurrent = [mixers.pop(layer) for layer in config.recurrent_layers]

        def place_of(name: str) -> str:
            group = model.group_of(name)
            # A router is apart from its experts only if they are on the CPU.
            experts = of[Group(group.layer, EXPERTS)] if is_router(name) else CPU
            return of[group] if experts == CPU else experts

        where = Places(place_of, [*mixers.values()], recurrent, plan.main_gpu, *copy_from)
        return SplitBackend(devices, where, " ".join(placing_flags(plan)))

    target = split(needs.target, plan.places, plan.copy_from.get(DENSE), plan.copy_from.get(EXPERTS))

    def borrowing(sizes: ModelSizes) -> Backend:
        return split(
            sizes, {g: plan.drafter_experts if g.kind == EXPERTS else plan.drafter for g in sizes.groups}
        )

    return target, [borrowing(each.sizes) if each.borrows else own for each in needs.drafters]


def warn_without_gpu(options: Placement, reason: str) -> None:
    flags = [
        f"--{name.replace('_', '-')}" for name in options.given() if name != "gpu_layers" or options.layers
    ]
    if flags:
        log.warning("%s %s no effect: %s", ", ".join(flags), "has" if len(flags) == 1 else "have", reason)


def place(plan: Plan, needs: Needs, devices: Mapping[str, Backend]) -> Placed:
    if not plan.uses_gpus:
        return Placed(devices[CPU], [devices[CPU]] * len(needs.drafters))
    used = {name: uses for name, uses in plan.memory.items() if uses.total()}
    shares = (f"{byte_size(uses['weights'])} on {name}" for name, uses in used.items())
    log.info("Weights: %s; `spec plan` has the details", ", ".join(shares))
    spare = (
        plan.spare[name] + uses["checkpoints"] for name, uses in used.items() if name != CPU and uses["cache"]
    )
    needed = {name: each for name, each in devices.items() if name in (*used, CPU, plan.main_gpu)}
    return Placed(*_backends(plan, needs, needed), min(spare, default=None))
