import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import operations
from support.weights import random_tensor

pytest.importorskip("triton")

from spec.kernels.native import native
from spec.kernels.operations import CacheTypes, DeltaShape, Routing
from spec.kernels.triton import attention
from spec.kernels.triton import self_check as check

pytestmark = pytest.mark.gpu
F16, Q8 = CacheTypes(), CacheTypes("q8_0", "q8_0")


@pytest.mark.parametrize("kind", native.weight_types())
def test_every_type_is_unpacked_exactly_and_multiplied(gpu, kind):
    tensor = random_tensor(np.random.default_rng(0), kind, 44, 512)
    unpacked = gpu.to_numpy(gpu.take(gpu.matrix(tensor), range(44)))
    np.testing.assert_allclose(unpacked, tensor.floats(), rtol=1e-6, atol=1e-6 * abs(unpacked).max())
    assert check.error_of(check.product_case(tensor, [1]), gpu) < 2e-3


@pytest.mark.parametrize(("kind", "columns"), [("Q4_K", 768), ("Q8_0", 352), ("F16", 300)])
def test_a_products_row_is_the_same_in_any_number_of_rows(tiled, kind, columns):
    random = np.random.default_rng(1)
    tensor, x = random_tensor(random, kind, 72, columns), random.standard_normal((70, columns), np.float32)
    x[0] *= 1e6  # far past float16
    project = tiled.projection([tiled.matrix(tensor)])
    many, *fewer = (tiled.to_numpy(project(tiled.from_numpy(x[:rows]))) for rows in (70, 1, 17, 64))
    wanted = x @ tensor.floats().T
    assert (abs(many - wanted).max(axis=1) < 2e-3 * abs(wanted).max(axis=1)).all()
    for some in fewer:
        np.testing.assert_array_equal(some, many[: len(some)])


BIAS = np.linspace(-0.2, 0.2, 12, dtype=np.float32)
CASES = {
    "mlp": check.mlp_case(operations.PLAIN_MLP),
    "mlp with GELU and a norm after it": check.mlp_case(operations.GELU_MLP),
    "softmax experts": check.experts_case(Routing(2, normalised=False)),
    "grouped experts": check.experts_case(Routing(3, True, True, 2.5, 3, 2, BIAS), 12, 2),
    "grouped softmax experts": check.experts_case(Routing(2, groups=4, groups_used=2), rows=1),
    "attention": check.attention_case(operations.attention(3, 1, 24), F16, 36),
    "gated attention, q8_0": check.attention_case(operations.attention(2, 2, 40, gated=True), Q8),
    "a window": check.attention_case(operations.attention(2, 1, 32, window=3), CacheTypes("q8_0"), 40),
    **{
        f"attention with {name}": check.attention_case(operations.attention(4, 2, 32, **options), F16)
        for name, options in operations.ATTENTION_OPTIONS.items()
    },
    "latents": check.latent_case(F16, 48, 3, 36),
    "latents, q8_0": check.latent_case(Q8),
    "delta": check.delta_case(DeltaShape(2, 4, 24, 20, 4), 2),
    "delta, wide": check.delta_case(DeltaShape(1, 1, 128, 128, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_operations_match_the_reference(tiled, name):
    assert check.error_of(CASES[name], tiled) < (8e-3 if "q8_0" in name or "window" in name else 3e-3)


def test_many_rows(gpu, monkeypatch):
    """Over several pages and splits, with the rows taken a part at a time."""
    monkeypatch.setattr(attention, "PARTIAL_BYTES", 200 * 2 * 32 * 4)
    assert check.error_of(check.attention_case(operations.attention(1, 1, 32), F16, 510), gpu) < 3e-3
    assert check.error_of(check.experts_case(Routing(4), 5, 70), gpu) < 3e-3


@pytest.mark.parametrize("capability", [80, 89, 90])
def test_every_kernel_compiles_without_spills(capability):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
    )
    assert result.returncode == 0, result.stdout + result.stderr
