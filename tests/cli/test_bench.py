import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
from support.scripted import ScriptedModel

from spec.bench import results
from spec.bench.comparison import compare
from spec.target import timing

SAVED = Path(__file__).parents[1] / "data" / "bench-v1.json"


@pytest.fixture
def bench(cli, gguf_file):
    return lambda line, *more: cli("bench", "-m", gguf_file, "--no-machine", *line.split(), *more)


def test_only_the_tests_own_passes_are_timed(vocabulary):
    target = ScriptedModel(vocabulary, [], cost=lambda rows, position: 1 + rows)
    timer = timing.Timer(target, 4, target.clock)
    assert timer.samples(timing.Test(10, 3, depth=6), repeats=2, warm_up=False) == [13 + 6] * 2
    assert target.passes == [(0, 4), (4, 2), *[(6, 4), (10, 4), (14, 2), (16, 1), (17, 1), (18, 1)] * 2]
    assert timer.verify_curve() == {rows: 1 + rows for rows in timing.CURVE_ROWS}


def test_lists_multiply_into_a_grid(bench):
    rows = json.loads(bench("-p 4-16*2,0 -n 3 -pg 2,5 -t 1,2 -ctk f16,q8_0 -r 3 -o json").out)
    assert [(row["n_prompt"], row["n_gen"]) for row in rows[:5]] == [(4, 0), (8, 0), (16, 0), (0, 3), (2, 5)]
    assert [(row["n_threads"], row["type_k"]) for row in rows[::5]] == [
        (t, k) for t in (1, 2) for k in ("f16", "q8_0")
    ]
    for row in rows:
        assert row["avg_ts"] == pytest.approx(sum(row["samples_ts"]) / 3)
        assert (row["n_ubatch"], row["type_v"], row["format_version"]) == (256, "f16", 1)


def cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_the_table_and_the_machines_report(bench):
    result = bench("-p 8 -n 4 -d 0,9 -ub 2,4 -r 2 -fa 1 --machine")
    heading, _, *rows = map(cells, result.out.split("\n\n")[0].splitlines())
    assert heading == ["model", "size", "params", "backend", "threads", "n_ubatch", "test", "t/s"]
    assert [row[-2] for row in rows] == ["pp8", "tg4", "pp8 @ d9", "tg4 @ d9"] * 2
    assert all(" ± " in row[-1] for row in rows)
    assert result.out.count("| rows verified |") == result.out.count("tg4 reached ") == 2
    assert "-fa 1 has no effect" in result.err


def test_a_sweep(bench):
    heading, _, *rows = map(cells, bench("--sweep -c 40 -ub 16 -wb").out.split("\n\n")[0].splitlines())
    assert heading == ["PP", "TG", "N_KV", "T_PP s", "S_PP t/s", "T_TG s", "S_TG t/s"]
    assert [row[:3] for row in rows] == [["16", "4", "0"], ["16", "4", "16"], ["8", "4", "32"]]


def test_a_files_name_stays_text(cli, gguf_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(gguf_file, name := '=a|"b".gguf')
    flags = "bench", "-m", name, "-p", 0, "-n", 2, "--no-machine"
    (row,) = csv.DictReader(cli(*flags, "-o", "csv").out.splitlines())
    assert (row["model_filename"], row["n_gen"]) == ("'" + name, "2")
    assert '=a\\|"b"' in cli(*flags).out


def test_a_regression_is_named_with_the_settings_that_changed(bench, tmp_path):
    path = tmp_path / "old.json"
    assert bench("-p 0 -n 4 --save", path).status == 0
    (row,) = json.loads(path.read_text())
    for rate, status, verdict in ((1e12, 1, "SLOWER"), (1e-3, 0, "-> ")):
        path.write_text(json.dumps([row | {"avg_ts": rate, "stddev_ts": 0, "n_ubatch": 32}]))
        result = bench("-p 2 -n 4 --compare", path)
        *_, missing, line = result.out.splitlines()
        assert (result.status, missing) == (status, "pp2: not in the earlier run")
        assert verdict in line
        assert line.endswith("changed: n_ubatch 32 -> 256")


def test_noise_is_no_regression():
    first, second = results.parse(SAVED.read_text(), "saved")
    assert (first.test.name, second.test.name, first.verify_ms.keys()) == ("pp8", "tg4", {*timing.CURVE_ROWS})

    def regressed(rate, deviation):
        old = first.model_copy(update={"avg_ts": 100, "stddev_ts": deviation, "samples_ts": [100] * 4})
        other = old.model_copy(update={"avg_ts": 1, "n_threads": 99})
        return compare([other, old, second], old.model_copy(update={"avg_ts": rate}), 0.05).regressed

    assert [regressed(96, 0), regressed(94, 0), regressed(85, 10), regressed(75, 10)] == [
        False,
        True,
        False,
        True,
    ]


def test_users_command_lines_parse(cli, shared):
    lines = (shared / "conformance" / "user-commands.txt").read_text().splitlines()
    commands = [words for words in map(shlex.split, lines) if words[0].endswith("bench")]
    assert len(commands) == 5
    for program, *flags in commands:
        result = cli("bench", *flags, *["--sweep"] * ("sweep" in program), "--dry-run")
        assert "did you mean -ub?" in result.error if "-up" in flags else "would accept" in result.out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-up 4", "did you mean -ub?"),
        ("-p x", "is not a number"),
        ("-p 0-9*2", "gives over"),
        ("-p 1-99 -d 1-99", "multiply to over"),
        ("-p 0 -n 0", "nothing to time"),
        ("-pg 4", "two numbers"),
        ("-c 64", "-c needs --sweep"),
        ("-ctk q3_K", "-ctk must be"),
        ("--lora a", "merge the change"),
        ("-m absent.gguf", "does not exist"),
        (f"-p 3 -n 0 --compare {SAVED}", "has none of these tests"),
        (f"--compare {__file__}", "is not a saved benchmark"),
        ("--save absent/a.json", "does not exist"),
    ],
)
def test_bad_flags_end_in_one_line(bench, line, words):
    assert words in bench(line).error


def test_saving_replaces_results_only(bench, tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    assert "choose another name" in bench("--save", path).error
    assert path.read_text() == "mine"
