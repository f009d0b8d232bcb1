"""The budgets that speed depends on, as experiments/gpu_budget.py counts them. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from spec.kernels.operations import AttentionSpec, DeltaSpec, ExpertsSpec, LatentSpec, MlpSpec
from spec.target.placement.launches import LAUNCHES, SHARED_EXPERT_LAUNCHES

pytestmark = pytest.mark.gpu
INSTRUCTIONS = {"Q4_0": 4.5, "Q4_K": 4.5, "Q5_K": 5.5, "Q6_K": 6.6, "Q8_0": 8.5, "IQ4_XS": 7, "IQ4_K": 7}


def run(*options):
    script = Path(__file__).parents[2] / "experiments" / "gpu_budget.py"
    result = subprocess.run([sys.executable, script, "--json", *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_instructions_launches_copies_and_waits():
    budget = run("--types", *INSTRUCTIONS)
    for name, most in INSTRUCTIONS.items():
        assert 1 < budget["instructions_per_weight"][name] <= most

    longer = budget["launches_per_layer_past_512_tokens"]
    for name, most in {"qwen3": 11, "qwen35": 12, "qwen3moe": 14, "deepseek2": 20}.items():
        assert budget["launches_per_layer"][name] < longer[name] <= most
    # The planner's figures.
    attention, delta, latent, mlp, experts = map(
        LAUNCHES.get, (AttentionSpec, DeltaSpec, LatentSpec, MlpSpec, ExpertsSpec)
    )
    assert longer["qwen3"] == pytest.approx(attention + mlp, abs=0.2)
    assert longer["qwen35"] == pytest.approx((attention + 3 * delta) / 4 + mlp, abs=0.2)
    assert longer["qwen3moe"] == pytest.approx(attention + experts, abs=0.2)
    with_shared = experts + SHARED_EXPERT_LAUNCHES
    assert longer["deepseek2"] == pytest.approx(latent + (3 * mlp + 58 * with_shared) / 61, abs=0.2)

    block, chain, split = budget["rounds"].values()
    for each in block, chain, split:
        assert each["rows"] == 16
        assert each["outside_graphs"] <= 1  # which picks the kept rows' taps
    for each in block, chain:
        assert 16 * 128 * 8 < each["host_bytes"] < 64_000
        assert each["waits"] == 1 + each["drafter_steps"]
    assert split["waits"] == 2 + 4


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["80", "86", "89", "90", "120"])
def test_every_kernel_compiles_without_spills(chip):
    found = run("--spills", chip, "--quick")[f"sm_{chip}"]
    assert (found["faults"], found["kernels"] > 20) == ([], True)
