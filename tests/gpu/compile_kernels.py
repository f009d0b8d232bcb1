"""Compiles every kernel for one compute capability, at real models' sizes, and fails if any spills.

It needs a process without TRITON_INTERPRET, and no GPU: a driver that only names its target is enough.

    PYTHONPATH=tests python tests/gpu/compile_kernels.py 90 [--all]
"""

import os
import re
import subprocess
import sys
import tempfile

from support import operations

os.environ.pop("TRITON_INTERPRET", None)

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import CacheTypes, DeltaShape, Routing
from spec.kernels.stored import StoredTensor, row_bytes
from spec.kernels.triton import TritonBackend
from spec.kernels.triton import self_check as check
from spec.kernels.triton.device import OPTIONS, Gpu
from spec.kernels.triton.formats import layout_of


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


class Compiler(Gpu):
    def __init__(self):
        super().__init__()
        self.real, self.where, self.kernels = False, torch.device("cpu"), {}

    def launch(self, kernel, grid, *arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, **OPTIONS, **constants)
        self.kernels.setdefault(compiled.hash, (compiled, constants))


def usage(cubin):
    """Registers, and the bytes of stack and local memory that spills would take."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    registers, stack, local = (
        int(re.search(rf"{name}:(\d+)", text)[1]) for name in ("REG", "STACK", "LOCAL")
    )
    return registers, stack + local


def run_everything(backend, every_tile):
    def matrices(kind, count=1):
        data = np.zeros((count * 64, row_bytes(kind, 2048)), np.uint8)
        return backend.matrices(StoredTensor.from_bytes(kind, (count * 64, 2048), data), count)

    for kind in {layout_of(name): name for name in reversed(native.weight_types())}.values():
        (matrix,) = matrices(kind)
        for rows in (1, 32, 64, 65) if every_tile or kind == "Q4_K" else (65,):
            backend.projection([matrix])(backend.gpu.empty(rows, 2048))
        if every_tile or kind == "Q4_K":
            backend.take(matrix, [0])
            backend.head_projection(matrices(kind, 2))(backend.gpu.empty(1, 2 * 2048))
    f16, q8 = CacheTypes(), CacheTypes("q8_0", "q8_0")
    backend.take(backend.gpu.empty(2, 2048), [0])
    for case in (
        check.mlp_case(operations.PLAIN_MLP),
        check.mlp_case(operations.GELU_MLP),
        check.experts_case(Routing(8, True, groups=8, groups_used=4, bias=np.zeros(256, np.float32)), 256),
        check.attention_case(operations.attention(32, 8, 128), f16),
        check.attention_case(operations.attention(4, 2, 128, soft_cap=30, sinks=np.ones(4, np.float32)), f16),
        check.attention_case(operations.attention(24, 4, 256, gated=True), q8),
        check.latent_case(f16, 512, 16),
        check.latent_case(q8, 512, 16),
        check.delta_case(DeltaShape(16, 48, 128, 128, 4)),
    ):
        case(backend)


def main():
    triton.runtime.driver.set_active(Driver())
    run_everything(TritonBackend(gpu := Compiler(), CpuBackend(1)), "--all" in sys.argv)
    modules = [module for name, module in sys.modules.items() if name.startswith("spec.kernels.triton")]
    missing, faults = {name for module in modules for name in vars(module) if name.endswith("_kernel")}, 0
    for compiled, constants in gpu.kernels.values():
        missing.discard(compiled.name)
        (registers, spilled), shared = usage(compiled.asm["cubin"]), compiled.metadata.shared
        print(f"{compiled.name}: {registers} registers, {spilled} spilled, {shared} shared", constants)
        faults += spilled > 0 or shared > 99 << 10  # what sm_86 and sm_89 allow
    sys.exit(f"{faults} kernels spill, and these were not compiled: {missing}" if faults or missing else 0)


if __name__ == "__main__":
    main()
