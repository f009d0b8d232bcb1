"""The measures of a cell. Each is a ratio of sums over its replies, so a long reply counts for more."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from spec.engine.statistics import Statistics
from spec.experiments.intervals import Bootstrap, Estimate, Formula, Sums
from spec.experiments.results import CALIBRATION_BINS, Pair, Reply


def _terms(reply: Reply) -> dict[str, float]:
    return {
        "replies": 1,
        "tokens": reply.tokens,
        "decoded": max(reply.tokens - 1, 0),
        "seconds": reply.decode_seconds,
        "first_token": reply.first_token_seconds,
        "busy": reply.busy_seconds,
    }


def terms_of(pair: Pair) -> dict[str, float]:
    reply, plain = pair.row.reply, pair.plain.reply
    terms = _terms(reply) | {f"plain {name}": term for name, term in _terms(plain).items()}
    if not (reply.flags or plain.flags):
        terms |= {f"unflagged {name}": term for name, term in terms.items()}
    if reply.draft_seconds is not None and reply.verify_seconds is not None:
        terms |= {
            "split": reply.decode_seconds,
            "drafting": reply.draft_seconds,
            "verifying": reply.verify_seconds,
        }
    for tenth, (guesses, chances, hits) in reply.calibration.items():
        terms |= {f"excess {tenth}": chances - hits, "guesses": terms.get("guesses", 0) + guesses}
    counts = {"rounds": reply.rounds, "drafted": reply.drafted, "accepted": reply.accepted}
    return terms | counts | {"same": reply.difference is None}


def _ratio(part: str, whole: str) -> Formula:
    return lambda sums: sums[part] / sums[whole]


def _over_plain(part: str, whole: str, among: str = "") -> Formula:
    ours, plain = (_ratio(f"{among}{side}{part}", f"{among}{side}{whole}") for side in ("", "plain "))
    return lambda sums: ours(sums) / plain(sums)


def _calibration_error(sums: Sums) -> Any:
    return sum(abs(sums[f"excess {tenth}"]) for tenth in range(CALIBRATION_BINS)) / sums["guesses"]


class Measure(NamedTuple):
    title: str
    form: str
    formula: Formula


TIMES, SHARE = "{:.2f}x", "{:.1%}"
MEASURES = {
    "speed_up": Measure("Speed-up", TIMES, _over_plain("decoded", "seconds")),
    "overall_speed_up": Measure("Overall speed-up", TIMES, _over_plain("tokens", "busy")),
    "unflagged_speed_up": Measure(
        "Speed-up without them", TIMES, _over_plain("decoded", "seconds", "unflagged ")
    ),
    "tokens_per_round": Measure("Tokens a round", "{:.2f}", _ratio("decoded", "rounds")),
    "acceptance": Measure("Acceptance", SHARE, _ratio("accepted", "drafted")),
    "tokens_per_second": Measure("Tokens/s", "{:.1f}", _ratio("decoded", "seconds")),
    "plain_tokens_per_second": Measure("Plain tokens/s", "{:.1f}", _ratio("plain decoded", "plain seconds")),
    "first_token_ms": Measure("First token, ms", "{:.0f}", lambda s: 1e3 * s["first_token"] / s["replies"]),
    "first_token_ratio": Measure("Over plain's", TIMES, _over_plain("first_token", "replies")),
    "drafting_share": Measure("Drafting", SHARE, _ratio("drafting", "split")),
    "verifying_share": Measure("Verifying", SHARE, _ratio("verifying", "split")),
    "overhead_share": Measure("Overhead", SHARE, lambda s: 1 - (s["drafting"] + s["verifying"]) / s["split"]),
    "calibration_error": Measure("Calibration error", SHARE, _calibration_error),
    "same_text": Measure("Same text", "{:.0%}", _ratio("same", "replies")),
}


class Summary:
    """The measures of one cell, or of one category in it."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs, self.replies = pairs, [pair.row.reply for pair in pairs]
        bootstrap = Bootstrap((pair.row.unit, terms_of(pair)) for pair in pairs)
        self.estimates: dict[str, Estimate | None] = {
            name: bootstrap.estimate(measure.formula) for name, measure in MEASURES.items()
        }
        self.rounds = Statistics()
        for reply in self.replies:
            self.rounds.depths.update(reply.depths)
            self.rounds.accepted_lengths.update(reply.accepted_lengths)

    def show(self, name: str, interval: bool = True) -> str:
        if (estimate := self.estimates[name]) is None:
            return "n/a"
        return (estimate if interval else Estimate(estimate.value)).show(MEASURES[name].form)

    @property
    def flags(self) -> Counter[str]:
        return Counter(flag for row, plain in self.pairs for flag in {*row.reply.flags, *plain.reply.flags})

    @property
    def reliability(self) -> list[tuple[float, float]]:
        """(mean predicted chance, share that was right) in each tenth that has guesses."""
        points = []
        for tenth in range(CALIBRATION_BINS):
            bins = [reply.calibration[tenth] for reply in self.replies if tenth in reply.calibration]
            if guesses := sum(each[0] for each in bins):
                points.append(
                    (sum(each[1] for each in bins) / guesses, sum(each[2] for each in bins) / guesses)
                )
        return points

    def by_category(self) -> dict[str, "Summary"]:
        categories = dict.fromkeys(pair.row.category for pair in self.pairs)
        return {name: Summary([p for p in self.pairs if p.row.category == name]) for name in categories}
