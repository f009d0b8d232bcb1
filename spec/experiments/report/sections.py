"""What a report says, in order."""

from collections.abc import Iterator, Mapping
from typing import Any

from spec.engine.rules import KEYED, LOSSLESS_RULES
from spec.experiments.contrasts import contrasts
from spec.experiments.measures import MEASURES, SHARE, Summary, signed
from spec.experiments.replay.evaluation import ORACLE, Replay
from spec.experiments.report import plots, spec_bench
from spec.experiments.report.acceptance import acceptance, calibration
from spec.experiments.report.document import Block, Heading, Paragraph, Plot, Quote, Table
from spec.experiments.report.load import under_load
from spec.experiments.report.opening import leads, opening
from spec.experiments.report.tables import replay_table
from spec.experiments.report.view import View, short_labels
from spec.experiments.results import Cell, flattened

_MOST_PLOTTED_CATEGORIES, _MOST_CELLS_IN_A_CATEGORY = 40, 6
_MOST_DIFFERENCES = 30
_MOST_QUOTED = 2000  # characters
_SAMPLES = 12
_SPLIT = ("drafting_share", "verifying_share", "overhead_share")


def _parts_table(
    view: View, parts: Mapping[Cell, Mapping[Any, Summary]], measure: str, prefix: str = ""
) -> Table:
    names = [*dict.fromkeys(name for each in parts.values() for name in each)]
    return Table(
        [view.heading, *(f"{prefix}{name}" for name in names)],
        [
            [view.labels[cell], *(each[name].show(measure) if name in each else "" for name in names)]
            for cell, each in parts.items()
        ],
    )


def _by_category(view: View) -> Iterator[Block]:
    names = [*dict.fromkeys(name for each in view.categories.values() for name in each)]
    if len(names) < 2:
        return
    yield Heading("By category")
    for key, mark in (("speed_up", 1), ("tokens_per_round", None)):
        yield Heading(title := MEASURES[key].title, 3)
        if len(view.cells) <= _MOST_CELLS_IN_A_CATEGORY:
            shown = names[:_MOST_PLOTTED_CATEGORIES]
            series = {
                view.labels[cell]: {name: part.estimates[key] for name, part in each.items() if name in shown}
                for cell, each in view.categories.items()
            }
            yield Plot(f"{key}_by_category", f"{title} by category", plots.intervals(series, title, mark))
        yield _parts_table(view, view.categories, key)


def _by_seed(view: View) -> Iterator[Block]:
    if len({row.seed for row in view.run.rows}) > 1:
        yield Heading("By seed")
        yield Paragraph(
            "Elsewhere a cell's seeds are pooled. At temperature 0 they give the same text, and so show how "
            "much the timing alone varies."
        )
        for key in ("speed_up", "tokens_per_round"):
            yield Heading(MEASURES[key].title, 3)
            yield _parts_table(view, view.seeds, key, "Seed ")


def _accuracy(view: View) -> Iterator[Block]:
    if not (cells := [cell for cell, each in view.summaries.items() if each.estimates["accuracy"]]):
        return

    def more(cell: Cell) -> list[str]:
        graded = [pair.row.reply for pair in view.summaries[cell].pairs if pair.row.answer is not None]
        found = (
            next(contrasts(view.summaries, cell, cells[0], ["accuracy"]), None) if cell != cells[0] else None
        )
        cut = sum(reply.finish_reason == "length" for reply in graded)
        return [found.change.difference.show(signed(SHARE)) if found else "", f"{cut} of {len(graded)}"]

    measures = "accuracy", "plain_accuracy", "accuracy_change"
    others = {
        "Change from the first": "The cell's accuracy minus the first row's, as for comparing quantizations.",
        "Cut short": "The replies that reached max_tokens, and so may lack their answer.",
    }
    table = view.table(measures, cells=cells)
    yield Heading("Task accuracy")
    yield from view.explain(*measures)
    yield from view.explain(others=others)
    yield Table(
        [*table.header, *others], [[*row, *more(cell)] for row, cell in zip(table.rows, cells, strict=True)]
    )


def _time(view: View) -> Iterator[Block]:
    speeds = "tokens_per_second", "plain_tokens_per_second", "first_token_ms", "first_token_ratio"
    measures = *speeds, "overall_speed_up", *_SPLIT
    yield Heading("Time")
    yield from view.explain(*measures)
    yield view.table(measures, intervals=False)
    splits = {
        view.labels[cell]: [part.value for name in _SPLIT if (part := each.estimates[name])]
        for cell, each in view.plotted.items()
        if each.estimates[_SPLIT[0]]
    }
    if splits:
        parts = [MEASURES[name].title for name in _SPLIT]
        yield Plot("time_split", "The time split", plots.stacks(splits, parts, "Share of decoding time"))


def _differs_by_design(cell: Cell) -> bool:
    rule = cell.entrant.verification
    return rule != KEYED and (cell.setting.temperature > 0 or rule not in LOSSLESS_RULES)


def _differences(view: View) -> Iterator[Block]:
    yield Heading("Differences from plain decoding")
    rows = [
        [
            view.labels[cell],
            row.prompt[:60],
            str(found.position),
            "unknown" if found.margin is None else f"{found.margin:.4f}",
        ]
        for cell, summary in view.summaries.items()
        if not _differs_by_design(cell)
        for row in (pair.row for pair in summary.pairs)
        if (found := row.reply.difference)
    ]
    if any(map(_differs_by_design, view.cells)):
        yield Paragraph("Rules other than the keyed one draw other tokens by design, and are left out.")
    if not rows:
        yield Paragraph("No reply differs.")
        return
    yield Paragraph(
        f"{len(rows)} replies differ; replies.csv lists them all. In greedy decoding, a margin near 0 "
        "between plain decoding's two best logits is a near-tie, and a large one suggests a fault."
    )
    yield Table(
        [view.heading, "Prompt", "First differing position", "Logit margin"], rows[:_MOST_DIFFERENCES]
    )


def _flags(view: View) -> Iterator[Block]:
    rows = [
        [
            view.labels[cell],
            ", ".join(f"{n} {flag}" for flag, n in flags.items()),
            each.show("unflagged_speed_up"),
        ]
        for cell, each in view.summaries.items()
        if (flags := each.flags)
    ]
    if rows:
        yield Heading("Flagged replies")
        yield Paragraph("A reply that loops flatters drafters, and one that ends in reasoning has no answer.")
        yield from view.explain("unflagged_speed_up")
        yield Table([view.heading, "Replies, by flag", MEASURES["unflagged_speed_up"].title], rows)


def _samples(view: View) -> Iterator[Block]:
    yield Heading("Sample replies")
    for row, plain, _ in view.summaries[view.cells[0]].pairs[:_SAMPLES]:
        prompt, reply = (
            text[:_MOST_QUOTED] + "…" * (len(text) > _MOST_QUOTED) for text in (row.prompt, plain.reply.text)
        )
        yield Quote(
            f"{row.category}: {' '.join(row.prompt[:80].split())}".strip(), f"{prompt}\n\n---\n\n{reply}"
        )


def _settings(view: View) -> Iterator[Block]:
    facts = view.run.facts
    yield Heading("Settings, machines and hashes")
    values = {"started": facts.started, "prompts_sha256": facts.prompts_sha256} | facts.definition
    yield Table(["Setting", "Value"], [[key, str(value)] for key, value in flattened(values).items()])
    for title, group in (("Machine", facts.machines), ("Model or plug-in", facts.sources)):
        described = ([name, "; ".join(f"{k}: {v}" for k, v in each.items())] for name, each in group.items())
        yield Table([title, "Facts"], list(described))


def _replayed(replay: Replay) -> Iterator[Block]:
    yield Heading("Replay")
    costs = f"the costs in {replay.costs}" if replay.costs else "the costs that were measured with them"
    yield Paragraph(
        f"Simulated from {replay.traces} traces, under {costs}. Regret is the share of a controller's time "
        "that an oracle, which knows the reply, would save. Avoidable is the share saved by a controller "
        "that knows only the true costs and has rehearsed."
    )
    yield from (Paragraph(f"Warning: {doubt}.") for doubt in replay.doubts)
    yield replay_table(replay)
    labels = short_labels([each.cell for each in replay.results])
    regrets = {
        labels[each.cell]: each.regret
        for each in replay.results[: 2 * plots.MAX_SERIES]
        if each.entrant.controller != ORACLE
    }
    yield Plot(
        "regret", "Regret", plots.intervals({"": regrets}, "Regret against the oracle", 0, shares=True)
    )


def report_blocks(view: View, replay: Replay | None) -> list[Block]:
    figures = opening, leads, spec_bench.section, under_load, _accuracy, _by_category, _by_seed, acceptance
    blocks = [block for section in (*figures, _time, calibration) for block in section(view)]
    blocks += _replayed(replay) if replay else ()
    return blocks + [
        block for section in (_differences, _flags, _samples, _settings) for block in section(view)
    ]
