"""Places a model's tensor groups on the devices, from its header alone."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spec.kernels.backend import CPU
from spec.support.text import byte_size
from spec.target.placement.choice import NO_CARDS, Choice, choose
from spec.target.placement.hardware import Hardware
from spec.target.placement.options import DENSE, Placement
from spec.target.placement.patterns import overridden
from spec.target.placement.sizes import (
    ATTENTION,
    EMBEDDING,
    EXPERTS,
    FFN,
    DrafterSizes,
    Group,
    ModelSizes,
    loaded_bytes,
)
from spec.target.placement.speed import LEAST_COPIED_ROWS, Speeds, copy_kind

CPU_BATCH, GPU_BATCH = 256, 512
_COPYING_BATCHES = (2048, 4096)  # a copy costs the same for any number of rows
_CHECKPOINTS = 4  # for each slot; more are kept if memory is left over
_CONTEXT_STEP = 256
_IDLE_SHARE = 0.25
_COPIED_LAYERS = 3  # of experts: this layer's and the next one's as they came, and this one's repacked

Memory = dict[str, Counter[str]]  # bytes, by device and by use
USES = ("weights", "cache", "checkpoints", "drafter", "scratch")


class Needs(NamedTuple):
    target: ModelSizes
    drafters: Sequence[DrafterSizes] = ()  # they share one device
    context: int | None = None  # of each slot; None is the model's own, or what fits
    slots: int = 1
    checkpoints: int = _CHECKPOINTS
    batch_cap: int | None = None

    def drafter_bytes(self, context: int, on_gpu: bool) -> float:
        return sum(each.total_bytes(context, self.slots, on_gpu) for each in self.drafters)

    def drafter_experts(self, on_gpu: bool) -> int:
        return sum(each.expert_bytes(on_gpu) for each in self.drafters)


@dataclass
class Plan:
    layers: list[str]  # where -ngl and -ts put each layer, and then the output
    places: dict[Group, str]
    context: int
    batch: int
    drafter: str = CPU
    main_gpu: str = "CUDA0"
    cards: Choice = NO_CARDS
    copy_from: dict[str, int | None] = field(default_factory=dict)  # rows, for dense weights and for experts
    not_copied: dict[str, str] = field(default_factory=dict)  # why, for those that would gain by it
    memory: Memory = field(default_factory=dict)
    spare: dict[str, int] = field(default_factory=dict)  # bytes left on each GPU, beyond its margin
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None  # why it cannot be loaded

    @property
    def uses_gpus(self) -> bool:
        return any(uses.total() for place, uses in self.memory.items() if place != CPU)

    @property
    def drafter_experts(self) -> str:
        """Where a head's experts are. A draft reads as few of them as a token does of the target's."""
        return CPU if EXPERTS in self.spilled else self.drafter

    @property
    def spilled(self) -> set[str]:
        """The kinds of weights that passes read on the CPU."""
        return {copy_kind(g) for g, place in self.places.items() if place == CPU and g.kind != EMBEDDING}


class Planner:
    def __init__(
        self, needs: Needs, options: Placement, hardware: Hardware, cards: Choice | None = None
    ) -> None:
        """If the `cards` are chosen already, the `hardware` needs no others."""
        cards = cards or choose(options, hardware.cards, bool(needs.drafters))
        self._needs, self._options, self._cards, self._gpus = needs, options, cards, cards.spread
        self._devices = {name: hardware.devices[name] for name in (CPU, *cards.opened)}
        self._sizes, self._layers = needs.target, needs.target.config.layers
        self._main = cards.main or [*cards.opened, "CUDA0"][0]
        self._routed = {g: size for g, size in self._sizes.weights.items() if g.kind == EXPERTS}
        self.speeds = Speeds(needs.target, hardware, self._main)
        margins = dict(zip(cards.counted, options.margins, strict=False))
        self._room = {
            name: self._devices[name].memory - margins.get(name, options.margins[-1]) for name in cards.opened
        }
        self._forced, self._warnings = (
            overridden(needs.target, options.overrides()) if self._gpus else ({}, [])
        )

    def memory(self, plan: Plan) -> Memory:
        needs, sizes = self._needs, self._sizes
        memory: Memory = {place: Counter() for place in self._devices}
        for group, place in plan.places.items():
            memory[place]["weights"] += sizes.weight_bytes(group, place != CPU)
            if group.kind == ATTENTION:
                memory[place]["cache"] += round(
                    needs.slots * sizes.sequence_bytes(group.layer, plan.context, place != CPU)
                )
                checkpoints = needs.slots * min(needs.checkpoints, _CHECKPOINTS)
                memory[place]["checkpoints"] += checkpoints * sizes.checkpoint_bytes(
                    group.layer, place != CPU
                )
        if needs.drafters:
            memory[plan.drafter]["drafter"] = round(needs.drafter_bytes(plan.context, plan.drafter != CPU))
            if plan.drafter_experts != plan.drafter:
                memory[plan.drafter]["drafter"] -= needs.drafter_experts(on_gpu=True)
                memory[CPU]["drafter"] += needs.drafter_experts(on_gpu=False)
        if room := self._room_for_copies(plan):
            memory[self._main]["scratch"] = room
        for place, uses in memory.items():
            uses["scratch"] += sizes.scratch_bytes(plan.batch, place != CPU) if uses.total() else 0
        return memory

    def _room_for_copies(self, plan: Plan) -> int:
        copied = [g for g, place in plan.places.items() if place == CPU and plan.copy_from.get(copy_kind(g))]
        dense = (g for g in copied if g.kind in (ATTENTION, FFN))
        matrices = (loaded_bytes(tensor) for g in dense for tensor in self._sizes.groups[g].values())
        experts = (self._routed[g] for g in copied if g.kind == EXPERTS)
        return max(matrices, default=0) + _COPIED_LAYERS * max(experts, default=0)

    def _batch(self, usual: int) -> int:
        wanted = self._options.batch or usual
        return min(wanted, self._needs.batch_cap or wanted)

    def _drafter_alone(self, context: int, batch: int) -> int:
        """What a GPU needs for the drafter, with nothing else there."""
        return round(self._needs.drafter_bytes(context, True)) + self._sizes.scratch_bytes(batch, True)

    def _fits(self, plan: Plan) -> bool:
        used, rooms = self.memory(plan), dict(self._room)
        if (own := self._cards.drafter) in rooms:
            # Moving the target's weights would not help a drafter that was put where it does not fit.
            rooms[own] = max(rooms[own], self._drafter_alone(plan.context, plan.batch))
        return all(not used[gpu].total() or used[gpu].total() <= room for gpu, room in rooms.items())

    def _spread(self, count: int, shares: Sequence[float] = ()) -> list[str]:
        """llama.cpp's rule: the last `count` layers, in runs as long as the GPUs' shares."""
        count = min(count, self._layers + 1)
        shares = (
            shares if shares and len(self._gpus) > 1 else [self._devices[gpu].memory for gpu in self._gpus]
        )
        ends = list(itertools.accumulate(shares))
        on_gpus = [self._gpus[bisect.bisect(ends, index * ends[-1] / count)] for index in range(count)]
        return [CPU] * (self._layers + 1 - count) + on_gpus

    def _laid_out(
        self, layers: list[str], context: int, like: Plan | None = None, spill: bool = False
    ) -> Plan:
        """A plan with each group on its layer's device. With `spill`, the experts stay on the CPU."""
        places = {
            g: CPU if g.kind == EMBEDDING or (spill and g.kind == EXPERTS) else layers[g.layer]
            for g in self._sizes.groups
        }
        places |= self._forced
        for group, place in places.items():
            # The CPU runs shared experts only as part of its routed ones.
            if group.kind == EXPERTS and places.get(shared := Group(group.layer, FFN)) == CPU:
                places[shared] = place
        plan = Plan(layers, places, context, self._batch(GPU_BATCH), CPU, self._main, self._cards)
        if self._cards.drafter:
            plan.drafter = self._cards.drafter
        elif self._needs.drafters and {*places.values()} != {CPU}:
            size = self._drafter_alone(context, plan.batch)
            size -= self._needs.drafter_experts(on_gpu=True) if EXPERTS in plan.spilled else 0
            plan.drafter = self._main if size <= self._room[self._main] else CPU
        if like:
            plan.batch, plan.copy_from, plan.not_copied = like.batch, like.copy_from, like.not_copied
        return plan

    def _with_copies(self, plan: Plan, forced: Mapping[str, bool]) -> Plan:
        for kind in sorted(plan.spilled):
            plan.copy_from[kind] = (
                (LEAST_COPIED_ROWS if forced[kind] else None)
                if kind in forced
                else self.speeds.break_even(kind)
            )
        if reachable := [rows for rows in plan.copy_from.values() if rows and rows < _COPYING_BATCHES[-1]]:
            plan.batch = self._batch(_COPYING_BATCHES[2 * max(reachable) > _COPYING_BATCHES[0]])
        for kind, rows in plan.copy_from.items():
            if rows and rows > plan.batch:  # so no memory is set aside for it
                plan.copy_from[kind], plan.not_copied[kind] = None, f"a pass has at most {plan.batch} rows"
        return plan

    def _filled(self, context: int, like: Plan | None = None, spill: bool = False) -> Plan:
        """From the output backwards, each GPU takes layers until it is full."""
        layers, gpus = [CPU] * (self._layers + 1), list(self._gpus)
        for layer in reversed(range(len(layers))):
            while gpus:
                layers[layer] = gpus[-1]
                if self._fits(self._laid_out(layers, context, like, spill)):
                    break
                layers[layer] = CPU
                gpus.pop()
        return self._laid_out(layers, context, like, spill)

    def _whole(self, context: int) -> Plan | None:
        """A plan with nothing on the CPU, if one fits. One GPU is best, since a pass is then one graph."""
        everything = self._layers + 1
        for layers in ([self._main] * everything, self._spread(everything)):
            if self._fits(plan := self._laid_out(layers, context)):
                return plan
        if len(self._gpus) == 1:
            return None
        filled = self._filled(context)
        return None if filled.spilled else filled

    def _spilling(self, context: int, forced: Mapping[str, bool]) -> Plan:
        """A plan that leaves weights on the CPU. Experts leave first, since a token reads few of them."""
        has_experts = any(group.kind == EXPERTS for group in self._sizes.groups)
        layers = self._spread(self._layers + 1 if has_experts else self._layers)
        plan = self._with_copies(self._laid_out(layers, context, spill=has_experts), forced)
        if not has_experts or not self._fits(plan):
            # What spills decides the batch, whose scratch memory decides what fits: hence two turns.
            first_try = self._with_copies(self._filled(context, plan, has_experts), forced)
            plan = self._filled(context, first_try, has_experts)
        self._bring_experts_back(plan)
        return plan

    def _bring_experts_back(self, plan: Plan) -> None:
        for group in reversed([group for group in plan.places if group.kind == EXPERTS]):
            plan.places[group] = plan.layers[group.layer]
            if not self._fits(plan):
                plan.places[group] = CPU

    def _longest(self, target_fits: Callable[[int], object]) -> int:
        """Choose the context. As with llama.cpp's --fit, one that is not set shrinks before weights move."""
        options, own = self._options, self._sizes.config.context_length

        def fits(context: int) -> bool:
            room = self._room.get(self._cards.drafter or CPU, math.inf)
            return self._drafter_alone(context, self._batch(GPU_BATCH)) <= room and bool(target_fits(context))

        if given := self._needs.context or options.context:
            return min(given, own)
        if not options.fit or fits(own):
            return own
        sizes = range(min(options.fit_ctx, own), own + 1, _CONTEXT_STEP)
        fitting = bisect.bisect(sizes, False, key=lambda size: not fits(size))
        return sizes[max(fitting - 1, 0)]

    def _placed(self, forced: Mapping[str, bool]) -> Plan:
        """`forced` says of some kinds of weights whether they are copied for a prompt."""
        options = self._options
        if options.fit and options.layers is None and not options.shares and not options.overrides():
            context = self._longest(self._whole)
            return self._whole(context) or self._spilling(context, forced)
        layers = self._spread(self._layers + 1 if options.layers is None else options.layers, options.shares)

        def as_told(context: int) -> Plan:
            plan = self._laid_out(layers, context)
            return (
                plan
                if {*plan.places.values()} == {CPU} and not any(forced.values())
                else self._with_copies(plan, forced)
            )

        return as_told(self._longest(lambda context: self._fits(as_told(context))))

    def _choose(self) -> Plan:
        """Room to copy experts may push other experts off the GPU, but nothing that every token reads."""
        forced = self._options.forced_copies()
        plan = self._placed(forced)
        if EXPERTS in forced or not plan.copy_from.get(EXPERTS):
            return plan
        without = self._placed(forced | {EXPERTS: False})
        if self._fits(plan) and self._dense_on_cpu(plan) <= self._dense_on_cpu(without):
            return plan
        room = byte_size(_COPIED_LAYERS * max(self._routed.values()))
        without.not_copied[EXPERTS] = f"{self._main} cannot spare the {room} that it takes"
        return without

    def _dense_on_cpu(self, plan: Plan) -> int:
        dense = (g for g, place in plan.places.items() if place == CPU and g.kind not in (EMBEDDING, EXPERTS))
        return sum(self._sizes.weights[g] for g in dense)

    def plan(self) -> Plan:
        if not self._gpus:
            plan = self._laid_out([CPU] * (self._layers + 1), self._longest(lambda _: True))
        else:
            plan, embedding = self._choose(), Group(-1, EMBEDDING)
            others = {place for group, place in plan.places.items() if group != embedding}
            if embedding in plan.places and embedding not in self._forced and len(others) == 1:
                plan.places[embedding] = others.pop()
                if not self._fits(plan):
                    plan.places[embedding] = CPU
        plan.copy_from = {
            kind: plan.copy_from.get(kind)
            for kind in (DENSE, EXPERTS)
            if kind in plan.spilled & {*plan.copy_from}
        }
        if {*plan.places.values()} == {CPU} and not any(plan.copy_from.values()):
            plan.batch = min(self._batch(CPU_BATCH), CPU_BATCH)
        plan.memory = self.memory(plan)
        plan.spare = {gpu: max(int(room - plan.memory[gpu].total()), 0) for gpu, room in self._room.items()}
        plan.warnings = [*self._warnings, *self._doubts(plan)]
        for gpu in self._room:
            if (needed := plan.memory[gpu].total()) > (free := self._devices[gpu].memory):
                uses = ", ".join(
                    f"{byte_size(plan.memory[gpu][use])} of {use}" for use in USES if plan.memory[gpu][use]
                )
                flags = "--device-draft, " * (gpu == self._cards.drafter) + "-ngl, -ts, -ot and --fit off"
                plan.problem = (
                    f"{gpu} has {byte_size(free)} free, but needs {byte_size(needed)} ({uses}); "
                    f"leave out {flags}, or lower -c"
                )
        return plan

    def _doubts(self, plan: Plan) -> list[str]:
        options, own, doubts = self._options, self._sizes.config.context_length, []
        if plan.context < own and not (self._needs.context or options.context):
            doubts.append(
                f"the context is {plan.context:,} tokens, not {own:,}, to spare GPU memory; -c sets it"
            )
        if self._gpus and options.split_mode not in ("layer", "none"):
            doubts.append(f"-sm {options.split_mode} is run as -sm layer: spec does not split a matrix")
        if options.shares and options.split_mode == "none":
            doubts.append("-ts has no effect with -sm none")
        if self._cards.drafter and len(options.draft_cards or ()) > 1:
            doubts.append(f"the drafter goes whole to {plan.drafter}, the first card of --device-draft")
        if self._gpus and options.forced_copies() and not plan.spilled:
            doubts.append("-op and --no-op-offload have no effect: no weights are on the CPU")
        spilled = [
            self._sizes.weights[g] for g, place in plan.places.items() if place == CPU and g.kind != EMBEDDING
        ]
        for gpu in self._gpus:
            idle = self._room[gpu] - plan.memory[gpu].total()
            if (
                spilled
                and options.layers != 0
                and idle > max(_IDLE_SHARE * self._devices[gpu].memory, 2 * max(spilled))
            ):
                placing = {*options.given()} - {"device", "device_draft"}
                cure = "leave out the placement flags" if placing else "lower -c or --fit-target"
                doubts.append(
                    f"{byte_size(idle)} of {gpu} is idle while {byte_size(sum(spilled))} of weights are on "
                    f"the CPU; {cure} to use it"
                )
        if (weights := plan.memory[CPU]["weights"]) > self._devices[CPU].memory:
            doubts.append(
                f"the CPU's {byte_size(weights)} of weights do not fit in memory, so they will be far slower"
            )
        return doubts
