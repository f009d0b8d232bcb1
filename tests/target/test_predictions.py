"""The planner's launches and overlap, against sums worked out by hand.

Whatever a test does not name takes no time on its machine.
"""

import json
from types import SimpleNamespace

import pytest
from support import headers
from support.studies import EXAMPLES

from spec import Placement
from spec.kernels.operations import (
    F16_CACHE,
    ConvolutionSpec,
    DeltaSpec,
    LayerInputSpec,
    Operation,
    ScalingSpec,
)
from spec.target.architectures.registry import config_of
from spec.target.placement import report
from spec.target.placement.described import read_machine
from spec.target.placement.hardware import Hardware
from spec.target.placement.launches import LAUNCHES
from spec.target.placement.measuring import MeasuredGpu
from spec.target.placement.planner import Needs, Planner
from spec.target.placement.sizes import Group, ModelSizes

DESKTOP_FILE = EXAMPLES / "machines/7950x-rtx4080.toml"
DESKTOP = read_machine(str(DESKTOP_FILE))
DENSE, MOE, DEEPSEEK = (
    ModelSizes(file, config_of(file), F16_CACHE)
    for file in (headers.qwen3_dense(), headers.qwen3_30b_a3b(), headers.deepseek_v3())
)
ROUTED = MOE.weights[Group(0, "experts")]
INSTANT = {"memory_gib": 4096, "bandwidth_gb_s": 1e15, "tera_ops": 1e15}


def planner(sizes, cpu=None, gpu=None, cards=1, **options):
    free = INSTANT | {"link_gb_s": 1e15, "launch_us": 0, "round_trip_us": 0}
    card = DESKTOP.gpus["CUDA0"].model_copy(update=free | (gpu or {}))
    host = DESKTOP.cpu.model_copy(update=INSTANT | (cpu or {}))
    hardware = Hardware(host, {f"CUDA{number}": card for number in range(cards)})
    return Planner(Needs(sizes, (), 4096), Placement(**options), hardware)


def seconds(planner, rows=1, **copy_from):
    return pytest.approx(sum(planner.speeds.of_pass(planner.plan().places, rows, 64, copy_from).values()))


def test_every_kind_of_operation_has_a_count():
    """But for those with no matrix, which only a few models and drafters have."""
    assert {*LAUNCHES} == {*Operation.__args__} - {ConvolutionSpec, LayerInputSpec, ScalingSpec}


@pytest.mark.parametrize(
    ("sizes", "options", "count"),
    [
        (DENSE, {}, 36 * (6 + 4)),
        (DENSE, {"gpu_layers": 11}, 10 * (6 + 4)),
        (MOE, {}, 48 * (6 + 6)),
        (MOE, {"cpu_moe": True}, 48 * (6 + 6)),
        (DEEPSEEK, {}, 3 * (12 + 4) + 58 * (12 + 6 + 2)),
    ],
)
def test_launches(sizes, options, count):
    assert seconds(planner(sizes, gpu={"launch_us": 3}, **options)) == count * 3e-6


def test_a_delta_net_has_its_own_count(hybrid, monkeypatch):
    config = hybrid.model.config
    monkeypatch.setitem(LAUNCHES, DeltaSpec, 106)
    sizes = ModelSizes(hybrid.model.file, config, F16_CACHE)
    count = 10 * config.layers + 100 * len(config.recurrent_layers)
    assert seconds(planner(sizes, gpu={"launch_us": 1})) == count * 1e-6


def test_rows_that_change_device():
    gpu, row = {"round_trip_us": 50, "link_gb_s": 1}, 4 * 2048 / 1e9
    assert seconds(planner(MOE, gpu=gpu, n_cpu_moe=7)) == 7 * (50e-6 + 2 * row)
    assert seconds(planner(MOE, gpu=gpu, gpu_layers=9)) == 25e-6 + row
    assert seconds(planner(MOE, gpu=gpu, cards=3, tensor_split="1,1,1")) == 2 * (25e-6 + row)


@pytest.mark.parametrize(("cpu_ms", "layer_ms"), [(5, 5), (1, 2)])
def test_the_cpus_experts_run_beside_the_shared_expert(cpu_ms, layer_ms):
    """The shared expert takes 2 ms. A row reads 8 of the 256 others."""
    shared, routed = (DEEPSEEK.weights[Group(3, kind)] for kind in ("ffn", "experts"))
    rest = sum(
        size for g, size in DEEPSEEK.weights.items() if g.kind in ("attention", "output") or 0 <= g.layer < 3
    )
    cpu, gpu = {"bandwidth_gb_s": routed / 32 / cpu_ms / 1e6}, {"bandwidth_gb_s": shared / 2 / 1e6}
    each = planner(DEEPSEEK, cpu, gpu, cpu_moe=True)
    total = sum(each.speeds.of_pass(each.plan().places, 1, 0, {}).values())
    assert 1e3 * total == pytest.approx(58 * layer_ms + 2 * rest / shared)


@pytest.mark.parametrize(("copy_ms", "layer_ms"), [(10, 10), (10, 3), (3, 10)])
def test_a_prompts_layer_takes_the_longer_of_its_copy_and_its_work(copy_ms, layer_ms):
    """The work is a layer's 12 launches. The last layer's experts see one row, so they are not copied."""
    link = ROUTED / copy_ms * 1e3
    each = planner(MOE, gpu={"link_gb_s": link / 1e9, "launch_us": 1e3 * layer_ms / 12}, cpu_moe=True)
    last = layer_ms / 1e3 + 2 * 4 * 2048 / link
    assert seconds(each, 40, experts=32) == 47 * max(copy_ms, layer_ms) / 1e3 + last


def test_the_rows_from_which_copying_experts_pays():
    """A row costs the CPU 2 x 8 x (3 x 768 + 1) x 2048 operations, which is 75.5 ms in 1,000 rows.

    Its way there and back takes 0.47 ms in 1,000 rows. A copy takes 10 ms, and hides the launches.
    """
    gpu = {"link_gb_s": ROUTED / 0.010 / 1e9}
    assert planner(MOE, {"tera_ops": 1}, gpu, cpu_moe=True).plan().copy_from == {"experts": 132}
    gpu |= {"launch_us": 400, "round_trip_us": 200}  # 5 ms a layer
    assert planner(MOE, {"tera_ops": 1}, gpu, cpu_moe=True).plan().copy_from == {"experts": 66}


def test_the_gpu_holds_the_routers_and_room_for_three_layers_of_experts():
    copying, keeping = (
        planner(MOE, cpu_moe=True, batch=512, offload_policy=each).plan().memory for each in ("-1,1", "-1,0")
    )
    assert pytest.approx(128 * 3 * 768 * 2048 * 4.5 / 8, rel=0.1) == ROUTED
    assert copying["CUDA0"]["scratch"] - keeping["CUDA0"]["scratch"] == 3 * ROUTED
    assert keeping["CPU"]["weights"] == 48 * ROUTED + MOE.weights[Group(-1, "embedding")]
    on_gpu = (g for g in MOE.groups if g.kind not in ("experts", "embedding"))
    matrices = (tensor for g in on_gpu for tensor in MOE.groups[g].values())
    # Q6_K takes 212 bytes a block on a GPU, and Q4_K 148.
    block_bytes = {"Q6_K": 212, "Q4_K": 148, "F32": 1024}
    assert keeping["CUDA0"]["weights"] == sum(each.size * block_bytes[each.type] // 256 for each in matrices)


@pytest.mark.parametrize(
    ("gib", "options", "reason"),
    [
        (3.8, {}, "CUDA0 cannot spare the 1.0 GB that it takes"),
        (3.8, {"cpu_moe": True}, "CUDA0 cannot spare the 1.0 GB that it takes"),
        (16, {"batch": 256}, "a pass has at most 256 rows"),
    ],
)
def test_experts_are_not_copied_at_the_cost_of_dense_weights_or_in_vain(gib, options, reason):
    hardware = DESKTOP._replace(gpus={"CUDA0": DESKTOP.gpus["CUDA0"].model_copy(update={"memory_gib": gib})})
    each = Planner(Needs(MOE, (), 4096), Placement(**options), hardware)
    plan = each.plan()
    assert (plan.spilled, plan.copy_from, plan.problem) == ({"experts"}, {"experts": None}, None)
    assert plan.memory["CUDA0"]["scratch"] == MOE.scratch_bytes(plan.batch, True)
    findings = dict(report.findings_of(report.facts_of(plan, MOE, hardware, each.speeds)))
    assert findings["copying"].endswith(f"it is off, as {reason}")


def test_a_described_launch_time(cli, gguf_file, tmp_path):
    def decoding(line):
        (machine := tmp_path / "machine.toml").write_text(DESKTOP_FILE.read_text() + line)
        return cli("plan", "-m", gguf_file, "--machine", machine, "--json")

    usual, slow = (json.loads(decoding(line).out)["decoding"] for line in ("", "launch_us = 6"))
    assert usual["bottleneck"] == "CUDA0 launches"
    assert slow["seconds"]["CUDA0 launches"] == pytest.approx(3 * usual["seconds"]["CUDA0 launches"])
    assert "gpu.launch_us is -1; it should be greater than or equal to 0" in decoding("launch_us = -1").error


@pytest.mark.parametrize(("records", "microseconds"), [(True, 2), (False, 20)])
def test_a_card_times_a_replayed_graph_or_else_single_launches(records, microseconds):
    """On this card's clock, a launch takes 20 microseconds, or 2 in a graph."""
    launched = []

    def capture(work, _pool):
        if not records:
            raise RuntimeError("no graphs")
        count = len(outputs := work())
        return outputs, lambda: launched.extend([2e-6] * count)

    def timed(work, _repeats=3):
        launched.clear()
        work()
        return sum(launched)

    gpu = SimpleNamespace(
        real=True, name="a card", free_memory=lambda: 1 << 30, capture=capture, seconds=timed
    )
    backend = SimpleNamespace(
        gpu=gpu, from_numpy=lambda rows: rows, normalisation=lambda _: lambda _: launched.append(20e-6)
    )
    assert MeasuredGpu(backend).launch == pytest.approx(microseconds / 1e6)
