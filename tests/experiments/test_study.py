import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.serving import wait_for
from support.studies import EXAMPLES, reply, write_study

import spec
from spec.cli.main import run
from spec.experiments.results import read_run
from spec.experiments.study import loaded
from spec.experiments.study.flags import flags_of
from spec.experiments.study.plan import make_plan
from spec.target.model import Segment

LOOKUP, STREAK = str(EXAMPLES / "lookup_drafter.py"), str(EXAMPLES / "streak_controller.py")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, folder, draft_folder):
    path = tmp_path_factory.mktemp("study")
    study = write_study(
        path / "study.toml",
        drafters={"small": draft_folder, "lookup": LOOKUP},
        target=folder,
        quantization=["Q8_0", "q4_0"],
        drafter=["lookup", "ngram+small"],
        controller=["fixed", STREAK],
        depth=3,
        temperature=[0, 0.7],
    )
    assert run(["experiment", "run", str(study), "-o", str(path / "out")]) == 0
    return study, path / "out"


def test_every_cell_is_paired_in_alternating_order(finished, folder):
    results = read_run(finished[1])
    cells = results.cells()
    assert len(cells) == 16
    for pairs in cells.values():
        assert [row.reply.ids for row, _, _ in pairs] == [plain.reply.ids for _, plain, _ in pairs]
        firsts = [row.order < plain.order for row, plain, _ in pairs if not row.turn]
        assert firsts == [False, True, False]
        for row, plain, _ in pairs:
            assert plain.reply.drafted == 0
            assert row.reply.draft_seconds + row.reply.verify_seconds <= row.reply.decode_seconds
            assert row.reply.first_token_seconds + row.reply.decode_seconds <= row.reply.busy_seconds
    weights = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    assert results.facts.sources[f"{folder}:Q4_0"]["sha256 of model.safetensors"] == weights
    assert results.facts.sources[LOOKUP] == {"sha256": hashlib.sha256(Path(LOOKUP).read_bytes()).hexdigest()}
    assert (finished[1] / "report.html").is_file()


def test_a_row_counts_what_the_engine_does_from_cold(finished, folder, draft_folder):
    rows = [
        row
        for row in read_run(finished[1]).rows
        if row.entrant and not row.turn and not row.setting.temperature
    ]
    row = [
        each for each in rows if (each.entrant.drafter, each.entrant.controller) == ("ngram+small", "fixed")
    ][-1]
    engine = spec.load(row.setting.model, draft_folder, controller="fixed", draft_max=3)
    numbers = engine.generate(row.prompt, temperature=0, max_tokens=24).statistics
    assert (row.reply.drafted, row.reply.accepted) == (numbers.drafted, numbers.accepted)
    assert row.reply.accepted_lengths == numbers.accepted_lengths


def test_a_second_turn_follows_the_plain_reply(cli, tmp_path, gguf_file):
    (tmp_path / "two.jsonl").write_text('{"category": "c", "turns": ["One?", "Two?"]}\n' * 2)
    study = write_study(tmp_path / "s.toml", workload='path = "two.jsonl"', target=gguf_file)
    assert cli("experiment", "run", study, "-o", tmp_path / "out").status == 0
    first, second, *again = next(iter(read_run(tmp_path / "out").cells().values()))
    chat = [("user", "One?"), ("assistant", first.plain.reply.text), ("user", "Two?")]
    messages = [{"role": role, "content": text} for role, text in chat]
    assert second.row.reply.ids == spec.load(gguf_file).generate(messages, temperature=0, max_tokens=24).ids
    assert again[0].row.prompt_id != first.row.prompt_id


def test_a_repeated_prompt_teaches_the_drafter_nothing(cli, tmp_path, gguf_file):
    (tmp_path / "same.txt").write_text("Why?\n" * 3)
    study = write_study(
        tmp_path / "s.toml", workload='path = "same.txt"', target=gguf_file, controller="fixed"
    )
    cli("experiment", "run", study, "-o", tmp_path / "out")
    (pairs,) = read_run(tmp_path / "out").cells().values()
    assert len(pairs) == 3
    assert len({(row.reply.drafted, row.reply.accepted) for row, _, _ in pairs}) == 1


def test_contexts_concurrency_and_differences(cli, tmp_path, gguf_file):
    grid = {
        "controller": "fixed",
        "verification": "rejection",
        "temperature": 1.0,
        "context": 300,
        "concurrency": 2,
    }
    study = write_study(tmp_path / "s.toml", workload="limit = 5\nturns = 1", target=gguf_file, **grid)
    assert "fill no wave: 1" in cli("experiment", "run", study, "-o", tmp_path / "out").err
    (pairs,) = read_run(tmp_path / "out").cells().values()
    assert len(pairs) == 4
    assert len({row.unit for row, _, _ in pairs}) == 2
    assert all(row.reply.prompt_tokens >= 297 for row, _, _ in pairs)
    assert min(row.reply.prompt_tokens for row, _, _ in pairs) <= 300

    study = write_study(
        tmp_path / "s.toml", workload="limit = 2\nturns = 1", target=gguf_file, **grid | {"context": 0}
    )
    cli("experiment", "run", study, "-o", tmp_path / "short")
    engine = spec.load(gguf_file)
    for row, plain, _ in next(iter(read_run(tmp_path / "short").cells().values())):
        at, ids = row.reply.difference.position, plain.reply.ids
        assert row.reply.ids[:at] == ids[:at]
        assert row.reply.ids[at] != ids[at]
        text = [*engine.stream(row.prompt).request.prompt, *ids[:at]]
        logits = sorted(engine.model.forward([Segment(engine.model.new_state(), text)])[0][-1])
        assert row.reply.difference.margin == pytest.approx(logits[-1] - logits[-2])


def test_a_killed_run_goes_on(cli, tmp_path, gguf_file):
    study = write_study(
        tmp_path / "s.toml",
        "max_tokens = 200\nthreads = 1",
        workload="turns = 1\nlimit = 9",
        target=gguf_file,
    )
    command, results = (
        ["experiment", "run", str(study), "-o", str(tmp_path / "out")],
        tmp_path / "out/results.jsonl",
    )
    with subprocess.Popen([sys.executable, "-m", "spec", *command], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: results.exists() and results.read_text().count("\n") >= 4, 60)
        process.kill()
    lines = results.read_text().splitlines(keepends=True)
    results.write_text("".join(lines[:3]) + lines[3][:50])  # as if it died while writing
    assert "of which 1 are done" in cli(*command).err
    assert results.read_text().startswith("".join(lines[:2]))
    assert len(read_run(tmp_path / "out").rows) == 18


def test_a_folder_takes_only_its_own_study(cli, finished, tmp_path):
    study, out = finished[0], shutil.copytree(finished[1], tmp_path / "out")
    stored = (out / "results.jsonl").read_bytes()
    (tmp_path / "other.toml").write_text(study.read_text().replace("max_tokens = 24", "max_tokens = 9"))
    assert (
        "max_tokens was 24, and is now 9"
        in cli("experiment", "run", tmp_path / "other.toml", "-o", out).error
    )
    assert "holds something else" in cli("experiment", "run", study, "-o", tmp_path).error
    assert cli("experiment", "run", study, "-o", out).status == 0
    assert (out / "results.jsonl").read_bytes() == stored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\ntargets = 't'", "unknown key grid.targets; did you mean target?"),
        ("[gird]\ntarget = 't'", "unknown key gird; did you mean grid?"),
        ("[grid]\ntarget = 't'\nmax_tokens = 9", "it belongs at the top"),
        ("depth = 2\n[grid]\ntarget = 't'", "it belongs under [grid]"),
        (
            "[grid]\ntarget = 't'\ncontroller = 'adaptve'",
            "grid.controller: unknown controller 'adaptve' (did you mean adaptive?)",
        ),
        ("[drafters]\nsmall = 'a/b'\n[grid]\ntarget = 't'\ndrafter = 'ngram+smal'", "did you mean small?"),
        ("[grid]\ntarget = 't'\ndrafter = 'a/b'", "name the model under [drafters]"),
        ("[grid]\ntarget = 't'\ndrafter = 'absent.py'", "does not exist"),
        ("[grid]\ntarget = 't'\ndepth = '4'", "grid.depth is '4'; it should be a valid integer"),
        ("[grid]\ntarget = 't'\ndepth = []", "grid.depth is []"),
        ("[grid]\ntarget = 't'\ntemperature = nan", "grid.temperature is nan"),
        ("[grid]\ntarget = 't'\nquantization = 'Q4_O'", "did you mean Q4_0?"),
        ("[grid]\ntarget = 't'\nverification = 'block'", "needs the fixed controller"),
        ("[grid]\ntarget = 't'\nconcurrency = 99", "needs as many prompts"),
        ("[grid]\nserver = 'localhost:1'", "is no URL"),
        ("[grid]\nserver = 'http://a:b@localhost:1'", "may hold no secret"),
        ("[grid]\nserver = 'http://localhost:1'\ncontroller = 'fixed'", "cannot be set for a server"),
        ("[grid]\ndepth = 1", "needs a target"),
        ("[sampling]\ntopk = 1\n[grid]\ntarget = 't'", "did you mean top_k?"),
        ("[sampling]\ntemperature = 1\n[grid]\ntarget = 't'", "belongs under [grid]"),
        ("[workload]\ncategories = 'maths'\n[grid]\ntarget = 't'", "did you mean math?"),
        ("[grid]\ntarget = t", "not valid TOML"),
        ("seed = [0, 1]\n[grid]\ntarget = 't'", "list several under [grid]"),
        ("preset = 'papr'\n[grid]\ntarget = 't'", "it should be 'paper'"),
        ("[grid]\ntarget = 't'\nrate = 0", "grid.rate is 0"),
        ("[grid]\ntarget = 't'\nverification = 'keyd'", "did you mean keyed?"),
        ("[grid]\ntarget = 't'\ncontroller = 'tree(width=13)'", "width must be a whole number from 1 to 12"),
        ("grid = 3", "it should be a table"),
        ("", "grid is missing"),
    ],
)
def test_mistakes_are_refused_before_any_model_is_sought(cli, tmp_path, monkeypatch, text, message):
    monkeypatch.delattr(loaded, "resolve")
    (tmp_path / "s.toml").write_text(text)
    assert message in cli("experiment", "run", tmp_path / "s.toml", "-o", tmp_path / "out").error
    assert not (tmp_path / "out").exists()


def test_the_first_study_is_sound():
    plan = make_plan(EXAMPLES.parent / "experiments/quick.toml")
    assert plan.size() == len(plan.prompts) == 15


def test_flags():
    def flags(prompt="", **fields):
        return flags_of(prompt, reply(finish_reason="length", **fields))

    assert flags(ids=[*range(50), *[1, 2, 3] * 8]) == ["loops"]
    assert flags(ids=[*range(50), *range(20), *range(20)]) == []
    assert flags("<think>\n", text="Well") == flags(text="<think>Well") == ["ends in reasoning"]
    assert flags("<think>\n", text="Well</think>Yes") == []
