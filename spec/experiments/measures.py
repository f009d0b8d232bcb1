"""The measures of a cell. Each is a ratio of sums over its replies, so a long reply counts for more."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from spec.engine.statistics import Statistics
from spec.experiments.grading import is_right
from spec.experiments.intervals import Bootstrap, Estimate, Formula, Sums
from spec.experiments.results import CALIBRATION_BINS, Pair, Reply, Row

Key = TypeVar("Key", bound=Hashable)


def _terms(row: Row) -> dict[str, float]:
    reply, terms = row.reply, dict[str, float]()
    if row.answer is not None:
        terms |= {"graded": 1, "right": is_right(reply.text, row.answer)}
    if reply.waited_seconds is not None:
        terms |= {"arrived": 1, "arrived tokens": reply.tokens, "latency": reply.latency_seconds}
    return terms | {
        "replies": 1,
        "tokens": reply.tokens,
        "decoded": max(reply.tokens - 1, 0),
        "seconds": reply.decode_seconds,
        "first_token": reply.first_token_seconds,
        "busy": reply.busy_seconds,
    }


def terms_of(pair: Pair) -> dict[str, float]:
    reply, plain = pair.row.reply, pair.plain.reply
    terms = _terms(pair.row) | {f"plain {name}": term for name, term in _terms(pair.plain).items()}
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
    meaning: str


TIMES, SHARE = "{:.2f}x", "{:.1%}"
_PLAIN = "The same for plain decoding, which drafts nothing and ran beside the cell."
# fmt: off
MEASURES = {
    "speed_up": Measure(
        "Speed-up", TIMES, _over_plain("decoded", "seconds"),
        "Tokens a second after the first, over plain decoding's on the same prompts, from cold caches."),
    "overall_speed_up": Measure(
        "Overall speed-up", TIMES, _over_plain("tokens", "busy"),
        "The speed-up when reading the prompt counts too."),
    "unflagged_speed_up": Measure(
        "Speed-up without them", TIMES, _over_plain("decoded", "seconds", "unflagged "),
        "The speed-up on the replies that have no flag."),
    "tokens_per_round": Measure(
        "Tokens a round", "{:.2f}", _ratio("decoded", "rounds"),
        "A round is one pass of the target, which checks a draft and adds a token of its own. "
        "Plain decoding has 1. Papers call this the acceptance length."),
    "acceptance": Measure(
        "Acceptance", SHARE, _ratio("accepted", "drafted"),
        "The share of the checked guesses that were kept. "
        "A tree's siblings all count, so trees score lower than chains."),
    "tokens_per_second": Measure(
        "Tokens/s", "{:.1f}", _ratio("decoded", "seconds"), "One reply's speed, after its first token."),
    "plain_tokens_per_second": Measure(
        "Plain tokens/s", "{:.1f}", _ratio("plain decoded", "plain seconds"), _PLAIN),
    "first_token_ms": Measure(
        "First token, ms", "{:.0f}", lambda sums: 1e3 * sums["first_token"] / sums["replies"],
        "The mean time that reading a prompt took."),
    "first_token_ratio": Measure(
        "Over plain's", TIMES, _over_plain("first_token", "replies"), "That time, over plain decoding's."),
    "drafting_share": Measure(
        "Drafting", SHARE, _ratio("drafting", "split"), "The share of decoding time in the drafters."),
    "verifying_share": Measure(
        "Verifying", SHARE, _ratio("verifying", "split"), "The share in the target's passes."),
    "overhead_share": Measure(
        "Overhead", SHARE, lambda sums: 1 - (sums["drafting"] + sums["verifying"]) / sums["split"],
        "The rest: sampling, the verification rule and the controller."),
    "calibration_error": Measure(
        "Calibration error", SHARE, _calibration_error,
        "The mean gap between a best guess's predicted chance and how often such guesses were right."),
    "same_text": Measure(
        "Same text", "{:.0%}", _ratio("same", "replies"), "The replies that have plain decoding's tokens."),
    "accuracy": Measure(
        "Accuracy", SHARE, _ratio("right", "graded"),
        "Of the questions that have a known answer, as GSM8K's do, those whose reply marks that number, "
        "or else ends with it."),
    "plain_accuracy": Measure("Plain accuracy", SHARE, _ratio("plain right", "plain graded"), _PLAIN),
    "accuracy_change": Measure(
        "Change from plain", "{:+.1%}", lambda sums: (sums["right"] - sums["plain right"]) / sums["graded"],
        "The first minus the second, paired by question."),
    "latency_speed_up": Measure(
        "Latency speed-up", TIMES, _over_plain("arrived tokens", "latency"),
        "Plain decoding's latency for each token over the cell's, when requests arrive at the same times."),
    "latency": Measure(
        "Latency, s", "{:.2f}", _ratio("latency", "arrived"),
        "The mean time from a request's arrival to its last token, with its wait for a slot."),
    "throughput": Measure(
        "Throughput", "{:.1f}", _ratio("tokens", "busy"),
        "All the requests' tokens a second, from the first arrival to the last token."),
}
# fmt: on


def signed(form: str) -> str:
    """The form of a difference."""
    return form.replace(":.", ":+.")


class Position(NamedTuple):
    """How the guesses at one depth fared."""

    accepted: int
    drafts: int  # rounds that verified any guess
    tried: int  # rounds that accepted all before it, and had a guess here
    of_drafts: Estimate | None
    conditional: Estimate | None


def _position_terms(reply: Reply) -> dict[str, float]:
    terms = Counter[str](drafts=sum(rounds for depth, rounds in reply.depths.items() if depth))
    for name, lengths in (("accepted", reply.accepted_lengths), ("tried", reply.tried)):
        for length, rounds in lengths.items():
            terms.update({f"{name} {position}": rounds for position in range(1, length + 1)})
    return dict(terms)


class Summary:
    """The measures of one cell, or of one category in it."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs, self.replies = pairs, [pair.row.reply for pair in pairs]
        bootstrap = Bootstrap((pair.cluster, terms_of(pair)) for pair in pairs)
        self.clusters = bootstrap.size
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
        return Counter(
            flag for row, plain, _ in self.pairs for flag in {*row.reply.flags, *plain.reply.flags}
        )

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

    @functools.cached_property
    def positions(self) -> list[Position]:
        """From the first on. Rows of release 53c5032 did not count tries, and so give no conditional rate."""
        bootstrap = Bootstrap((pair.cluster, _position_terms(pair.row.reply)) for pair in self.pairs)
        has_tries = all(reply.tried for reply in self.replies if reply.depths)

        def at(position: int) -> Position:
            accepted, tried = f"accepted {position}", f"tried {position}"
            counts = (round(bootstrap.total(name)) for name in (accepted, "drafts", tried))
            conditional = bootstrap.estimate(_ratio(accepted, tried)) if has_tries else None
            return Position._make([*counts, bootstrap.estimate(_ratio(accepted, "drafts")), conditional])

        return [at(position) for position in range(1, max(self.rounds.depths, default=0) + 1)]

    def split(self, key: Callable[[Row], Key]) -> dict[Key, "Summary"]:
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[key(pair.row)].append(pair)
        return {name: Summary(pairs) if len(groups) > 1 else self for name, pairs in groups.items()}

    def by_category(self) -> dict[str, "Summary"]:
        return self.split(lambda row: row.category)
