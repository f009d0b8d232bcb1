"""What a report says, in order."""

import itertools
from collections.abc import Iterator, Mapping

from spec.engine.verification import KEYED
from spec.experiments.measures import MEASURES, Summary
from spec.experiments.replay.evaluation import ORACLE, Replay
from spec.experiments.report import plots
from spec.experiments.report.document import Block, Heading, Paragraph, Plot, Quote, Table
from spec.experiments.report.tables import (
    Summaries,
    cell_heading,
    headline_table,
    measure_table,
    replay_table,
)
from spec.experiments.results import Cell, Run, cell_labels, flattened, varying_axes

_MOST_PLOTTED_CATEGORIES = 40
_MOST_DIFFERENCES = 30
_MOST_POSITIONS = 16
_MOST_QUOTED = 2000  # characters
_SAMPLES = 12
_SPLIT = ("drafting_share", "verifying_share", "overhead_share")


class Sections:
    def __init__(
        self, run: Run, summaries: Summaries, categories: Mapping[Cell, Mapping[str, Summary]]
    ) -> None:
        self._run, self._summaries, self._categories = run, summaries, categories
        self._labels, self._heading = cell_labels([*summaries]), cell_heading([*summaries])
        self._plotted = dict(itertools.islice(summaries.items(), plots.MAX_SERIES))

    def blocks(self, replay: Replay | None) -> list[Block]:
        return [
            *self._opening(),
            *self._by_category(),
            *self._acceptance(),
            *self._time(),
            *self._calibration(),
            *(_replayed(replay) if replay else ()),
            *self._differences(),
            *self._flags(),
            *self._samples(),
            *self._settings(),
        ]

    def _intervals(self, name: str, mark: float | None = None) -> Plot:
        estimates = {self._labels[cell]: each.estimates[name] for cell, each in self._plotted.items()}
        title = MEASURES[name].title
        return Plot(name, title, plots.intervals({"": estimates}, title, mark))

    def _opening(self) -> Iterator[Block]:
        facts, cells, done = self._run.facts, [*self._summaries], len(self._run.units)
        varying = varying_axes(cells) or ["drafter"]
        shared = (f"{k} {v}" for k, v in cells[0].axes.items() if k not in varying and v is not None)
        prompts = len({row.prompt_id for row in self._run.rows})
        yield Heading(facts.name, 1)
        yield Paragraph(f"On {prompts} prompts, with {', '.join(shared) or 'every setting varied'}.")
        if done < facts.units:
            yield Paragraph(f"This run is unfinished: it has {done} of {facts.units} comparisons.")
        yield Paragraph(
            "Speed-up is decoding speed over plain decoding's on the same prompts, from cold caches. "
            "Brackets hold 95% bootstrap intervals over prompts; under about ten prompts they are too narrow."
        )
        if facts.definition.get("plain_is_rival"):
            yield Paragraph(
                "Here a rival server, with its own speculation, takes the place of plain decoding."
            )
        yield headline_table(self._summaries)
        if len(self._plotted) < len(cells):
            yield Paragraph(f"Plots show the first {plots.MAX_SERIES} cells.")
        yield self._intervals("speed_up", 1)

    def _by_category(self) -> Iterator[Block]:
        names = [*dict.fromkeys(name for each in self._categories.values() for name in each)]
        if len(names) < 2:
            return
        yield Heading("By category")
        for key, mark in (("speed_up", 1), ("tokens_per_round", None)):
            title, shown = MEASURES[key].title, names[:_MOST_PLOTTED_CATEGORIES]
            series = {
                self._labels[cell]: {
                    n: s.estimates[key] for n, s in self._categories[cell].items() if n in shown
                }
                for cell in self._plotted
            }
            yield Heading(title, 3)
            yield Plot(f"{key}_by_category", f"{title} by category", plots.intervals(series, title, mark))
            yield Table(
                ["Category", *self._labels.values()],
                [
                    [n, *(each[n].show(key) if n in each else "" for each in self._categories.values())]
                    for n in names
                ],
            )

    def _acceptance(self) -> Iterator[Block]:
        yield Heading("Acceptance")
        yield self._intervals("tokens_per_round")
        rounds = {
            self._labels[cell]: each.rounds for cell, each in self._summaries.items() if each.rounds.rounds
        }
        rates = {label: each.acceptance_by_position[:_MOST_POSITIONS] for label, each in rounds.items()}
        if not (deepest := max(map(len, rates.values()), default=0)):
            return
        plotted = [*rounds][: plots.MAX_SERIES]
        yield Paragraph("By position: of the rounds that verified so deep a draft, the share that got there.")
        curves = {label: list(enumerate(rates[label], 1)) for label in plotted}
        yield Plot(
            "by_position", "Acceptance by position", plots.lines(curves, "Position in the draft", "Accepted")
        )
        yield Table(
            [self._heading, *map(str, range(1, deepest + 1))],
            [
                [label, *(f"{rate:.0%}" for rate in each), *[""] * (deepest - len(each))]
                for label, each in rates.items()
            ],
        )
        shares = {
            label: [
                (n, each.accepted_lengths[n] / each.rounds)
                for n in range(max(each.accepted_lengths, default=0) + 1)
            ]
            for label, each in rounds.items()
            if label in plotted
        }
        yield Plot(
            "histogram", "Accepted lengths", plots.lines(shares, "Drafted tokens accepted", "Share of rounds")
        )

    def _time(self) -> Iterator[Block]:
        yield Heading("Time")
        yield Paragraph("The overall speed-up includes reading the prompt.")
        names = "tokens_per_second", "plain_tokens_per_second", "first_token_ms", "first_token_ratio"
        yield measure_table(self._summaries, (*names, "overall_speed_up", *_SPLIT), intervals=False)
        splits = {
            self._labels[cell]: [part.value for name in _SPLIT if (part := each.estimates[name])]
            for cell, each in self._plotted.items()
            if each.estimates[_SPLIT[0]]
        }
        if splits:
            parts = [MEASURES[name].title for name in _SPLIT]
            yield Plot("time_split", "The time split", plots.stacks(splits, parts, "Share of decoding time"))

    def _calibration(self) -> Iterator[Block]:
        if curves := {
            self._labels[cell]: points for cell, each in self._plotted.items() if (points := each.reliability)
        }:
            yield Heading("Calibration")
            yield Paragraph(
                "The chance that the controller gave each best guess, against how often it was right."
            )
            yield Plot(
                "calibration", "Calibration", plots.lines(curves, "Predicted chance", "Right", diagonal=True)
            )
            yield measure_table(self._summaries, ["calibration_error"])

    def _differences(self) -> Iterator[Block]:
        yield Heading("Differences from plain decoding")
        rows, by_design = [], False
        for cell, summary in self._summaries.items():
            if cell.entrant.verification != KEYED and cell.setting.temperature:
                by_design = True
                continue
            for row, _ in summary.pairs:
                if found := row.reply.difference:
                    margin = "unknown" if found.margin is None else f"{found.margin:.4f}"
                    rows.append([self._labels[cell], row.prompt[:60], str(found.position), margin])
        if by_design:
            yield Paragraph(
                "Rejection sampling and block verification draw other tokens by design, and are left out."
            )
        if not rows:
            yield Paragraph("No reply differs.")
            return
        yield Paragraph(
            f"{len(rows)} replies differ; replies.csv lists them all. In greedy decoding, a margin near 0 "
            "between plain decoding's two best logits is a near-tie, and a large one suggests a fault."
        )
        yield Table(
            [self._heading, "Prompt", "First differing position", "Logit margin"], rows[:_MOST_DIFFERENCES]
        )

    def _flags(self) -> Iterator[Block]:
        rows = [
            [
                self._labels[cell],
                ", ".join(f"{n} {flag}" for flag, n in flags.items()),
                each.show("unflagged_speed_up"),
            ]
            for cell, each in self._summaries.items()
            if (flags := each.flags)
        ]
        if rows:
            yield Heading("Flagged replies")
            yield Paragraph(
                "A reply that loops flatters drafters, and one that ends in reasoning has no answer."
            )
            yield Table([self._heading, "Replies, by flag", MEASURES["unflagged_speed_up"].title], rows)

    def _samples(self) -> Iterator[Block]:
        yield Heading("Sample replies")
        for row, plain in next(iter(self._summaries.values())).pairs[:_SAMPLES]:
            prompt, reply = (
                text[:_MOST_QUOTED] + "…" * (len(text) > _MOST_QUOTED)
                for text in (row.prompt, plain.reply.text)
            )
            yield Quote(
                f"{row.category}: {' '.join(row.prompt[:80].split())}".strip(), f"{prompt}\n\n---\n\n{reply}"
            )

    def _settings(self) -> Iterator[Block]:
        facts = self._run.facts
        yield Heading("Settings, machines and hashes")
        values = {"started": facts.started, "prompts_sha256": facts.prompts_sha256} | facts.definition
        yield Table(["Setting", "Value"], [[key, str(value)] for key, value in flattened(values).items()])
        for title, group in (("Machine", facts.machines), ("Model or plug-in", facts.sources)):
            described = (
                [name, "; ".join(f"{k}: {v}" for k, v in each.items())] for name, each in group.items()
            )
            yield Table([title, "Facts"], list(described))


def _replayed(replay: Replay) -> Iterator[Block]:
    yield Heading("Replay")
    costs = f"the costs in {replay.costs}" if replay.costs else "the costs that were measured with them"
    yield Paragraph(
        f"Simulated from {replay.traces} traces, under {costs}. Regret is the share of a controller's time "
        "that an oracle, which knows the reply, would save. Avoidable is the share saved by a controller "
        "that knows only the true costs and has rehearsed."
    )
    yield replay_table(replay)
    labels = cell_labels([each.cell for each in replay.results])
    regrets = {
        labels[each.cell]: each.regret
        for each in replay.results[: 2 * plots.MAX_SERIES]
        if each.entrant.controller != ORACLE
    }
    yield Plot(
        "regret", "Regret", plots.intervals({"": regrets}, "Regret against the oracle", 0, shares=True)
    )
