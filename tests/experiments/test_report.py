import csv
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats
from support.studies import FIXED, reply, run_of, save_run

from spec.experiments.measures import Summary
from spec.experiments.results import Difference

HOSTILE = (
    '=1+1 <script>alert(1)</script></pre> | [a](http://b) ![c](d) $\\x$ **e** \x1b[2J\n```\n# f <img src="g">'
)


def summary_of(run):
    (pairs,) = run.cells().values()
    return Summary(pairs)


def test_four_rounds_that_accept_0_2_5_and_1():
    drafting = reply(
        **{
            "rounds": 4,
            "drafted": 20,
            "accepted": 8,
            "depths": {5: 4},
            "accepted_lengths": {0: 1, 1: 1, 2: 1, 5: 1},
        },
        **{"decode_seconds": 0.5, "draft_seconds": 0.1, "verify_seconds": 0.35},
        **{"first_token_seconds": 2.0, "busy_seconds": 2.5, "calibration": {2: (4, 1.0, 2), 9: (6, 5.4, 6)}},
    )
    summary = summary_of(run_of([(reply(), drafting)]))
    expected = {
        **{
            "acceptance": 0.4,
            "tokens_per_round": 3,
            "speed_up": 2,
            "overall_speed_up": 0.8,
            "first_token_ratio": 2,
        },
        **{"drafting_share": 0.2, "verifying_share": 0.7, "overhead_share": 0.1, "calibration_error": 0.16},
    }
    assert {name: summary.estimates[name].value for name in expected} == pytest.approx(expected)
    assert summary.rounds.acceptance_by_position == [0.75, 0.5, 0.25, 0.25, 0.25]
    assert summary.estimates["speed_up"].low is None


def timed(seed, count=40, gain=2.0):
    random = np.random.default_rng(seed)
    plain = random.uniform(1, 9, count)
    own = plain / gain * random.lognormal(0, 0.3, count)
    return (
        plain,
        own,
        [(reply(decode_seconds=a), reply(decode_seconds=b)) for a, b in zip(plain, own, strict=True)],
    )


def test_intervals_are_scipys_paired_ones_and_turns_do_not_narrow_them():
    plain, own, pairs = timed(0)
    reference = stats.bootstrap(
        (plain, own), lambda a, b: a.sum() / b.sum(), paired=True, method="percentile", random_state=0
    )
    run = run_of(pairs)
    estimate = summary_of(run).estimates["speed_up"]
    assert estimate[1:] == pytest.approx(tuple(reference.confidence_interval), rel=0.01)
    twice = run._replace(rows=[*run.rows, *(row.model_copy(update={"turn": 1}) for row in run.rows)])
    assert summary_of(twice).estimates["speed_up"] == pytest.approx(estimate)
    assert summary_of(run).by_category()["b"].estimates["speed_up"].value == pytest.approx(
        plain[1::2].sum() / own[1::2].sum()
    )


def test_flagged_replies_can_be_left_out():
    looping = reply(flags=["loops"]), reply(decode_seconds=0.1, flags=["loops"])
    summary = summary_of(run_of([(reply(), reply(decode_seconds=0.5)), looping]))
    assert summary.estimates["unflagged_speed_up"].value == 2
    assert summary.flags == {"loops": 1}


def test_compare_pairs_prompts(cli, tmp_path):
    *_, pairs = timed(1)
    faster = [
        (plain, own.model_copy(update={"decode_seconds": own.decode_seconds / 1.03})) for plain, own in pairs
    ]
    second = run_of(faster, FIXED.model_copy(update={"drafter": "other"}))
    folders = (
        save_run(tmp_path / "a", run_of(pairs)),
        save_run(tmp_path / "b", second._replace(rows=second.rows[::-1])),
    )
    (cell,) = json.loads(cli("experiment", "compare", *folders, "--json").out)["cells"]
    change = cell["changes"]["speed_up"]
    assert change["value"] == pytest.approx(0.03 * change["first"])
    assert 0 < change["low"] < change["value"] < change["high"]  # though the runs' own intervals overlap
    assert "40 of 40" in cli("experiment", "compare", *folders).out
    other = save_run(tmp_path / "c", run_of(pairs[:1], prompt_id="q"))
    assert "share no cell and prompt" in cli("experiment", "compare", folders[0], other).error


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_text_stays_text(cli, tmp_path):
    differing = reply(text=HOSTILE, difference=Difference(position=7, margin=0.0123))
    run = run_of(
        [(reply(text=HOSTILE), differing)] * 2,
        FIXED.model_copy(update={"drafter": HOSTILE}),
        HOSTILE,
        prompt=HOSTILE,
    )
    run = run._replace(rows=[row.model_copy(update={"category": row.category + HOSTILE}) for row in run.rows])
    folder = save_run(tmp_path / "out", run)
    assert "\x1b" not in cli("experiment", "report", folder).out
    shown = HOSTILE.replace("\x1b", "\\x1b")

    markdown = MarkdownIt("commonmark").enable("table").render((folder / "report.md").read_text())
    for page, home in (
        (Page((folder / "report.html").read_text()), "data:image/svg"),
        (Page(markdown), "plots/"),
    ):
        assert page.tags.isdisjoint({"script", "a", "link"})
        assert page.sources and all(source.startswith(home) for source in page.sources)
        assert shown in page.text
        assert "0.0123" in page.text
    for plot in (folder / "plots").iterdir():
        assert not [each for each in ElementTree.parse(plot).iter() if each.tag.endswith(("script", "img"))]
    with (folder / "replies.csv").open(newline="") as file:
        assert {(row["prompt"], row["text"]) for row in csv.DictReader(file)} == {(f"'{shown}",) * 2}
    with (folder / "summary.csv").open(newline="") as file:
        assert [row["drafter"] for row in csv.DictReader(file)] == [f"'{shown}"] * 3
