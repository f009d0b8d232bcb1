"""experiments/gpu_check.py"""

import functools
import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")

from spec.drafters.registry import kind_of
from spec.kernels.cards import Card
from spec.loading.plan import Planned

SCRIPT = Path(__file__).parents[2] / "experiments/gpu_check.py"
PARTS = """
import os, threading
from gpu_checks.findings import Finding, NoRoomError

def run(setup, end):
    yield Finding("its process", "passed", str(os.getpid()))
    if end == "crash":
        os._exit(9)
    if end == "hang":
        threading.Event().wait()
    if end:
        raise {"raise": ValueError, "no room": NoRoomError}[end]("too | much")
"""


@pytest.fixture
def own(monkeypatch):
    """Imports one of the script's modules."""
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return lambda name=None: importlib.import_module(f"gpu_checks.{name}" if name else "gpu_check")


@pytest.fixture
def setup(own):
    return own("findings").Setup(Card(0, "a card", 1 << 30), tiny=False)


@pytest.fixture
def on_the_cpu(own, monkeypatch):
    """Models load on the CPU, whatever they ask for, and have the tiny shapes."""
    from spec.loading import plan

    def plan_on_cpu(resolved):
        planned = plan.plan_on(resolved, plan.create_backend("cpu", 1), {})
        return Planned(**vars(planned) | {"gpus": {"CUDA0": planned.host}})

    monkeypatch.setattr(own("loading"), "plan", plan_on_cpu)
    monkeypatch.setattr("spec.loading.build.gpus_work", lambda *_: True)
    monkeypatch.setattr(own("loading"), "backend_of", lambda _: None)
    monkeypatch.setattr(own("speeds"), "FULL", own("models").TINY)


def run_script(*arguments, **variables):
    command, environment = [sys.executable, SCRIPT, *map(str, arguments)], os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.slow
def test_tiny_shapes_from_end_to_end(tmp_path):
    parts = ["card", "8B", "operations", "same-tokens", "products"]
    result = run_script("--tiny", "-o", tmp_path / "report.md", "--only", *parts, TRITON_INTERPRET="1")
    assert result.returncode == 0, result.stdout + result.stderr
    report = (tmp_path / "report.md").read_text()
    assert "13 checks passed, and 0 failed.\n" in report
    assert "the times are meaningless" in report
    assert report.count("| not judged |") == 3


@pytest.mark.parametrize(
    ("arguments", "interpret", "message"),
    [
        ([], "0", "there is no GPU to check: no NVIDIA GPU was found"),
        ([], "1", "unset TRITON_INTERPRET, or add --tiny"),
        (["--tiny", "-dev", "CUDA4"], "1", "--device names CUDA4, which is not one of the cards"),
        (["--tiny", "-dev", "none"], "1", "--device must name one card"),
        (["--tiny", "-o", "{}/absent/report.md"], "1", "cannot write"),
    ],
)
def test_refusals(tmp_path, arguments, interpret, message):
    words = [each.format(tmp_path) for each in arguments]
    result = run_script(*words, TRITON_INTERPRET=interpret, CUDA_VISIBLE_DEVICES="")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, message in line) == (2, True)


def test_a_part_that_goes_wrong_loses_no_other(own, setup, tmp_path, monkeypatch):
    (tmp_path / "scripted_parts.py").write_text(PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    run, ends = importlib.import_module("scripted_parts").run, ["crash", "raise", "no room", "hang", ""]
    parts = [
        own("findings").Part(end or "last", functools.partial(run, end=end), 1e-3 if end == "hang" else 1)
        for end in ends
    ]
    results = own().check(setup, parts, 600, tmp_path / "report.md")
    assert {name: [each.verdict for each in found[:-1]][-1] for name, found in results.items()} == {
        "crash": "FAILED",
        "raise": "FAILED",
        "no room": "skipped",
        "hang": "skipped",
        "last": "passed",
    }
    # A failure may have spoiled the CUDA context, so the next part gets a new process.
    assert len({results[name][0].detail for name in ("crash", "raise", "no room", "last")}) == 4
    assert own("report").has_failed(results)
    report = (tmp_path / "report.md").read_text()
    assert "2 failed. See crash, raise. Not finished: no room, hang." in report
    assert r"ValueError at scripted_parts.py:12: too \| much" in report


def test_parts_are_skipped_once_the_time_is_up(own, setup, tmp_path):
    results = own().check(setup, own().PARTS, 1, tmp_path / "report.md")
    assert (tmp_path / "report.md").read_text().count("| skipped | its time was up |") == len(own().PARTS)
    assert not own("report").has_failed(results)


@pytest.mark.parametrize(
    ("name", "billions"), [("dense", 8.19), ("drafter", 1.05), ("hybrid", 26.9), ("experts", 30.5)]
)
def test_the_full_models_can_run_and_have_the_published_sizes(own, name, billions):
    file = own("models").file_of(getattr(own("models").FULL, name))
    assert kind_of(file).operations(file)
    assert sum(tensor.size for tensor in file.tensors.values()) / 1e9 == pytest.approx(billions, rel=0.005)
    query = file.tensors["blk.3.attn_q.weight"].split(16)[5].floats()
    assert query.std() * query.shape[1] ** 0.5 == pytest.approx(1, abs=0.1)
    assert query.reshape(-1, 256).mean(axis=1).std() < 0.1 * query.std()


def test_the_stand_in_gives_six_and_a_half_tokens_a_round_and_pays_for_dflash(own, setup, on_the_cpu):
    tiny, rounds = own("models").TINY, []
    models = own("loading").load(setup, tiny.dense, tiny.drafter)
    propose = models.drafters[0].propose
    models.drafters[0].propose = lambda job: rounds.append(job) or propose(job)
    both = own("replies").replies(models, 9, own("stand_in").reply_length(8), 0.8, warm_up=False)
    assert both.same_tokens("").verdict == "passed"
    assert (both.drafted.statistics.tokens_per_round, len(rounds)) == (6.5, 8)
    assert both.drafted.statistics.depths[15] == 6  # the last two rounds are cut to the reply's end
    other = SimpleNamespace(ids=[*both.plain.ids[:20], -1])
    assert both._replace(drafted=other).same_tokens("")[1:] == ("FAILED", "they part after 20 of 53 tokens")


@pytest.mark.parametrize(("share", "cost", "verdict"), [(0.81, 1.19, "met"), (0.79, 1.21, "missed")])
def test_the_targets_are_judged(own, setup, on_the_cpu, monkeypatch, share, cost, verdict):
    speeds = own("speeds")
    monkeypatch.setattr(speeds, "measured", lambda _: SimpleNamespace(bandwidth=100))
    monkeypatch.setattr(speeds, "bytes_per_token", lambda *_: 100 * share)
    monkeypatch.setattr(speeds.Timer, "verify", lambda _, rows: 1 if rows == 1 else cost)
    report = own("report").markdown_of(setup, {}, {"8B": list(speeds.time_model(setup, "dense"))})
    assert f"| One row at 80% of the memory's bandwidth | {verdict} |" in report
    assert f"| 16 rows within 1.2x of one | {verdict} |" in report
    assert "not judged" not in report
