"""A report's start: which cell won, how sure that is, and how the tokens were drawn."""

from collections.abc import Iterator

from spec.engine.rules import KEYED, LOSSLESS_RULES
from spec.experiments.contrasts import Contrast, Ranking
from spec.experiments.measures import MEASURES, signed
from spec.experiments.report import plots
from spec.experiments.report.document import Answer, Block, Heading, Paragraph, Table
from spec.experiments.report.tables import HEADLINE, headline_table
from spec.experiments.report.view import View, short_labels
from spec.experiments.results import Cell, varying_axes

_SIGNIFICANCE = 0.05
_FEW_PROMPTS = 10
_MOST_ANSWERS = 12
_OF = {"speed_up": "plain decoding's speed", "latency_speed_up": "plain decoding's speed from arrival to end"}
_RULES = {
    KEYED: "keyed, which keeps the very tokens that plain decoding draws",
    "rejection": "rejection sampling, which keeps the target's distribution but draws other tokens",
    "block": "block verification, which keeps the target's distribution but draws other tokens",
}
_SAMPLING = {"top_k": "top-k", "top_p": "top-p", "min_p": "min-p"}
_OFF = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}
_TERMS = {
    "Cell": "One combination of the study's settings. Its name lists what sets it apart.",
    "Brackets": "A 95% bootstrap interval over prompts: the range that other such prompts would likely give.",
}
P_TERM = {
    "p": "How often a gap this large would come about if the two cells were equal, by a paired permutation "
    "test, and adjusted for the number of pairs compared."
}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def shown_p(contrast: Contrast) -> str:
    return "n/a" if contrast.p_value is None else f"{max(contrast.p_value, 0.001):.3f}"


def _sureness(ranking: Ranking, lead: Contrast) -> str:
    if lead.p_value is None:
        return "With one independent sample, there is no telling how sure that is."
    verdict = "That lead is clear" if lead.p_value < _SIGNIFICANCE else "That lead may be chance"
    # The interval is not adjusted, so it may leave out 0 while p is large.
    pairs = sum(each.measure == lead.measure for each in ranking.contrasts)
    adjusted = f", allowing for the {pairs} pairs compared" if pairs > 1 else ""
    return f"{verdict}: equal cells would differ so much with a probability of {shown_p(lead)}{adjusted}."


def _where(view: View, ranking: Ranking) -> str:
    """What sets a ranking's cells apart from the other rankings'."""
    if len(view.rankings) < 2:
        return ""
    same_entrant = [Cell(each.cells[0].setting, ranking.cells[0].entrant) for each in view.rankings]
    return f"With {short_labels(same_entrant)[ranking.cells[0]]}: "


def _answer(view: View, ranking: Ranking) -> Answer:
    names, (winner, *rest) = short_labels(ranking.cells), ranking.cells
    summary, form = view.summaries[winner], MEASURES[ranking.measure].form
    estimate = summary.estimates[ranking.measure]
    assert estimate
    base = "the rival's speed" if view.run.facts.definition.get("plain_is_rival") else _OF[ranking.measure]
    lead = f"{names[winner]} {'won, at' if rest else 'runs at'} {form.format(estimate.value)} {base}."
    sentences = []
    if estimate.low is not None:
        sentences.append(f"Its 95% interval is {form.format(estimate.low)} to {form.format(estimate.high)}.")
    if estimate.value < 1:
        sentences.append("That is below 1, so speculation did not pay here.")
    elif estimate.low is not None and estimate.low <= 1:
        sentences.append("That includes 1, so the gain may be chance.")
    if rest and (gap := ranking.lead_over(rest[0])):
        by = gap.change.difference.show(signed(form))
        sentences += [f"It is ahead of the next, {names[rest[0]]}, by {by}.", _sureness(ranking, gap)]
    prompts, seeds = len({pair.row.prompt_id for pair in summary.pairs}), len(view.seeds[winner])
    size = counted(prompts, "prompt") + (f" and {seeds} seeds" if seeds > 1 else "")
    few = ", which is too few for the intervals to be trusted" if summary.clusters < _FEW_PROMPTS else ""
    return Answer(_where(view, ranking) + lead, " ".join([*sentences, f"This rests on {size}{few}."]))


def answers(view: View) -> list[Answer]:
    return [_answer(view, ranking) for ranking in view.rankings[:_MOST_ANSWERS]]


def _sampler(view: View) -> str:
    temperatures = sorted({cell.setting.temperature for cell in view.cells})
    settings = view.run.facts.definition.get("sampling", {})
    used = [
        f"{_SAMPLING.get(name, name)} {value}" for name, value in settings.items() if value != _OFF.get(name)
    ]
    if not any(temperatures):
        others = (each for each in used if not each.startswith(tuple(_SAMPLING.values())))
        return ", ".join(["Sampler: greedy, at temperature 0", *others])
    listed = " and ".join(f"{each:g}" if each else "0 (greedy)" for each in temperatures)
    return f"Sampler: temperature {listed}, with {', '.join(used) or 'no truncation of the distribution'}"


def _rule(cell: Cell) -> str:
    if cell.setting.is_server:
        return "the server's own"
    name = cell.entrant.verification
    return _RULES[name] if name in (KEYED, *LOSSLESS_RULES) else f"the plug-in {name}, which may be lossy"


def _caveats(view: View) -> Iterator[str]:
    facts, done = view.run.facts, len(view.run.units)
    if done < facts.units:
        yield f"This run is unfinished: it has {done} of {facts.units} comparisons."
    if facts.definition.get("plain_is_rival"):
        yield "Here a rival server, with its own speculation, takes the place of plain decoding."
    for cell, summary in view.summaries.items():
        if cell.setting.is_server and not any(reply.drafted for reply in summary.replies):
            yield f"{cell.setting.target} reported no drafts: it does not speculate, or does not count them."
    if len(view.rankings) > _MOST_ANSWERS:
        yield f"These are the first {_MOST_ANSWERS} of {len(view.rankings)} settings."
    if len(view.plotted) < len(view.cells):
        yield f"Plots show the first {plots.MAX_SERIES} cells."


def opening(view: View) -> Iterator[Block]:
    varying = varying_axes(view.cells) or ["drafter"]
    shared = [f"{k} {v}" for k, v in view.cells[0].axes.items() if k not in varying and v is not None]
    rules = "; ".join(dict.fromkeys(map(_rule, view.cells)))
    yield Heading(view.run.facts.name, 1)
    yield from answers(view)
    yield from map(Paragraph, dict.fromkeys(_caveats(view)))
    yield Paragraph(f"{_sampler(view)}. Verification rule: {rules}.")
    if shared:
        yield Paragraph(f"Throughout: {', '.join(shared)}.")
    yield from view.explain(*HEADLINE, "same_text", others=_TERMS)
    yield headline_table(view)
    yield view.plot("speed_up", 1)


def _lead(ranking: Ranking, cell: Cell, measure: str) -> str:
    lead = ranking.lead_over(cell, measure)
    return lead.change.difference.show(signed(MEASURES[measure].form)) if lead else "n/a"


def leads(view: View) -> Iterator[Block]:
    if not (contested := [ranking for ranking in view.rankings if ranking.contrasts]):
        return
    yield Heading("The winner's lead")
    yield Paragraph(
        "The winner's figure minus each other cell's, paired by prompt and seed. This can be clear even "
        "where the two cells' own intervals overlap. differences.csv has more pairs."
    )
    yield from view.explain(*(ranking.measure for ranking in contested), others=P_TERM)
    for ranking in contested:
        names, (winner, *rest) = short_labels(ranking.cells), ranking.cells
        yield Table(
            [
                f"{_where(view, ranking)}{names[winner]} over",
                MEASURES[ranking.measure].title,
                "p",
                "Tokens a round",
            ],
            [
                [
                    names[cell],
                    _lead(ranking, cell, ranking.measure),
                    shown_p(lead),
                    _lead(ranking, cell, "tokens_per_round"),
                ]
                for cell in rest
                if (lead := ranking.lead_over(cell))
            ],
        )
