"""Compiles the kernels at real models' sizes, and finds those that a chip has no room for."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from gpu_checks.models import FULL, RandomModel, file_of

from gpu_budgets.machine_code import compile_product, spilled_bytes
from gpu_budgets.stand_ins import TARGETS, Compiler, Weightless
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.kernels.gpu_formats import format_of
from spec.kernels.native import native
from spec.kernels.operations import CacheTypes, ConvolutionSpec, LayerInputSpec, Norm, ScalingSpec
from spec.kernels.stored import StoredTensor
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.rowwise import Rows
from spec.kernels.triton.snippet_check import snippets_agree
from spec.target.model import Model

# (rows, context), for each size of tile and each way of joining attention's splits.
_EVERY_PASS = ((1, 0), (16, 0), (200, 0), (1, 600), (16, 600), (32, 600), (64, 600), (200, 600))
_ONE_PASS = ((16, 600),)


def _run(
    backend: Weightless, model: RandomModel, types: CacheTypes, passes: Sequence[tuple[int, int]]
) -> Model:
    loaded = Model(file_of(model), backend, types)
    for rows, context in passes:
        state = loaded.new_state()
        span = state.span([0] * rows, None)._replace(committed=context)
        loaded.decoder([0] * rows, [span], range(rows if rows <= 64 else 1), [model.outline.layers - 1], {})
    return loaded


def _odds_and_ends(gpu: Compiler, model: Model, types: Sequence[str]) -> None:
    backend = TritonBackend(gpu, Weightless(gpu).host)
    for name in types:
        backend.take(backend.matrix(StoredTensor.zeros(name, (64, 2048))), [0])
        snippets_agree(gpu, format_of(name))
    x = Rows(gpu, gpu.empty(8, 2, 8192).zero_())
    backend.normalisation(Norm(np.ones(8192, np.float32), 1e-6))(x, x)
    backend.scaling(ScalingSpec(0.5, 30.0))(x, x)
    gates = Rows(gpu, gpu.empty(8, 2, 256).zero_())
    backend.layer_input(LayerInputSpec(Norm(np.ones(256, np.float32), 1e-6), 256, 16.0))(gates, x, x)
    backend.scores(backend.from_numpy(np.float32([range(2048)])), 2048)[0].draw(0, 1.0)
    batch = backend.batch([model.new_state().span([0, 0], None)], [])
    backend.convolution(ConvolutionSpec(np.ones((2, 8192), np.float32), 16, 1024))(x, x, batch, x)
    cache = model.new_state().cache
    cache.sets[0].reserve(0, 0, 2)
    cache.keep(0, [1])


def _compile(gpu: Compiler, thorough: bool) -> None:
    backend, f16, q8 = Weightless(gpu), CacheTypes(), CacheTypes("q8_0", "q8_0")
    types = (
        [*{format_of(name): name for name in reversed(native.weight_types())}.values()]
        if thorough
        else ["IQ4_K"]
    )
    for name in types:
        for rows in (16, 32, 64, 200) if thorough else (200,):
            compile_product(gpu, name, rows)
    passes = _EVERY_PASS if thorough else _ONE_PASS
    for model in TARGETS if thorough else ():
        _run(backend, model.cut(4), q8, passes)
        loaded = _run(backend, model.cut(4), f16, passes)
    if thorough:
        drafter = DFlashDrafter(file_of(FULL.drafter), Model(file_of(FULL.dense), backend))
        memory, network = drafter.new_memory(), drafter.network
        network.inject(np.zeros((7, 5 * 4096), np.float32), memory.state.span([0] * 7, None))
        network([block := network.block(0, 15)], [memory.state.span(block, None)], 100)
    else:
        # One type of weights needs the fewest kernels.
        for model, layers, passes in (TARGETS[1], 4, _ONE_PASS), (TARGETS[3], 4, ((200, 600),)):
            loaded = _run(
                backend, model._replace(usual_type="Q6_K", finer_type="Q6_K").cut(layers), f16, passes
            )
    _odds_and_ends(gpu, loaded, types)


def spills(chip: int, thorough: bool) -> dict[str, Any]:
    """How many kernels were compiled, and what is wrong."""
    _compile(gpu := Compiler(chip), thorough)
    modules = (module for name, module in sys.modules.items() if name.startswith("spec.kernels.triton"))
    defined = {name for module in modules for name in vars(module) if name.endswith("_kernel")}
    faults = [
        f"{name} was not compiled" for name in defined - {each.name for each, _ in gpu.kernels.values()}
    ]
    for compiled, constants in gpu.kernels.values():
        if (spilled := spilled_bytes(compiled)) or compiled.metadata.shared > gpu.shared_bytes:
            faults.append(
                f"{compiled.name} spills {spilled} bytes, and shares {compiled.metadata.shared}: {constants}"
            )
    return {"kernels": len(gpu.kernels), "faults": faults}
