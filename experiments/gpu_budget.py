"""Counts what decides the GPU path's speed, from its compiled code and its calls, with no GPU.

A first run compiles for about two minutes. With --spills, it instead compiles every kernel at four published
models' shapes, and exits with 1 if any spills registers or has too little shared memory.
"""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

CHIPS = (80, 86, 89, 90, 120)
_COUNTED_CHIPS = (89, 90)


def _budget(pool: ProcessPoolExecutor, types: list[str]) -> dict[str, Any]:
    from gpu_budgets import rounds
    from gpu_budgets.machine_code import delta_rule_instructions, instructions_per_weight, prompt_loop

    counting = [pool.submit(instructions_per_weight, chip, types, rounds.ROWS) for chip in _COUNTED_CHIPS]
    prompts = {f"sm_{chip}": pool.submit(prompt_loop, chip) for chip in _COUNTED_CHIPS}
    delta = pool.map(delta_rule_instructions, _COUNTED_CHIPS)
    short, long, speculative = (
        rounds.launches_per_layer(2),
        rounds.launches_per_layer(513),
        rounds.speculative_rounds(),
    )
    by_chip = [each.result() for each in counting]
    return {
        "instructions_per_weight": {name: max(counts[name] for counts in by_chip) for name in types},
        "prompt_loop": {chip: each.result() for chip, each in prompts.items()},
        "delta_rule_instructions_per_row": max(delta),
        "launches_per_layer": short,
        "launches_per_layer_past_512_tokens": long,
        "host_bytes_per_round": speculative["DFlash"]["host_bytes"],
        "waits_per_round": speculative["DFlash"]["waits"],
        "rounds": speculative,
    }


def _print(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        label = indent + (name if indent else name.replace("_", " "))
        if isinstance(value, dict):
            print(label)
            _print(value, indent + "  ")
        else:
            print(f"{label}: {value}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--types", nargs="+", metavar="TYPE", help="the tensor types to count (default: all)")
    parser.add_argument("--spills", nargs="*", type=int, choices=CHIPS, help="the chips (default: all)")
    parser.add_argument("--quick", action="store_true", help="with --spills: each kernel in few of its sizes")
    options = parser.parse_args()
    if options.types if options.spills is not None else options.quick:
        parser.error("--quick goes with --spills, and --types does not")
    os.environ.pop("TRITON_INTERPRET", None)  # it is read when the kernels are defined
    try:
        from gpu_budgets.spills import spills
    except ModuleNotFoundError as error:
        parser.error(f'{error.name} is not installed; run pip install ".[gpu]"')
    from spec.kernels.native import native

    known = native.weight_types()
    if unknown := set(options.types or ()) - set(known):
        parser.error(f"{', '.join(unknown)} is no tensor type; choose from {', '.join(known)}")
    with ProcessPoolExecutor(
        min(os.cpu_count() or 1, len(CHIPS)), multiprocessing.get_context("spawn")
    ) as pool:
        if options.spills is None:
            facts, failed = _budget(pool, options.types or known), False
        else:
            jobs = {
                f"sm_{chip}": pool.submit(spills, chip, not options.quick) for chip in options.spills or CHIPS
            }
            facts = {chip: job.result() for chip, job in jobs.items()}
            failed = any(each["faults"] for each in facts.values())
    if options.json:
        print(json.dumps(facts, indent=2))
    else:
        _print(facts)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
