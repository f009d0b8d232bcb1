import json
import sys

import pytest
from support.serving import client, post, serving_process
from support.studies import EXAMPLES

import spec
from spec.adaptive import create_controller
from spec.drafters.ngram import NgramDrafter
from spec.testing import check_drafter

LOOKUP, STREAK = EXAMPLES / "lookup_drafter.py", EXAMPLES / "streak_controller.py"
PROMPT = "the quick brown fox, the quick brown fox"
PLUGGED = ["--spec-type", "none", "--drafter", f"{LOOKUP}:Lookup(longest=2)", "--controller", STREAK]


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_examples_in_generate_and_serve(cli, gguf_file, tmp_path):
    command = ["generate", PROMPT, "--raw", "-m", gguf_file, "-n", 60, "--temp", 0, "--ignore-eos", "--json"]
    plain, plugged = (json.loads(cli(*command, *flags).out) for flags in (["--spec-type", "none"], PLUGGED))
    assert plugged["tokens"] == plain["tokens"]
    assert plugged["timings"]["draft_n"] > 0
    with serving_process(tmp_path / "log", "-m", gguf_file, *PLUGGED) as (_, url), client(url) as api:
        answer = post(api, "/completion", prompt=PROMPT, n_predict=60, temperature=0, ignore_eos=True)
        assert answer["timings"]["draft_n"] == plugged["timings"]["draft_n"]
        assert api.get("/props").json()["speculative"]["controller"].startswith("streak")


def test_modules_and_entry_points(tmp_path, monkeypatch, gguf_file):
    (tmp_path / "my_policies.py").write_text(STREAK.read_text())
    (tmp_path / "my_guesses.py").write_text(LOOKUP.read_text())
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[spec.controllers]\nmine = my_policies:Streak\n[spec.drafters]\nguess = my_guesses:Lookup\n"
    )
    monkeypatch.chdir(tmp_path)
    assert create_controller("my_policies:Streak(depth=5)").depth == 5
    engine = spec.load(gguf_file, spec_type="none", drafters=["guess"], controller="mine")
    assert [type(each).__name__ for each in (*engine.drafters, engine.controller)] == ["Lookup", "Streak"]


CONTROLLER = "import spec\nclass Mine(spec.Controller):\n    def select(self, round):\n        return {}\n"


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        ("x = (", "", "SyntaxError"),
        ("\nimport absent_module", "", "failed at line 2"),
        ("raise SystemExit(3)", "", "SystemExit"),
        ("x = 1", "", "defines no controller"),
        ("x = 1", ":x", "is no controller"),
        ("import spec\nclass Mine(spec.Controller): pass", "", "lacks the method select"),
        (CONTROLLER.format("[[]]"), ":Mien", "did you mean Mine?"),
        (CONTROLLER.format("[[]]") + "class Other(Mine): pass", "", "defines Mine and Other"),
        (CONTROLLER.format("[[]]"), "(depth=1)", "its arguments are none"),
        (CONTROLLER.format("[[]]"), "(depth=print(1))", "cannot read the arguments"),
        (CONTROLLER.format("1 / 0"), "", "line 4, in select (ZeroDivisionError"),
        (CONTROLLER.format("[[999]]"), "", "a list of nodes"),
        (CONTROLLER.format("[1]"), "", "a list of nodes"),
        (CONTROLLER.format("None"), "", "Mine.select returned None"),
    ],
)
def test_a_broken_plugin_gets_one_line(cli, gguf_file, tmp_path, source, suffix, message):
    (path := tmp_path / "mine.py").write_text(source)
    flags = ["-m", gguf_file, "-n", 8, "--ignore-eos", "--json", "--controller", f"{path}{suffix}"]
    assert message in cli("generate", PROMPT, *flags).error


def test_a_dry_run_runs_no_plugin(cli, tmp_path):
    (tmp_path / "mine.py").write_text("print('it ran')")
    result = cli("serve", "--dry-run", "--drafter", tmp_path / "mine.py", "--controller", "adaptve")
    assert "it ran" not in result.out
    assert "did you mean adaptive?" in result.out


class Last(spec.Drafter):
    def propose(self, job):
        for draft in job.drafts:
            draft.offer_chain(draft.tokens[-3:])


class Tapping(Last):
    taps = (1,)

    def __init__(self, target):
        assert target.config.layers == 4


class Deep(Last):
    taps = (2, 30)


class DeepOnceMade(Last):
    def __init__(self):
        self.taps = [9]


@pytest.mark.parametrize("drafter", [str(LOOKUP), NgramDrafter, Tapping, Deep, DeepOnceMade])
def test_sound_drafters_keep_the_contract(drafter):
    check_drafter(drafter)


def test_the_model_drafters_keep_it(hybrid):
    engine = spec.load(hybrid.folder, hybrid.folder)
    check_drafter(lambda: engine.drafters[1], hybrid.folder)


class OneMemory(Last):
    def begin(self, memory, prompt):
        self.first = prompt[0]

    def propose(self, job):
        for draft in job.drafts:
            draft.offer_chain([self.first])


class Remembers(OneMemory):
    def begin(self, memory, prompt):
        self.first = getattr(self, "first", -1) + 1


class Aliased(Last):
    def begin(self, memory, prompt):
        return []

    def fork(self, memory):
        return memory


def changed(**members):
    return type("Changed", (Last,), members)


@pytest.mark.parametrize(
    ("drafter", "message"),
    [
        (OneMemory, "when requests share rounds"),
        (Remembers, "after clear"),
        (Aliased, "fork must return a copy"),
        (changed(propose=lambda self, job: None), "must propose something"),
        (changed(propose=lambda self, job: job.drafts[0].tokens.append(1)), "must not change draft.tokens"),
        (changed(propose=lambda self, job: job.drafts[0].offer_chain([10**6])), "keep to ids"),
        (
            changed(propose=lambda self, job: job.drafts[0].offer_chain([job.drafts[0].tokens[-3]])),
            "one token: IndexError",
        ),
        (changed(catch_up=lambda self, memory, tokens, window: len(tokens)), "within the window"),
        (changed(learn=lambda self, draft, nodes, logits: logits.fill(0)), "must equal plain"),
        (changed(name=""), "its name"),
    ],
)
def test_the_helper_names_the_broken_rule(drafter, message):
    with pytest.raises(AssertionError, match=message):
        check_drafter(drafter)
