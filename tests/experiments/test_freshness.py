"""Results belong to cells: a rerun runs what is missing or out of date, and nothing else."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.studies import write_study

from spec.drafters.registry import DRAFTERS
from spec.experiments.replay.trace import read_traces
from spec.experiments.results import read_run
from spec.support.plugin_files import files_read

HEAD = """
import pathlib, spec

class Head(spec.Drafter):
    advice = ""

    def __init__(self, weights):
        self.token = int(pathlib.Path(weights).read_text())
        self.files = [pathlib.Path(__file__).with_name("table")]

    def propose(self, job):
        for draft in job.drafts:
            draft.offer_chain([self.token])
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def study(cli, tmp_path, gguf_file):
    """Runs a study in one folder, and counts the rows that the run added, by drafter."""
    for name, text in (("head.py", HEAD), ("head.txt", "5"), ("table", "")):
        (tmp_path / name).write_text(text)
    shutil.copy(gguf_file, tmp_path / "small.gguf")
    results = tmp_path / "out/results.jsonl"

    def stamps():
        rows = map(
            json.loads, results.read_bytes().split(b"\0")[0].split(b"\n")[:-1] if results.exists() else []
        )
        return {
            (row["reply"]["decode_seconds"], (row["entrant"] or {"drafter": "plain"})["drafter"])
            for row in rows
        }

    def run(workload="limit = 2", mine="head.py(weights='head.txt')", **grid):
        grid = {"target": gguf_file, "drafter": ["mine", "ngram"], "controller": "fixed", "depth": 2} | grid
        drafters, before = {"mine": mine, "small": "small.gguf"}, stamps()
        path = write_study(tmp_path / "s.toml", "max_tokens = 6", drafters, f"{workload}\nturns = 1", **grid)
        run.result = cli("experiment", "run", path, "-o", tmp_path / "out")
        assert run.result.status == 0, run.result.err
        return Counter(drafter for _, drafter in stamps() - before)

    # The report is not what these tests are about, and would take most of their time.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spec.cli.experiment._report", lambda folder: None)
        yield run


def sizes(folder):
    return {cell.entrant.drafter: len(pairs) for cell, pairs in read_run(folder).cells().items()}


def test_changed_weights_rerun_only_their_cells(study, tmp_path):
    team = {"drafter": ["mine", "small", "ngram"]}
    assert study(**team) == {"plain": 2, "mine": 2, "small": 2, "ngram": 2}
    assert study(**team) == {}
    (tmp_path / "out/replay.json").write_text("{}")
    (tmp_path / "head.txt").write_text("6")
    assert study(**team) == {"plain": 2, "mine": 2}
    assert "has changed (reads head.txt)" in study.result.err
    assert not (tmp_path / "out/replay.json").exists()
    assert (tmp_path / "out/outdated.jsonl").read_text().count("\n") == 2
    traces = read_traces(tmp_path / "out", read_run(tmp_path / "out"))
    assert [[*trace.offers[0][""]["mine"]] for trace in traces if trace.team == "mine"] == [[6], [6]]

    (tmp_path / "table").write_text("declared as it is made")
    assert study(**team) == {"plain": 2, "mine": 2}
    (tmp_path / "other.txt").write_text("7")
    assert study(mine="head.py(weights='other.txt')", **team) == {"plain": 2, "mine": 2}
    model = (tmp_path / "small.gguf").read_bytes()
    (tmp_path / "small.gguf").write_bytes(model.replace(model[-200:-196], bytes(4)))
    assert study(mine="head.py(weights='other.txt')", **team) == {"plain": 2, "small": 2}
    assert sizes(tmp_path / "out") == {"mine": 2, "small": 2, "ngram": 2}


def test_cells_seeds_and_prompts_are_added_and_set_aside(study, tmp_path):
    assert study(drafter="mine") == {"plain": 2, "mine": 2}
    assert study() == {"plain": 2, "ngram": 2}
    assert study("limit = 3") == {"plain": 1, "mine": 1, "ngram": 1}
    assert study("limit = 3", seed=[0, 5]) == {"plain": 3, "mine": 3, "ngram": 3}
    assert sizes(tmp_path / "out") == {"mine": 6, "ngram": 6}
    assert study("limit = 1", drafter="ngram") == {}
    assert sizes(tmp_path / "out") == {"ngram": 1}

    (tmp_path / "head.txt").write_text("6")  # while the study does not list it
    assert study("limit = 1", drafter="ngram") == {}
    assert study("limit = 3", seed=[0, 5]) == {"plain": 6, "mine": 6}
    run = read_run(tmp_path / "out")
    assert len(run.units) == run.facts.units


def test_another_second_turn_reruns_its_prompt(cli, tmp_path, gguf_file):
    path = write_study(tmp_path / "s.toml", "max_tokens = 4", workload='path = "p.jsonl"', target=gguf_file)
    for last in ("Two?", "Three?"):
        (tmp_path / "p.jsonl").write_text(f'{{"turns": ["One?", "{last}"]}}\n{{"turns": ["Other?"]}}')
        result = cli("experiment", "run", path, "-o", tmp_path / "out")
    assert "of which 1 are done" in result.err
    assert [row.prompt for row in read_run(tmp_path / "out").rows if row.entrant] == [
        "Other?",
        "One?",
        "Three?",
    ]


def test_a_zeroed_tail_and_a_damaged_trace_are_made_again(study, tmp_path):
    study()
    data = (results := tmp_path / "out/results.jsonl").read_bytes()
    results.write_bytes(data[:-300] + bytes(300))
    assert study() == {"plain": 1, "mine": 1, "ngram": 1}
    os.truncate(min((tmp_path / "out/traces").iterdir()), 100)
    assert study() == {}
    assert len(read_traces(tmp_path / "out", read_run(tmp_path / "out"))) == 4


def test_the_files_that_a_plugin_reads(tmp_path):
    for name in (
        "given.bin",
        "default.bin",
        "constant.bin",
        "declared.bin",
        "unrelated.bin",
        "run/w",
        "run/replies/r",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "my_network.py").write_text("class Network: pass")
    (tmp_path / "mine.py").write_text(
        "import pathlib, numpy, spec\nfrom my_network import Network\nHERE = pathlib.Path(__file__).parent\n"
        "TABLE = HERE / 'constant.bin'\nclass Mine(spec.Drafter):\n    files = ['declared.bin']\n"
        "    def __init__(self, paths, mode, other=HERE / 'default.bin'): pass\n"
        "    def propose(self, job): pass"
    )
    plugin = DRAFTERS.find("mine.py(paths=['given.bin', './run'], mode='run')", tmp_path)
    assert plugin.arguments == {"paths": [str(tmp_path / "given.bin"), str(tmp_path / "run")], "mode": "run"}
    found = [path.name for path in files_read(plugin.maker, plugin.arguments)]
    assert found == ["constant.bin", "declared.bin", "default.bin", "given.bin", "my_network.py", "w"]


@pytest.mark.hub
def test_a_folder_of_version_1_resumes_and_takes_a_cell(cli, smol, tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "data/study-v1", tmp_path / "out")
    before = [row.reply for row in read_run(out).rows]
    grid = {"workload": "limit = 2\nturns = 1", "target": "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"}
    result = cli("experiment", "run", write_study(tmp_path / "s.toml", "max_tokens = 8", **grid), "-o", out)
    assert "Comparisons: 2, of which 2 are done" in result.err
    write_study(tmp_path / "s.toml", "max_tokens = 8", controller=["adaptive", "fixed"], **grid)
    assert (
        "Comparisons: 4, of which 2 are done" in cli("experiment", "run", tmp_path / "s.toml", "-o", out).err
    )
    assert [row.reply for row in read_run(out).rows[:4]] == before
    assert len([*(out / "traces").iterdir()]) == 2
    assert cli("experiment", "replay", out, "--controller", "fixed").status == 0
