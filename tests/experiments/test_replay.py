import functools
import gzip
import json
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import EXAMPLES, write_study

from spec.adaptive import CONTROLLERS
from spec.cli.main import run
from spec.experiments.replay.costs import Costs, DrafterCosts, seconds_by_rows
from spec.experiments.replay.evaluation import read_replay
from spec.experiments.replay.informed import play_informed
from spec.experiments.replay.oracle import play_oracle
from spec.experiments.replay.player import Prices, play, play_plain
from spec.experiments.replay.trace import Trace, read_traces
from spec.experiments.results import Setting, read_run
from spec.target.model import Model

SAMPLE = Path(__file__).parents[1] / "data/study-v1"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, hybrid):
    path = tmp_path_factory.mktemp("replay")
    drafters = hybrid.drafter_folders | {"lookup": EXAMPLES / "lookup_drafter.py"}
    grid = {
        "drafter": [*drafters],
        "controller": ["fixed", str(EXAMPLES / "streak_controller.py")],
        "depth": 4,
    }
    study = write_study(
        path / "s.toml", "max_tokens = 40", drafters, target=hybrid.folder, temperature=[0, 0.6], **grid
    )
    assert run(["experiment", "run", str(study), "-o", str(path / "out")]) == 0
    return path / "out"


def test_a_replay_has_the_rounds_of_the_live_run(recorded):
    results = read_run(recorded)
    traces = {(t.unit, t.turn, t.team): t for t in read_traces(recorded, results)}
    rows = [
        row for row in results.rows if row.entrant and row.entrant.controller == "fixed" and row.reply.rounds
    ]
    assert sum(row.reply.accepted for row in rows) > 20
    for row in rows:
        trace = traces[row.unit, row.turn, row.entrant.drafter]
        played = play(trace, CONTROLLERS["fixed"](), 4, Prices(trace.costs))
        assert trace.reply == row.reply.ids
        assert played[1:] == (row.reply.rounds, row.reply.drafted, row.reply.accepted)


def test_the_command_needs_no_model_and_takes_other_costs(cli, recorded, tmp_path, monkeypatch):
    monkeypatch.delattr(Model, "__init__")
    folder = shutil.copytree(recorded, tmp_path / "out")
    assert "oracle" in cli("experiment", "replay", folder, "--save-costs", tmp_path / "here.json").out
    assert (
        cli("experiment", "replay", folder, "--costs", tmp_path / "here.json", "--controller", "fixed").err
        == ""
    )
    cli("experiment", "report", folder)
    assert "costs in here.json" in (folder / "report.md").read_text()

    # Rows and drafters are free, so the speed-up is the tokens in a round.
    (tmp_path / "gpu.toml").write_text("pass_ms = { 1 = 9, 64 = 9 }\n[drafters.small]\n[drafters.block]\n")
    result = cli("experiment", "replay", folder, "--costs", tmp_path / "gpu.toml", "--json")
    assert "has no [drafters.lookup]" in result.err
    free = [each for each in json.loads(result.out)["results"] if each["entrant"]["drafter"] == "small"]
    assert [each["speed_up"][0] for each in free] == pytest.approx(
        [each["tokens_per_round"][0] for each in free]
    )

    (tmp_path / "gpu.toml").write_text("pas_ms = { 1 = 9 }")
    assert (
        "did you mean pass_ms?" in cli("experiment", "replay", folder, "--costs", tmp_path / "gpu.toml").error
    )
    assert "go 16 tokens deep" in cli("experiment", "replay", folder, "--depth", 17).error


def random_trace(seed, length=14):
    rng = random.Random(seed)
    drafters = dict(rng.sample([("a", "follows"), ("b", "steps"), ("c", "block")], rng.randint(1, 3)))

    def offers():
        return {
            name: {t: rng.random() / 2 for t in rng.sample(range(3), rng.randint(1, 2))} for name in drafters
        }

    costs = {
        "a": DrafterCosts(node_ms=rng.random()),
        "b": DrafterCosts(step_ms={1: 1 + 3 * rng.random(), 4: 4.0}, read_ms=0.1),
        "c": DrafterCosts(round_ms=5 * rng.random()),
    }
    return Trace(
        **{"unit": "u", "prompt_id": "p", "turn": 0, "setting": Setting(target="t"), "prompt_tokens": 30},
        reply=rng.choices(range(3), k=length),
        limit=length + rng.randrange(3),
        depth=4,
        drafters=drafters,
        offers=[{path: offers() for path in ("", " 0", " 1", " 0 1")} for _ in range(length - 1)],
        costs=Costs(
            pass_ms={1: 10.0, 2: rng.uniform(10, 20), 4: rng.uniform(10, 25), 9: 30.0},
            drafters={name: costs[name] for name in drafters},
        ),
    )


@given(st.integers(), st.sampled_from(sorted(CONTROLLERS)))
def test_no_controller_beats_the_oracle(seed, name):
    trace = random_trace(seed, 40)
    prices = Prices(trace.costs)
    best, played = play_oracle(trace, 4, prices), play(trace, CONTROLLERS[name](), 4, prices)
    assert best.seconds <= min(played.seconds, play_plain(trace, prices).seconds) + 1e-12


@given(st.integers())
def test_an_informed_controller_is_between_plain_decoding_and_the_oracle(seed):
    trace = random_trace(seed, 40)
    (informed,) = play_informed([(trace, prices := Prices(trace.costs))], 4, 0)
    assert (
        play_oracle(trace, 4, prices).seconds - 1e-12 <= informed.seconds <= play_plain(trace, prices).seconds
    )


def test_an_informed_controller_loses_no_time_on_learning():
    """The drafter is always right, and a fifth row doubles a pass's time."""
    costs = Costs(
        pass_ms={1: 10.0, 4: 10.3, 5: 20.0, 64: 300.0}, drafters={"b": DrafterCosts(step_ms={1: 0.1})}
    )
    offers = [{"": {"b": {token: 0.9}}} for token in range(1, 41)]
    changes = {
        "reply": [*range(41)],
        "limit": 41,
        "drafters": {"b": "steps"},
        "offers": offers,
        "costs": costs,
    }
    trace, prices = random_trace(0).model_copy(update=changes), Prices(costs)
    (informed,) = play_informed([(trace, prices)], 4, 0)
    assert (informed.rounds, informed.accepted) == (10, 30)
    assert informed.seconds < play(trace, CONTROLLERS["adaptive"](), 4, prices).seconds


def test_the_oracle_on_a_worked_case():
    """Five tokens follow the first, and the drafter misses the third. A step takes 2 ms, and a row adds 1."""
    costs = Costs(pass_ms={1: 10.0, 9: 18.0}, drafters={"b": DrafterCosts(step_ms={1: 2.0})})
    offers = [{"": {"b": {token: 0.5}}} for token in (1, 2, 9, 4, 5)]
    changes = {"reply": [*range(6)], "limit": 6, "drafters": {"b": "steps"}, "offers": offers, "costs": costs}
    trace = random_trace(0).model_copy(update=changes)
    play_at = functools.partial(play, trace, CONTROLLERS["fixed"](), prices=Prices(costs))
    assert play_oracle(trace, 4, Prices(costs)) == pytest.approx((0.016 + 0.013, 2, 3, 3))
    assert play_at(4) == pytest.approx((0.022 + 0.013, 2, 5, 3))
    assert seconds_by_rows(costs.pass_ms, 11)[9:] == pytest.approx([0.018, 0.019, 0.020])


def test_version_1_opens_and_a_later_or_damaged_one_is_named(cli, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "out")
    assert len(read_run(folder).rows) == 4
    assert cli("experiment", "report", folder).status == 0
    assert "Regret" in (folder / "report.html").read_text()
    assert cli("experiment", "replay", folder).status == 0

    path = min((folder / "traces").iterdir())
    stored = path.read_bytes()
    for data, message in (
        (gzip.decompress(stored).replace(b'"format_version":1', b'"format_version":2'), "version 2; upgrade"),
        (gzip.decompress(stored).replace(b'"reply":[', b'"reply":[1,'), "line 1 is damaged"),
        (stored[:-20], "damaged gzip file or other archive; run the study again"),
    ):
        path.write_bytes(data)
        assert message in cli("experiment", "replay", folder).error
    path = folder / "results.jsonl"
    path.write_text(path.read_text().replace('"tokens":', '"tokens":-', 1))
    assert "line 1 is damaged (reply.tokens" in cli("experiment", "report", folder).error


def test_a_replay_that_differs_from_the_live_cell_warns(cli, recorded, tmp_path):
    """As if the drafter had guessed well only while it was recorded."""
    folder = shutil.copytree(recorded, tmp_path / "out")
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    for row in (each for each in rows if each["entrant"] and each["entrant"]["drafter"] == "small"):
        row["reply"]["rounds"] = row["reply"]["tokens"] - 1
    (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    warnings = cli("experiment", "replay", folder, "--controller", "threshold").err.splitlines()
    assert warnings
    assert all("small, fixed" in each and "tokens a round against 1.00 live" in each for each in warnings)
    assert all(doubt in "".join(warnings) for doubt in read_replay(folder).doubts)
