"""One record of settings, for Python, every command and a study."""

import json
import pickle

import pytest
from support import tiny
from support.studies import EXAMPLES, write_study

import spec
from spec.cli.bench_flags import FOREIGN_FLAGS, OPTIONS
from spec.cli.engine_options import ENGINE_OPTIONS
from spec.experiments.results import read_run
from spec.loading import plan as planning

DESKTOP = EXAMPLES / "machines/7950x-rtx4080.toml"
FLAGS = ["-ctk", "q8_0", "-t", 1, "--no-mmap", "--weights-ram", 900, "-ub", 24, "--fit-ctx", 300]
KEYS = """
cache_type_k = "q8_0"
threads = 1
mmap = false
weights_ram = 900
max_tokens = 4
[placement]
batch = 24
fit_ctx = 300
"""


class PlannedError(Exception):
    pass


@pytest.mark.parametrize("command", ["generate", "serve", "plan", "bench", "study"])
def test_the_same_settings_give_the_same_plan(cli, folder, tmp_path, monkeypatch, command):
    plan_on = planning.plan_on

    def stop(*arguments):
        raise PlannedError(plan_on(*arguments))

    monkeypatch.setattr(planning, "plan_on", stop)
    words = {"generate": ["generate", "Hi"], "serve": ["serve", "--port", 0]}.get(command, [command])
    words += ["-m", folder, *FLAGS]
    if command == "study":
        words = [
            "experiment",
            "run",
            write_study(tmp_path / "s.toml", KEYS, target=folder),
            "-o",
            tmp_path / "o",
        ]
    with pytest.raises(PlannedError) as stopped:
        cli(*words)
    (planned,) = stopped.value.args
    settings = planned.resolved.settings
    assert (settings.mmap, settings.weights_ram, settings.placement.fit_ctx) == (False, 900, 300)
    assert (planned.needs.target.cache_types.keys, planned.host.threads, planned.plan.batch) == (
        "q8_0",
        1,
        24,
    )


def test_bench_honours_or_names_every_engine_flag():
    known = {name for each in OPTIONS for name in each.opts} | {
        name for flag in FOREIGN_FLAGS for name in flag.names
    }
    assert {name for each in ENGINE_OPTIONS for name in each.opts} <= known


def test_plan_takes_a_servers_command_line(cli, folder):
    line = f"-m {folder} -b 100 -c 400 -np 4 --no-kv-unified --spec-type ngram --port 1 -fa on --json"
    result = cli("plan", *line.split(), "--machine", DESKTOP)
    assert [json.loads(result.out)[key] for key in ("batch", "context")] == [100, 100]
    assert "--port 1 has no effect: it does not change the plan" in result.err
    assert "spec runs a model as its file describes it" in cli("plan", "-m", folder, "--lora", "x").error


def test_a_dry_run_lists_every_wrong_setting(cli):
    refusals = cli("serve", "--keep", -5, "-ctk", "q3", "--spec-type", "nope", "--dry-run").out.split(
        "refuse:"
    )[1]
    assert [word in refusals for word in ("--keep must", "-ctk must", "'nope'")] == [True] * 3


def test_a_study_honours_its_settings_and_names_those_without_effect(cli, folder, tmp_path):
    (tmp_path / "notes.txt").write_text("the quick brown fox")
    top = 'max_tokens = 400\ncontext_size = 100\nngram_corpus = "notes.txt"\ncache_ram = 5'
    top += "\n[sampling]\nignore_eos = true"
    (tmp_path / "p.txt").write_text("Hi\n")
    study = write_study(tmp_path / "s.toml", top, workload='path = "p.txt"', target=folder)
    result = cli("experiment", "run", study, "-o", tmp_path / "out")
    assert "cache_ram has no effect: every prompt starts cold" in result.err
    run = read_run(tmp_path / "out")
    assert {row.reply.prompt_tokens + row.reply.tokens for row in run.rows} == {100}
    assert "notes.txt" in run.facts.sources


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("slots = 2", "a study sets that with concurrency, under [grid]"),
        ("weights_ram = -1", "weights_ram must be a whole number from 0"),
        ('mmap = "no"', "mmap is 'no'; it should be a valid boolean"),
        ("gpu_layers = 3", "it belongs under [placement]"),
        ("max_tokens = 9\n[placement]\ncpu_mo = true", "did you mean cpu_moe?"),
        ('max_tokens = 9\n[placement]\noverride_tensor = "exps"', "must be like PATTERN=CPU"),
    ],
)
def test_a_studys_wrong_setting_is_named(cli, tmp_path, top, message):
    study = write_study(tmp_path / "s.toml", top, target="t")
    assert message in cli("experiment", "run", study, "-o", tmp_path / "out").error


def test_load_is_a_plain_function():
    assert pickle.loads(pickle.dumps(spec.load)) is spec.load  # as a process pool sends it
    with pytest.raises(TypeError, match="context"):
        spec.load(context=5)


def test_reasoning_and_other_variables_reach_the_template(cli, gguf_file, tmp_path):
    template = "{{ 'a' * (20 if enable_thinking else 10) }}{{ more }}"
    model = tiny.rewrite_gguf(gguf_file, tmp_path / "m.gguf", {"tokenizer.chat_template": template})

    def length(*flags):
        return json.loads(cli("generate", "Hi", "-m", model, "-n", 1, "--json", *flags).out)["timings"][
            "prompt_n"
        ]

    assert [length("--reasoning", "on"), length("--reasoning", "off")] == [20, 10]
    assert length("--chat-template-kwargs", '{"more": "aa"}') == 12
    assert "--raw leaves out" in cli("generate", "Hi", "-m", model, "--raw", "--reasoning", "on").error
    with pytest.raises(spec.SpecError, match="leave out chat_template_kwargs"):
        spec.load(model).generate([5, 6], chat_template_kwargs={"more": 1})
