import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import headers
from support.studies import EXAMPLES

from spec import Placement
from spec.cli.engine_options import placement_from
from spec.cli.plan import plan as plan_command
from spec.kernels.operations import F16_CACHE
from spec.loading.sources import Source
from spec.target.architectures.registry import config_of
from spec.target.placement.described import read_machine
from spec.target.placement.hardware import Hardware
from spec.target.placement.planner import Needs, Planner
from spec.target.placement.report import equivalent_flags
from spec.target.placement.sizes import DrafterSizes, Group, ModelSizes
from spec.target.placement.speed import Speeds

DESKTOP_FILE = EXAMPLES / "machines/7950x-rtx4080.toml"
DESKTOP, SERVER = (
    read_machine(str(each)) for each in (DESKTOP_FILE, EXAMPLES / "machines/2x9115-rtx3090.toml")
)
DENSE, SMALL, MOE, DEEPSEEK = (
    ModelSizes(file, config_of(file), F16_CACHE)
    for file in (
        headers.qwen3_dense(),
        headers.qwen3_dense(12, 1024),
        headers.qwen3_30b_a3b(),
        headers.deepseek_v3(),
    )
)


def machine(*gib):
    cards = (DESKTOP.gpus["CUDA0"].model_copy(update={"memory_gib": each}) for each in gib)
    return Hardware(DESKTOP.cpu, {f"CUDA{number}": card for number, card in enumerate(cards)})


def drafters(sizes):
    return [DrafterSizes(sizes, graph_rows=16)] if sizes else []


def plan(sizes, hardware, context=4096, drafter=None, slots=1, **options):
    return Planner(Needs(sizes, drafters(drafter), context, slots), Placement(**options), hardware).plan()


def on_cpu(planned, kind):
    return [group.layer for group, place in planned.places.items() if (group.kind, place) == (kind, "CPU")]


def prefill_rates(sizes, hardware, rows):
    """Without copying, and with it."""
    planner = Planner(Needs(sizes, (), 4096), Placement(cpu_moe=True), hardware)
    places = planner.plan().places
    return [
        rows / sum(planner.speeds.of_pass(places, rows, rows // 2, {"experts": least}).values())
        for least in (None, 1)
    ]


@pytest.mark.parametrize(
    ("sizes", "hardware", "rows", "kept", "copied"),
    [
        (MOE, DESKTOP, 512, 606, 481),
        (MOE, DESKTOP, 1024, 623, 894),
        (MOE, DESKTOP, 2048, 617, 1555),
        (DEEPSEEK, SERVER, 512, 76, 27),
    ],
)
def test_the_direction_of_two_public_reports(sizes, hardware, rows, kept, copied):
    """From ikawrakow/ik_llama.cpp, issue 490."""
    without, with_copies = prefill_rates(sizes, hardware, rows)
    assert (with_copies > without) == (copied > kept)
    assert (rows >= Speeds(sizes, hardware, "CUDA0").break_even("experts")) == (copied > kept)


def test_layers_go_where_llama_cpp_puts_them():
    assert plan(DENSE, machine(24), gpu_layers=1).layers == ["CPU"] * 36 + ["CUDA0"]
    three_to_one = ["CPU"] * 29 + ["CUDA0"] * 6 + ["CUDA1"] * 2
    assert plan(DENSE, machine(24, 24), gpu_layers=8, tensor_split="3,1").layers == three_to_one
    assert plan(DENSE, machine(24, 8), gpu_layers=8).layers == three_to_one
    assert {*plan(DENSE, machine(24, 24), split_mode="none", main_gpu=1).places.values()} == {"CUDA1"}
    assert on_cpu(plan(MOE, machine(24), n_cpu_moe=11), "experts") == [*range(11)]
    mixed = plan(MOE, machine(24, 24), override_tensor=[r"blk\.(3|4){1,2}\.ffn_.*_exps=CUDA1,exps=CPU"])
    assert [layer for layer in range(48) if mixed.places[Group(layer, "experts")] == "CUDA1"] == [
        3,
        4,
        33,
        34,
        43,
        44,
    ]


def test_the_drafter_and_every_slots_cache_count():
    assert not plan(DENSE, machine(9)).spilled
    assert plan(DENSE, machine(9), drafter=SMALL, context=8192).spilled
    assert plan(DENSE, machine(9), slots=4).spilled
    refused = plan(DENSE, machine(9), drafter=SMALL, context=32768, gpu_layers=99)
    assert "of drafter" in refused.problem
    assert refused.memory["CUDA0"]["cache"] == 32768 * 36 * 2 * 1024 * 2
    shrunk = plan(DENSE, machine(10), context=None)
    assert not shrunk.spilled
    assert 4096 < shrunk.context < 40960
    assert plan(DENSE, machine(10), context=shrunk.context + 256).spilled


def test_checkpoints_count(hybrid):
    sizes = ModelSizes(hybrid.model.file, hybrid.model.config, F16_CACHE)
    counted = plan(sizes, machine(8), 64, slots=2).memory["CUDA0"]["checkpoints"]
    assert counted == 2 * 4 * hybrid.model.new_state().snapshot_bytes


@given(st.sampled_from([DENSE, MOE]), st.lists(st.integers(3, 14), min_size=1, max_size=3), st.booleans())
def test_plans_fit_fill_the_gpus_and_come_back_from_their_flags(sizes, gib, drafts):
    hardware, drafter = machine(*gib), SMALL if drafts else None
    planned = plan(sizes, hardware, drafter=drafter)
    assert not planned.problem
    assert not planned.warnings
    for index, each in enumerate(gib):
        assert planned.memory[f"CUDA{index}"].total() <= (each - 1) << 30
    flags = [word for word in equivalent_flags(planned) if word != "--no-op-offload"]
    values = plan_command.make_context("plan", flags[:2] + flags[4:]).params
    again = Planner(
        Needs(sizes, drafters(drafter), 4096), placement_from(values, batch=values["batch"]), hardware
    ).plan()
    assert again.places == planned.places


def test_experts_leave_first_and_flags_override_the_copying():
    planned = plan(MOE, DESKTOP)
    assert planned.spilled == {"experts"}
    assert equivalent_flags(planned)[-2:] == ["--n-cpu-moe", str(len(on_cpu(planned, "experts")))]
    assert planned.batch > planned.copy_from["experts"]
    assert plan(MOE, DESKTOP, offload_policy="26,0,27,0,29,0").copy_from == {"experts": None}
    assert plan(MOE, DESKTOP, offload_policy="-1,1").copy_from == {"experts": 32}


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"override_tensor": ["exps=CPU", "expz=CPU"]}, "-ot expz=CPU has no effect: it matches no"),
        ({"override_tensor": ["exps=CPU", r"blk\.3\..*exps=CUDA0"]}, "-ot exps=CPU takes its tensors first"),
        ({"override_tensor": ["down_exps=CPU"]}, "96 more tensors follow"),
        ({"cpu_moe": True}, "of CUDA0 is idle"),
        ({"split_mode": "graph"}, "is run as -sm layer"),
    ],
)
def test_warnings(options, warning):
    assert warning in " ".join(plan(MOE, DESKTOP, **options).warnings)


def test_the_command_converts_nothing(cli, folder, gguf_file, monkeypatch):
    monkeypatch.delattr(Source, "open")
    facts, same = (
        json.loads(cli("plan", "-m", m, "--machine", DESKTOP_FILE, "--json").out)
        for m in (f"{folder}:Q4_0", gguf_file)
    )
    assert facts["groups"] == same["groups"]
    assert {each["device"] for each in facts["groups"]} == {"CUDA0"}
    result = cli("plan", "-m", gguf_file, "--machine", DESKTOP_FILE, "-ngl", 2)
    assert all(word in result.out for word in ("ceiling", "bottleneck", "copying", "-ngl 2"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-ngl", "many"], "-ngl must be a number, auto or all"),
        (["-ot", "exps"], "PATTERN=CPU"),
        (["-ot", "(=CPU"], "no valid pattern"),
        (["-ot", "exps=CUDA1"], "there is only CUDA0"),
        (["-ts", "1,1"], "there is only CUDA0"),
        (["-ts", "0"], "not all 0"),
        (["-mg", "1"], "there is only CUDA0"),
        (["-op", "3,1"], "pairs like -1,0"),
        (["-sm", "rows"], "layer or none"),
    ],
)
def test_refusals(cli, gguf_file, flags, message):
    assert message in cli("plan", "-m", gguf_file, "--machine", DESKTOP_FILE, *flags).error


def test_flags_without_a_gpu_are_not_ignored_in_silence(cli, gguf_file):
    result = cli("generate", "Hi", "-m", gguf_file, "-n", 2, "-q", "-ngl", 99, "--backend", "cpu")
    assert "--gpu-layers has no effect: the back end is cpu" in result.err


def test_shares_and_margins_follow_the_order_of_the_chosen_cards():
    planned = plan(DENSE, machine(24, 24, 24), device="CUDA2,CUDA0", gpu_layers=8, tensor_split="3,1")
    assert planned.layers == ["CPU"] * 29 + ["CUDA2"] * 6 + ["CUDA0"] * 2
    assert equivalent_flags(planned)[6:12] == ["-ngl", "8", "-dev", "CUDA2,CUDA0", "-ts", "6,2"]
    idle = plan(SMALL, machine(24, 24, 24), device="CUDA2,CUDA0", fit_target="1024,4096")
    assert idle.spare["CUDA0"] == 20 << 30


def test_a_drafters_own_card_limits_the_context_and_moves_no_weights():
    options = {"drafter": SMALL, "device": "CUDA0", "device_draft": "CUDA1"}
    shrunk = plan(DENSE, machine(24, 3), context=None, **options)
    assert 4096 < shrunk.context < 40960
    assert shrunk.memory["CUDA1"].total() <= 2 << 30
    refused = plan(DENSE, machine(24, 0.5), **options)
    assert not refused.spilled
    assert "leave out --device-draft" in refused.problem
