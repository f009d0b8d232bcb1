"""Choosing among cards. Triton's interpreter runs for each of them, behind a made-up `torch.cuda`."""

import json
from types import SimpleNamespace

import pytest
import torch
from support.studies import EXAMPLES, write_study

pytest.importorskip("triton")

import spec
from spec.kernels import cards, create_backend, why_no_gpu
from spec.kernels.triton.device import Gpu
from spec.loading import plan as planning
from spec.loading.resolve import resolve
from spec.loading.settings import EngineSettings

DESKTOP = EXAMPLES / "machines/7950x-rtx4080.toml"
OLD, AMPERE, ADA = ("GTX 1080", 6, 1), ("RTX 3090", 8, 6), ("RTX 4090", 8, 9)
GREEDY = {"raw": True, "max_tokens": 2, "temperature": 0, "ignore_eos": True}


@pytest.fixture
def install(monkeypatch):
    """Puts cards in the machine. It returns a list, which gets the number of each card that is opened."""

    def with_cards(*kinds):
        facts = [SimpleNamespace(name=name, major=a, minor=b, total_memory=8 << 30) for name, a, b in kinds]
        opened, create = [], Gpu.__init__
        cuda = SimpleNamespace(
            is_available=lambda: True, device_count=facts.__len__, get_device_properties=facts.__getitem__
        )
        for name, function in vars(cuda).items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(cards, "_has_cuda_driver", lambda: True)
        monkeypatch.setattr(cards, "is_interpreted", lambda: False)
        monkeypatch.setattr(Gpu, "__init__", lambda self, index: opened.append(index) or create(self, index))
        monkeypatch.setattr(planning, "self_check_failure", lambda *_: None)  # which has tests of its own
        return opened

    return with_cards


def planned(model, draft=None, **options):
    settings = EngineSettings(model, draft, threads=1, placement=spec.Placement(**options))
    return planning.plan(resolve(settings)).plan


def test_an_old_card_is_left_out_and_the_others_keep_their_names(install, gguf_file, caplog):
    opened = install(OLD, AMPERE, ADA)
    assert why_no_gpu("auto") is None
    plan = planned(gguf_file)
    assert ({*plan.places.values()}, [*plan.memory], opened) == ({"CUDA1"}, ["CPU", "CUDA1", "CUDA2"], [1, 2])
    assert caplog.text.count("CUDA0 (GTX 1080) is left out: its compute capability is 6.1") == 1
    assert create_backend("triton", 1).gpu.index == 1


def test_with_only_old_cards_the_cpu_runs(install, cli, gguf_file):
    opened = install(OLD)
    result = cli("generate", "Hi", "-m", gguf_file, "-n", 2, "-q")
    assert (result.status, opened) == (0, [])
    assert "CUDA0 (GTX 1080) is left out" in result.err
    refusal = cli("generate", "Hi", "-m", gguf_file, "--backend", "triton").error
    assert "CUDA0 (GTX 1080) cannot be used: its compute capability is 6.1" in refusal


@pytest.mark.parametrize(
    ("options", "places", "numbers"),
    [
        ({"device": "CUDA2"}, {"CUDA2"}, [2]),
        ({"device": ["cuda2", "cuda1"]}, {"CUDA2"}, [2, 1]),
        ({"device": "CUDA2,CUDA1", "main_gpu": 1}, {"CUDA1"}, [2, 1]),
        ({"device": "CUDA2,CUDA1", "tensor_split": "0,1"}, {"CUDA1"}, [2, 1]),
        ({"device": "CUDA2,CUDA1", "split_mode": "none", "main_gpu": 1}, {"CUDA1"}, [1]),
        ({"device": "CUDA1", "device_draft": "CUDA2"}, {"CUDA1"}, [1]),
        ({"device": "none"}, {"CPU"}, []),
    ],
)
def test_only_the_chosen_cards_are_opened(install, gguf_file, caplog, options, places, numbers):
    opened = install(OLD, AMPERE, ADA)
    assert ({*planned(gguf_file, **options).places.values()}, opened) == (places, numbers)
    assert "left out" not in caplog.text
    assert ("--device-draft has no effect" in caplog.text) == ("device_draft" in options)


@pytest.mark.parametrize("drafter", ["small", "block"])
@pytest.mark.parametrize(
    ("device", "device_draft"), [("CUDA2", "CUDA1"), ("none", "CUDA1"), ("CUDA2", "none")]
)
def test_a_drafter_runs_on_a_device_of_its_own(install, family, drafter, device, device_draft):
    kin, options = family("qwen3moe"), {"controller": "fixed", "spec_type": "draft,dflash", "threads": 1}
    models = kin.folder, kin.drafter_folders[drafter]
    wanted = spec.load(*models, backend="cpu", **options).generate("the", **GREEDY | {"max_tokens": 3})
    opened, placement = install(AMPERE, AMPERE, ADA), spec.Placement(device=device, device_draft=device_draft)
    reply = spec.load(*models, placement=placement, **options).generate("the", **GREEDY | {"max_tokens": 3})
    assert (reply.ids, reply.statistics.drafted) == (wanted.ids, 1)
    assert [f"CUDA{each}" for each in opened] == [each for each in (device, device_draft) if each != "none"]


@pytest.mark.parametrize("command", ["generate Hi", "chat", "plan", "bench", "doctor"])
def test_every_command_refuses_an_unknown_card_and_lists_the_cards(install, cli, gguf_file, command):
    opened, drafter = install(OLD, ADA), ["-md", gguf_file] * (command == "doctor")
    assert cli(*command.split(), "-m", gguf_file, *drafter, "-dev", "CUDA7").error == (
        "error: --device names CUDA7, which is not one of the cards; "
        "choose from CUDA0 (GTX 1080, unusable), CUDA1 (RTX 4090), or none"
    )
    assert opened == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-dev CUDA0", "--device names CUDA0, which cannot be used: its compute capability is 6.1"),
        ("-devd Vulkan0", "--device-draft names VULKAN0, which is not one of the cards"),
        ("-dev CUDA1,CUDA1", "--device must be none, or different cards"),
        ("-dev CUDA1,none", "--device must be none, or different cards"),
        ("-dev CUDA1,", "--device must be none, or different cards"),
        ("-dev CUDA2 -mg 2", "-mg is 2, but --device chooses only CUDA2, and it counts from 0"),
        ("-dev CUDA2 -ts 1,1", "-ts has 2 shares, but --device chooses only CUDA2"),
        ("-dev CUDA2 -ot ffn=CUDA1", "-ot names CUDA1, but --device chooses only CUDA2"),
    ],
)
def test_refusals(install, cli, gguf_file, flags, message):
    install(OLD, AMPERE, ADA)
    assert message in cli("plan", "-m", gguf_file, *flags.split()).error


@pytest.mark.parametrize("command", ["generate", "chat", "serve", "plan", "bench", "doctor"])
def test_listing_opens_no_card(install, cli, command):
    opened = install(OLD, ADA)
    result = cli(command, "--list-devices")
    assert (result.status, opened) == (0, [])
    assert result.out.splitlines() == [
        "Available devices:",
        "  CUDA0: GTX 1080 (8192 MiB) cannot be used: "
        "its compute capability is 6.1, and spec needs 8.0 (Ampere)",
        "  CUDA1: RTX 4090 (8192 MiB)",
    ]


def test_without_a_card(cli, gguf_file, monkeypatch):
    monkeypatch.setattr(cards, "_has_cuda_driver", lambda: False)
    monkeypatch.setattr(cards, "is_interpreted", lambda: False)
    line = ["generate", "Hi", "-m", gguf_file, "-n", 1, "-q"]
    assert "(none: no NVIDIA GPU was found)" in cli("serve", "--list-devices").out
    assert "--device names CUDA0, but no NVIDIA GPU was found" in cli(*line, "-dev", "CUDA0").error
    assert cli(*line, "-dev", "none")[::2] == (0, "")
    assert "--gpu-layers has no effect: --device is none" in cli(*line, "-dev", "none", "-ngl", 9).err
    assert (
        "--device has no effect: the back end is cpu" in cli(*line, "-dev", "CUDA0", "--backend", "cpu").err
    )


def test_the_server_takes_the_variable(cli, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_DEVICE", "CUDA1")
    verdicts = cli("serve", "-devd", "none", "--dry-run").out
    assert "honoured   --device CUDA1 (from LLAMA_ARG_DEVICE)" in verdicts
    assert "honoured   -devd none" in verdicts


def test_a_comma_parts_a_benchmarks_tests_and_a_slash_joins_cards(install, cli, gguf_file):
    opened = install(AMPERE, AMPERE, ADA)
    line = f"-m {gguf_file} -dev CUDA2/CUDA1,none -p 0 -n 1 -r 1 --no-machine --no-warmup -o json"
    results = json.loads(cli("bench", *line.split()).out)
    assert ([each["backends"].split()[0] for each in results], opened) == (["triton", "cpu"], [2, 1])


def test_a_study_chooses_cards(install, cli, folder, tmp_path):
    install(AMPERE)
    study = write_study(tmp_path / "s.toml", 'max_tokens = 2\n[placement]\ndevice = ["CUDA3"]', target=folder)
    result = cli("experiment", "run", study, "-o", tmp_path / "out")
    assert result.status != 0
    assert "device names CUDA3, which is not one of the cards" in result.err


def test_described_cards_keep_their_names(cli, gguf_file, tmp_path):
    cpu, _, gpu = DESKTOP.read_text().partition("[[gpu]]")
    (machine := tmp_path / "three.toml").write_text(cpu + 3 * f"[[gpu]]{gpu}")
    line = ["plan", "--machine", machine, "-m", gguf_file, "-md", gguf_file]
    facts = json.loads(cli(*line, "-dev", "CUDA2", "-devd", "CUDA1", "--json").out)
    assert {
        name: (bool(each["weights"]), bool(each["drafter"])) for name, each in facts["devices"].items()
    } == {
        "CPU": (False, False),
        "CUDA1": (False, True),
        "CUDA2": (True, False),
    }
    assert facts["llama_cpp_flags"][-4:] == ["-dev", "CUDA2", "-devd", "CUDA1"]
    assert "CUDA2: RTX 4080 (16384 MiB)" in cli(*line, "--list-devices").out
