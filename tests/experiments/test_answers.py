"""What a report concludes, and its tables for papers."""

import csv
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support.browser import opened
from support.studies import FIXED, reply, run_of, save_run

from spec.experiments.grading import is_right, right_answer
from spec.experiments.measures import Summary
from spec.experiments.report.document import Table, as_latex
from spec.experiments.report.opening import answers
from spec.experiments.report.view import View, short_labels
from spec.experiments.results import Cell, Setting


def run_with(times, plain, **fields):
    """`times` has each drafter's seconds for each prompt."""
    rows = []
    for name, own in times.items():
        pairs = [
            (reply(decode_seconds=a), reply(decode_seconds=b, **fields))
            for a, b in zip(plain, own, strict=True)
        ]
        run = run_of(pairs, FIXED.model_copy(update={"drafter": name}))
        rows += [row.model_copy(update={"unit": name + row.unit}) for row in run.rows]
    return run._replace(rows=rows)


def test_the_answer_tells_a_steady_lead_from_chance():
    random = np.random.default_rng(0)
    plain = random.uniform(1, 9, 30)
    good = plain / 2 * random.lognormal(0, 0.3, 30)
    (answer,) = answers(View(run_with({"slow": plain, "good": good, "best": good / 1.02}, plain)))
    assert answer.lead == f"best won, at {1.02 * plain.sum() / good.sum():.2f}x plain decoding's speed."
    assert f"ahead of the next, good, by +{0.02 * plain.sum() / good.sum():.2f}x" in answer.text
    assert "That lead is clear" in answer.text
    assert answer.text.endswith("allowing for the 3 pairs compared. This rests on 30 prompts.")

    view = View(run_with({"good": good, "twin": plain / 2 * random.lognormal(0, 0.3, 30)}, plain))
    assert "may be chance" in answers(view)[0].text
    seconds = [[pair.row.reply.decode_seconds for pair in each.pairs] for each in view.summaries.values()]
    reference = stats.permutation_test(
        seconds, lambda a, b: 1 / a.sum() - 1 / b.sum(), permutation_type="samples", rng=1
    )
    assert view.rankings[0].contrasts[0].p_value == pytest.approx(reference.pvalue, abs=0.06)
    (loser,) = answers(View(run_with({"slow": 2 * plain[:3]}, plain[:3])))
    assert "did not pay" in loser.text
    assert "too few" in loser.text


def test_a_second_seed_of_the_same_replies_narrows_no_interval():
    plain = np.arange(1.0, 13)
    run = run_with({"d": plain[::-1]}, plain)
    again = [row.model_copy(update={"seed": 1, "unit": f"{row.unit}b"}) for row in run.rows]
    once, twice = (View(each).summaries.popitem()[1] for each in (run, run._replace(rows=run.rows + again)))
    assert twice.estimates["speed_up"] == pytest.approx(once.estimates["speed_up"])


def test_the_three_ways_to_count_a_position():
    """As (depth, accepted), the rounds are (0, 0), (1, 1), (3, 0), (3, 1) and (3, 3)."""
    counts = {
        "depths": {0: 1, 1: 1, 3: 3},
        "accepted_lengths": {0: 2, 1: 2, 3: 1},
        "tried": {0: 1, 1: 2, 2: 1, 3: 1},
    }
    (summary,) = map(Summary, run_of([(reply(), reply(**counts))]).cells().values())
    assert [each[:3] for each in summary.positions] == [(3, 4, 4), (1, 4, 2), (1, 4, 1)]
    assert [each.of_drafts.value for each in summary.positions] == [3 / 4, 1 / 4, 1 / 4]
    assert [each.conditional.value for each in summary.positions] == [3 / 4, 1 / 2, 1]
    assert summary.rounds.acceptance_by_position == [3 / 4, 1 / 3, 1 / 3]
    (old,) = map(Summary, run_of([(reply(), reply(**counts | {"tried": {}}))]).cells().values())
    assert [each.conditional for each in old.positions] == [None] * 3


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("So it costs $1,200.00.", True),
        ("#### 1200\nwhich took 3 steps", True),
        ("\\boxed{\\$1{,}200} in 2 days", True),
        ("pages 1000-1200", True),
        ("1200 less 5 is 1195", False),
        ("It is -1200", False),
        ("No idea", False),
    ],
)
def test_grading(text, right):
    assert is_right(text, right_answer("600 * 2 = <<600*2=1200>>1200\n#### 1,200")) == right


def test_spec_benchs_table_is_a_ratio_of_mean_speeds(cli, tmp_path):
    """The speeds are 13 tokens over 1 + these seconds."""
    seconds = {"writing": 0.0, "coding": 3.0, "math_reasoning": 0.25}
    run = run_of(
        [(reply(text="7"), reply(decode_seconds=each, rounds=4, text="8")) for each in seconds.values()]
    )
    rows = [
        row.model_copy(
            update={
                "category": [*seconds][n // 2],
                "question_id": 100 - n // 2,
                "answer": "8" * (n > 3) or None,
            }
        )
        for n, row in enumerate(run.rows)
    ]
    folder = save_run(tmp_path / "out", run._replace(rows=rows))
    cli("experiment", "report", folder)
    assert (
        r"d & 1.25$\times$ &  &  &  & 1.60$\times$ &  & 3.00 & 1.37$\times$ ("
        in (folder / "spec-bench/table.tex").read_text()
    )
    first, *_ = map(json.loads, (folder / "spec-bench/1-d-seed-0.jsonl").read_text().splitlines())
    assert (first["question_id"], first["category"]) == (98, "math_reasoning")
    assert first["choices"] == [
        {
            "index": 0,
            "turns": ["8"],
            "decoding_steps": [4],
            "new_tokens": [13],
            "wall_time": [1.25],
            "accept_lengths": [3] * 4,
        }
    ]
    with (folder / "summary.csv").open(newline="") as file:
        whole = next(csv.DictReader(file))
    assert (whole["accuracy"], whole["plain_accuracy"]) == ("1.0", "0.0")


def test_text_stays_text_in_latex():
    row = as_latex(Table(["a", "b"], [[r"\input{x}_1 & 5%", "2.00x"]])).splitlines()[5]
    assert row == r"\textbackslash{}input\{x\}\_1 \& 5\% & 2.00$\times$ \\"


def test_names_lose_their_folders_unless_those_set_them_apart():
    def labels(*drafters):
        return [
            *short_labels(
                [Cell(Setting(target="t"), FIXED.model_copy(update={"drafter": d})) for d in drafters]
            ).values()
        ]

    assert labels("../a/head.py(weights='runs/1/w')", "ngram+/b/c.py") == [
        "head.py(weights='w')",
        "ngram+c.py",
    ]
    assert labels("a/head.py", "b/head.py") == ["a/head.py", "b/head.py"]


TEXTS_OUTSIDE_THE_PICTURE = """() => {
  const frame = document.documentElement.getBoundingClientRect();
  return [...document.querySelectorAll("text")].filter((text) => {
    const { left, right, top, bottom } = text.getBoundingClientRect();
    return left < frame.left || right > frame.right || top < frame.top || bottom > frame.bottom;
  }).map((text) => text.textContent);
}"""


def brightness(png):
    return np.median(Image.open(io.BytesIO(png)).convert("L"))


def test_twelve_long_names_on_a_phone_in_the_dark(cli, tmp_path):
    plain = np.arange(1.0, 7)
    names = [
        f"my_eagle_style_head.py(weights='checkpoint-{n}.safetensors', temperature_scale=0.75)"
        for n in range(12)
    ]
    counts = {"depths": {2: 4}, "accepted_lengths": {0: 2, 2: 2}, "tried": {1: 2, 2: 2}}
    folder = save_run(
        tmp_path / "out", run_with({name: plain / (1 + n) for n, name in enumerate(names)}, plain, **counts)
    )
    cli("experiment", "report", folder)
    with opened(viewport={"width": 375, "height": 667}, color_scheme="dark") as page:
        page.goto((folder / "report.html").as_uri())
        box = page.locator(".answer").bounding_box()
        assert box["y"] + box["height"] < 667
        assert f"{names[-1]} won" in page.locator(".answer").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.locator("td").first.inner_text() == names[0]
        assert page.locator("td").first.bounding_box()["width"] < 0.55 * 375
        # The plots' text is 10 points, which is 13.3 pixels at their own size.
        scales = page.locator("img").evaluate_all("all => all.map(each => each.width / each.naturalWidth)")
        assert 13.3 * min(scales) >= 10.5
        assert max(brightness(page.screenshot()), brightness(page.locator("img").first.screenshot())) < 60
        page.emulate_media(color_scheme="light")
        page.reload()
        assert min(brightness(page.screenshot()), brightness(page.locator("img").first.screenshot())) > 200
        assert (folder / "plots/of_drafts.svg").read_text().count("checkpoint-") == 12
        for plot in (folder / "plots").iterdir():
            page.goto(plot.as_uri())
            assert page.evaluate(TEXTS_OUTSIDE_THE_PICTURE) == [], plot.name
    markdown = (folder / "report.md").read_text()
    for term in ("Speed-up", "Tokens a round", "Acceptance", "Same text", "p", "Overhead"):
        assert markdown.index(f"- **{term}.**") < markdown.index(f"| {term} |")
    assert all(
        f"checkpoint-{n}" in re.sub(r"<[^>]*>|\s", "", (folder / "plots/speed_up.svg").read_text())
        for n in range(12)
    )
