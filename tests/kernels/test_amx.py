"""With the portable kernels, plain loops stand in for AMX. A machine that has it tests that too."""

import numpy as np
import pytest
from support.weights import dequantized, random_tensor

import spec
from spec.kernels.cpu import CpuBackend
from spec.kernels.native import native
from spec.kernels.operations import ExpertsSpec, Norm, Routing
from spec.kernels.stored import FLOAT_TYPES, plain_type

WITH_UNIT = [isa for isa in native.instruction_sets() if native.Device(isa, 1, []).has_matrix_unit]
QUANTIZED = [name for name in native.weight_types() if name == plain_type(name) and name not in FLOAT_TYPES]


def run(backend, operation, x, prompt_rows):
    with backend.reading(prompt_rows):
        return backend.to_numpy(operation(backend.from_numpy(np.float32(x))))


@pytest.mark.parametrize("isa", WITH_UNIT)
@pytest.mark.parametrize("type_name", QUANTIZED)
def test_products_have_bfloat16s_rounding_and_not_that_of_8_bits(isa, type_name):
    random, backend = np.random.default_rng(0), CpuBackend(2, isa, amx=True)
    tensor, x = random_tensor(random, type_name, 45, 512), random.normal(size=(53, 512))
    x[:, ::32] *= 8
    weights = dequantized(tensor)
    errors = run(backend, backend.projection([backend.matrix(tensor)]), x, 53) - x @ weights.T
    # Each factor is off by up to 2^-8 of itself.
    assert (abs(errors) < 2**-8 * 4 * np.sqrt(x**2 @ weights.T**2) + 1e-9).all()


@pytest.mark.parametrize("isa", WITH_UNIT)
def test_experts_with_many_rows_and_with_few_go_together(isa):
    random, backend = np.random.default_rng(1), CpuBackend(3, isa, amx=True)
    shapes = ("Q4_0", 96, 64), ("Q8_0", 96, 64), ("Q5_1", 64, 96)
    mlps = [[backend.matrix(random_tensor(random, *shape)) for shape in shapes] for _ in range(10)]
    options = ExpertsSpec(Norm(np.ones(64, np.float32), 1e-6), Routing(2), no_residual=True)
    experts = backend.experts(
        options, backend.matrix(random_tensor(random, "F32", 9, 64)), mlps[:9], mlps[9:]
    )
    x = random.normal(size=(70, 64))
    tiled, usual = run(backend, experts, x, 70), run(backend, experts, x, 0)
    assert 0 < abs(tiled - usual).max() < 0.03 * abs(usual).max()


def test_only_prompts_use_it_so_speculation_keeps_the_tokens(gguf_file, monkeypatch):
    def reply(prompt, **settings):
        engine = spec.load(gguf_file, gguf_file, controller="fixed", backend="cpu", **settings)
        return [
            token.logprob
            for token in engine.generate(prompt, seed=1, max_tokens=24, ignore_eos=True, logprobs=0).tokens
        ]

    monkeypatch.setenv("SPEC_ISA", "portable")
    long = [*range(5, 60)]
    assert reply([5, 6], amx=True, draft_max=20) == reply([5, 6], draft_max=0)
    assert (
        reply(long, amx=True, draft_max=20) == reply(long, amx=True, draft_max=0) != reply(long, draft_max=0)
    )


@pytest.mark.parametrize("isa", sorted({*native.instruction_sets()} - {*WITH_UNIT}))
def test_without_the_instructions_it_is_refused(cli, gguf_file, monkeypatch, isa):
    monkeypatch.setenv("SPEC_ISA", isa)
    assert "--amx needs Linux on a Xeon with AMX" in cli("generate", "Hi", "-m", gguf_file, "--amx").err
