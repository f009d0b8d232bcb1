"""What the compiled kernels look like."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any

import triton

from gpu_budgets.stand_ins import Compiler, Weightless
from spec.kernels.gpu_formats import STEP
from spec.kernels.operations import DeltaShape
from spec.kernels.stored import StoredTensor
from spec.kernels.triton.rowwise import Rows
from spec.kernels.triton.self_check import delta_case

_WARP = 32


def _dump(compiled: Any, option: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def spilled_bytes(compiled: Any) -> int:
    return sum(map(int, re.findall(r"(?:STACK|LOCAL):(\d+)", _dump(compiled, "-res-usage"))))


def inner_loop(compiled: Any, marker: str) -> list[str]:
    """The instructions of the shortest loop that has one with the `marker`."""
    code = {
        int(at, 16): text
        for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]*);", _dump(compiled, "-sass"))
    }
    loops = []
    for end, text in code.items():
        if jump := re.search(r"\bBRA\b.*\b0x([0-9a-f]+)", text):
            loops.append([each for at, each in code.items() if int(jump[1], 16) <= at <= end])
    return min((loop for loop in loops if any(marker in each for each in loop)), key=len)


def compile_product(gpu: Compiler, type_name: str, rows: int) -> tuple[Any, Any]:
    """The kernel that a projection of 4,096 by 4,096 launches, and its tile."""
    backend, earlier = Weightless(gpu), gpu.kernels
    gpu.kernels = {}
    backend.projection([backend.matrix(StoredTensor.zeros(type_name, (4096, 4096)))])(
        Rows(gpu, gpu.empty(rows, 4096))
    )
    compiled, constants = [*gpu.kernels.values()][-1]
    gpu.kernels |= earlier
    return compiled, constants["T"]


def delta_rule_instructions(chip: int) -> int:
    """What a warp runs for each row, on its share of a head of 128 by 128."""
    gpu = Compiler(chip)
    delta_case(DeltaShape(16, 48, 128, 128, 4), 4)(Weightless(gpu))
    compiled = next(each for each, _ in gpu.kernels.values() if each.name == "recur_kernel")
    return len(inner_loop(compiled, "FFMA"))


def prompt_loop(chip: int) -> dict[str, int]:
    """What a warp runs for a step of a prompt's Q4_K product."""
    compiled, tile = compile_product(Compiler(chip), "Q4_K", 512)
    loop = inner_loop(compiled, "MMA")
    return {
        "rows": tile.rows,
        "instructions": len(loop),
        "on_tensor_cores": sum("MMA" in each for each in loop),
    }


def instructions_per_weight(chip: int, types: Sequence[str], rows: int) -> dict[str, float]:
    gpu, counts = Compiler(chip), {}
    for name in types:
        compiled, tile = compile_product(gpu, name, rows)
        weights = tile.outputs * (STEP if tile.formats[0].low_bits else tile.float_inputs)
        counts[name] = round(
            len(inner_loop(compiled, "MMA")) * compiled.metadata.num_warps * _WARP / weights, 2
        )
    return counts
