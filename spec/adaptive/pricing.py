"""The default controller, which prices every node of a draft."""

import bisect
from collections import defaultdict

from spec.adaptive.account import Account, Effect
from spec.adaptive.calibration import Calibration
from spec.adaptive.controller import Continued, Controller, Lane, Round
from spec.adaptive.cost import CostModel
from spec.adaptive.market import Chosen, Market
from spec.adaptive.stepper import Stepper
from spec.drafters.draft_tree import DraftTree

_WIDTH = 5
_LEAST_FLOOR = 0.02
_MOST_NODES = 96
_CROWDS = (2, 4, 16)  # numbers of requests, from each of which drafters have new accounts
_CROWD_DISCOUNT = 0.15
_RATE_MEMORY = 0.92  # for each round
_IDLE_SECONDS = 0.15  # while no drafter runs, one pass is learned from in so much time


class AdaptiveController(Controller):
    """Maximises expected tokens minus rate x time, where the rate is the tokens per second of late.

    A verified node is worth its chance of being reached. Chances, the cost of rows and the cost
    of drafters are all learned while decoding, and carry over from one request to the next.
    """

    def __init__(self) -> None:
        self._cost = CostModel()
        self._calibration = Calibration()
        self._books: dict[int, dict[str, Account]] = defaultdict(lambda: defaultdict(Account))
        self._accounts = self._books[0]  # for as many requests as the latest round had
        self._steppers: dict[str, Stepper] = defaultdict(Stepper)
        self._tokens = self._seconds = self._drafts = self._turns = 0.0  # fading sums
        self._reply_length = 192.0
        self._latest_market: Market | None = None
        self._floor = _LEAST_FLOOR
        self._context = self._idle_seconds = 0.0

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return DraftTree(root_token, max_depth, _WIDTH, self._floor, self._calibration.chances)

    def _open_books(self, round: Round) -> None:
        """A drafter that pays for one request may not for eight, whose pass has no cheap rows left."""
        self._accounts = self._books[bisect.bisect(_CROWDS, len(round.lanes))]

    def _market(self, round: Round) -> Market:
        if self._latest_market is None or self._latest_market.round is not round:
            lanes, context = len(round.lanes), round.mean_context
            # Row counts far beyond those timed are not safe to guess.
            extra = min(max(2 * self._cost.most_rows, 4), _MOST_NODES)
            costs = self._cost.hopeful(lanes + round.prompt_rows, extra, lanes, context)
            rate = max(lanes / self._cost.expected(lanes, lanes, context), self._tokens / self._seconds)
            self._latest_market = Market(round, costs, rate / _worth(lanes))
        return self._latest_market

    def admit(self, drafter: str, round: Round) -> int:
        self._open_books(round)
        account = self._accounts[drafter]
        if len(round.lanes) == 1 and round.lanes[0].generated == 1:
            account.bring_probe_forward()
        # Another request's first token must not wait for a drafter.
        if self._cost.wants_baseline or not account.may_run or (round.prompt_rows and not account.free):
            return 0
        market = self._market(round)
        before = market.choose()
        stepper = self._steppers.get(drafter)
        if stepper and not stepper.would_step(round, market.prices(before), drafter in round.by_level):
            return 0
        market.before[drafter] = before
        horizon = max(min(lane.remaining, max(self._reply_length, lane.generated)) for lane in round.lanes)
        return account.window(0 if round.prompt_rows else horizon, len(round.lanes))

    def expand(self, drafter: str, round: Round, done: Continued) -> Chosen:
        market = self._market(round)
        prices = market.prices(market.choose())
        return self._steppers[drafter].next_step(round, done, prices, drafter in round.by_level)

    def select(self, round: Round) -> Chosen:
        market = self._market(round)
        chosen = market.choose()
        self._floor = max(_LEAST_FLOOR, min(market.prices(chosen).row, 1.0))
        return chosen

    def _passes_over(self, round: Round) -> bool:
        """Learning from every plain pass would slow a small model by several percent."""
        self._idle_seconds += round.pass_seconds
        if round.runs or round.prompt_rows or self._idle_seconds > _IDLE_SECONDS or self._cost.wants_baseline:
            self._idle_seconds = 0.0
            return False
        self._open_books(round)
        for account in self._accounts.values():
            account.pass_time(1.0)
        return True

    def observe(self, round: Round) -> None:
        lanes = round.lanes
        for lane in lanes:
            if lane.finished:
                self._reply_length += 0.3 * (lane.generated + len(lane.emitted) - self._reply_length)
        if self._passes_over(round):
            return
        self._calibration.learn(
            (lane.tree.offers[node], token) for lane in lanes for node, token in lane.outcomes()
        )
        for run in round.runs:
            if run.name in self._steppers:
                self._steppers[run.name].observe(run, round)
        if round.prompt_rows:
            return  # its time says little about decoding

        drafts, self._context = sum(len(lane.chosen) for lane in lanes), round.mean_context
        self._cost.observe(len(lanes) + drafts, len(lanes), self._context, round.pass_seconds)
        # The filtered cost stands in for the measured one, which may hold a stall.
        pass_seconds = self._pass_seconds(round, drafts)
        plain = min(pass_seconds, self._pass_seconds(round, 0))
        seconds = pass_seconds + min(sum(run.seconds for run in round.runs), 3 * pass_seconds)
        self._tokens = _RATE_MEMORY * self._tokens + sum(len(lane.emitted) for lane in lanes)
        self._seconds = _RATE_MEMORY * self._seconds + seconds
        self._drafts = _RATE_MEMORY * self._drafts + drafts
        self._turns = _RATE_MEMORY * self._turns + len(lanes)
        self._open_books(round)
        for account in self._accounts.values():
            account.pass_time(seconds / plain)
        after = [lane.chosen for lane in lanes]
        for run in reversed(round.runs):
            before = self._market(round).before[run.name]
            self._accounts[run.name].settle(run, self._effect(run.name, round, before, after), plain)
            after = before

    def _pass_seconds(self, round: Round, drafts: int) -> float:
        return self._cost.expected(len(round.lanes) + drafts, len(round.lanes), self._context)

    def _effect(self, drafter: str, round: Round, before: Chosen, after: Chosen) -> Effect:
        """A drafter answers for the difference that it made to what was verified."""
        lanes, account = round.lanes, self._accounts[drafter]
        tokens_before, tokens = (_yield(lanes, chosen, account.trust) for chosen in (before, after))
        seconds_before, seconds = (self._pass_seconds(round, sum(map(len, each))) for each in (before, after))
        hits = round.first_guesses(drafter)
        if account.probing and not any(after):
            # Its guesses are distrusted, so none was verified. Judge the best as if it had been.
            tokens, seconds = tokens + sum(hits), self._pass_seconds(round, len(hits))
        gain = _worth(len(lanes)) * (tokens - tokens_before)
        return Effect(len(lanes), gain, seconds - seconds_before, tokens_before, seconds_before, hits)

    def plain_seconds(self, context: float) -> float | None:
        return self._cost.expected(1, 1, context) if self._cost.samples else None

    def explain(self) -> str:
        if not self._cost.samples:
            return "adaptive: nothing measured yet"
        one, nine = (1e3 * self._cost.expected(rows, 1, self._context) for rows in (1, 9))
        parts = [f"a pass takes {one:.1f} ms"]
        if self._cost.most_rows > 1:
            parts[0] += f" plus {max(0.0, nine - one) / 8:.2f} ms for each drafted token"
            parts[0] = f"verifying {self._drafts / self._turns:.1f} drafted tokens a round, as {parts[0]}"
        for name, account in self._accounts.items():
            if account.has_run:
                step = self._steppers[name].step_seconds(self._context) if name in self._steppers else 0.0
                parts.append(
                    f"{name} is {account.explain()}" + (f" at {1e3 * step:.1f} ms a step" if step else "")
                )
        return "adaptive: " + "; ".join(parts)


def _worth(lanes: int) -> float:
    """Of a drafted token. A request that ends early leaves fewer to share the cost of the passes after it."""
    return 1 - _CROWD_DISCOUNT * (1 - 1 / lanes)


def _yield(lanes: list[Lane], chosen: Chosen, trust: float) -> float:
    """The tokens that verifying these nodes gives: as expected, by `trust`, and otherwise as they came."""
    tokens = float(len(lanes))
    for lane, nodes in zip(lanes, chosen, strict=True):
        accepted = len(set(nodes).intersection(lane.tree.walk(lane.emitted)))
        tokens += (1 - trust) * accepted + trust * sum(map(lane.tree.reach.__getitem__, nodes))
    return tokens
