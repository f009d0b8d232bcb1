"""A plan's figures, as data and in words."""

import itertools
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from spec.kernels.backend import CPU
from spec.support.text import byte_size
from spec.target.placement.hardware import Hardware
from spec.target.placement.planner import USES, Plan
from spec.target.placement.sizes import ATTENTION, EMBEDDING, EXPERTS, FFN, OUTPUT, ModelSizes
from spec.target.placement.speed import Seconds, Speeds

JSON_VERSION = 1
_DECODING_CONTEXT, _PROMPT = 64, 512  # the means of `spec bench`'s usual tests
_TENSORS = {
    ATTENTION: r"(attn|ssm)_",
    FFN: r"ffn_(gate|up|down)(_shexp)?\.",
    EXPERTS: r"ffn_.*_exps",
}


def equivalent_flags(plan: Plan) -> list[str]:
    flags = ["-c", str(plan.context), "-b", str(plan.batch), "-ub", str(plan.batch), *placing_flags(plan)]
    # llama.cpp would spread a drafter over every card, whatever -dev says.
    if plan.memory[plan.drafter]["drafter"] and (plan.cards.drafter or "-dev" in flags):
        flags += ["-devd", "none" if plan.drafter == CPU else plan.drafter]
    return flags


def placing_flags(plan: Plan) -> list[str]:
    counts = Counter(place for place in plan.layers if place != CPU)
    cards, flags = plan.cards.target, ["-ngl", str(counts.total())]
    if [*cards] != [*plan.cards.present]:
        flags += ["-dev", ",".join(cards) or "none"]
    if counts and len(cards) > 1:
        flags += ["-ts", ",".join(str(counts[gpu]) for gpu in cards)]
    moved = defaultdict(list)
    for (layer, kind), place in plan.places.items():
        if kind != EMBEDDING and place != plan.layers[layer]:
            moved[kind, place].append(layer)
    if layers := moved.get((EXPERTS, CPU)):
        first = [
            place
            for group, place in plan.places.items()
            if group.kind == EXPERTS and group.layer <= layers[-1]
        ]
        if {*first} == {CPU}:
            flags += ["--n-cpu-moe", str(moved.pop((EXPERTS, CPU))[-1] + 1)]
    for (kind, place), layers in moved.items():
        pattern = (
            rf"blk\.({'|'.join(map(str, layers))})\.{_TENSORS[kind]}" if kind != OUTPUT else r"^output\."
        )
        flags += ["-ot", f"{pattern}={place}"]
    stays = plan.copy_from and not any(plan.copy_from.values())
    return flags + ["--no-op-offload"] * bool(stays)


def _runs(numbers: Sequence[int]) -> str:
    runs = (
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _prediction(seconds: Seconds, rows: int) -> dict[str, Any]:
    device, cause = max(seconds, key=seconds.__getitem__)
    share = seconds[device, cause] / sum(seconds.values())
    return {
        "tokens_per_second": rows / sum(seconds.values()),
        "bottleneck": f"{device} {cause}",
        "bottleneck_share": share,
        "seconds": {" ".join(key): each for key, each in sorted(seconds.items())},
    }


def facts_of(
    plan: Plan, sizes: ModelSizes, hardware: Hardware, speeds: Speeds, drafters: Sequence[dict[str, Any]] = ()
) -> dict[str, Any]:
    layers = defaultdict(list)
    for group, place in plan.places.items():
        layers[group.kind, place].append(group)
    prefill = speeds.of_pass(plan.places, plan.batch, max(plan.batch, _PROMPT) // 2, plan.copy_from)
    return {
        "version": JSON_VERSION,
        "context": plan.context,
        "batch": plan.batch,
        "groups": [
            {
                "group": kind,
                "device": place,
                "layers": [group.layer for group in groups if kind in _TENSORS],
                "bytes": sum(sizes.weights[group] for group in groups),
            }
            for (kind, place), groups in layers.items()
        ],
        "devices": {
            name: {
                "label": device.label,
                "free": device.memory,
                **{use: plan.memory[name][use] for use in USES},
            }
            for name, device in hardware.devices.items()
            if name in plan.memory
        },
        "drafters": [*drafters],
        "decoding": _prediction(speeds.of_pass(plan.places, 1, _DECODING_CONTEXT, {}), 1)
        | {"ceiling": speeds.ceiling(plan.places)},
        "prefill": _prediction(prefill, plan.batch),
        "copy_from": plan.copy_from,
        "not_copied": {kind: why for kind, why in plan.not_copied.items() if kind in plan.copy_from},
        "break_even": {kind: speeds.break_even(kind) for kind in sorted(plan.spilled) if plan.cards.target},
        "llama_cpp_flags": equivalent_flags(plan),
        "warnings": plan.warnings,
        "problem": plan.problem,
    }


def tables_of(facts: dict[str, Any]) -> list[list[list[str]]]:
    groups = [[g["group"], _runs(g["layers"]), g["device"], byte_size(g["bytes"])] for g in facts["groups"]]
    devices = [
        [
            f"{name} ({each['label']})",
            *(byte_size(each[use]) if each[use] else "" for use in USES),
            f"{byte_size(sum(each[use] for use in USES))} of {byte_size(each['free'])}",
        ]
        for name, each in facts["devices"].items()
    ]
    return [
        [["Tensors", "Layers", "Device", "Size"], *groups],
        [["Device", *map(str.capitalize, USES), "Total"], *devices],
    ]


def findings_of(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def speed(figures: dict[str, Any]) -> str:
        bottleneck = f"{figures['bottleneck']} ({figures['bottleneck_share']:.0%} of the time)"
        return f"about {figures['tokens_per_second']:.1f} tokens/s; the bottleneck is {bottleneck}"

    yield "context", f"{facts['context']:,} tokens in each slot, read {facts['batch']} at a time"
    for each in facts["drafters"]:
        apart = each["experts_device"] not in (None, each["device"])
        place = each["device"] + f", with its experts on {each['experts_device']}" * apart
        yield "drafter", f"{each['name']}, {each['description']}, takes {byte_size(each['bytes'])} on {place}"
    yield "ceiling", f"{facts['decoding']['ceiling']:.1f} tokens/s without speculation, by memory bandwidth"
    yield "decoding", speed(facts["decoding"])
    yield "prefill", speed(facts["prefill"])
    for kind, rows in facts["break_even"].items():
        what, used = "experts" if kind == EXPERTS else "dense weights", facts["copy_from"].get(kind)
        verdict = f"pays from {rows} rows" if rows else "never pays"
        flagged = f"; by your flags, it {f'starts at {used}' if used else 'is off'}" if used != rows else ""
        if why := facts["not_copied"].get(kind):
            flagged = f"; it is off, as {why}"
        yield "copying", f"copying the CPU's {what} to the GPU {verdict}{flagged}"
    yield "llama.cpp", shlex.join(facts["llama_cpp_flags"])
