"""The default controller, which prices every node of a draft."""

from collections import defaultdict
from collections.abc import Sequence

from spec.adaptive.account import Account
from spec.adaptive.calibration import Calibration
from spec.adaptive.controller import Continued, Controller, DrafterRun, Round
from spec.adaptive.cost import CostModel
from spec.adaptive.stepper import Stepper
from spec.draft_tree import ROOT, DraftTree

_WIDTH = 5
_FLOOR = 0.02
_MOST_NODES = 96
_RATE_MEMORY = 0.92  # for each round


class AdaptiveController(Controller):
    """Maximises expected tokens minus rate x time, where the rate is the tokens per second of late.

    A verified node is worth its chance of being reached. Chances, the cost of rows and the cost
    of drafters are all learned while decoding, and carry over from one request to the next.
    """

    def __init__(self) -> None:
        self._cost = CostModel()
        self._calibration = Calibration()
        self._accounts: dict[str, Account] = defaultdict(Account)
        self._steppers: dict[str, Stepper] = defaultdict(Stepper)
        self._tokens = self._seconds = 0.0  # fading sums
        self._reply_length = 192.0
        self._curve: tuple[Round, list[float]] | None = None
        self._context = 0.0

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return DraftTree(root_token, max_depth, _WIDTH, _FLOOR, self._calibration.chances)

    def admit(self, drafter: str, round: Round) -> int:
        account = self._accounts[drafter]
        if self._cost.wants_baseline or account.balance < 0:
            return 0
        horizon = max(min(lane.remaining, max(self._reply_length, lane.generated)) for lane in round.lanes)
        return account.window(horizon)

    def _costs(self, round: Round) -> list[float]:
        """The pass's seconds with no drafted node, with one, and so on as far as it is safe to guess."""
        if self._curve is None or self._curve[0] is not round:
            rows = len(round.lanes) + round.prompt_rows
            extra = min(max(2 * self._cost.most_rows, 4), _MOST_NODES)
            self._curve = round, self._cost.hopeful(rows, extra, len(round.lanes), round.mean_context)
        return self._curve[1]

    def _rate(self, round: Round) -> float:
        """What a second is worth, in tokens."""
        plain = len(round.lanes) / self._cost.expected(len(round.lanes), len(round.lanes), round.mean_context)
        return max(plain, self._tokens / self._seconds)

    def _best_count(self, round: Round, reaches: Sequence[float], rate: float) -> int:
        """How many of these nodes, likeliest first, to verify. Every count is tried, since cost has steps."""
        costs = self._costs(round)
        best, best_profit, tokens = 0, -rate * costs[0], 0.0
        for count, (reach, cost) in enumerate(zip(reaches, costs[1:], strict=False), 1):
            tokens += reach
            if tokens - rate * cost > best_profit:
                best, best_profit = count, tokens - rate * cost
        return best

    def _row_seconds(self, round: Round, nodes: int) -> float:
        """What one more row costs, near this many drafted nodes."""
        costs = self._costs(round)
        first = max(0, min(nodes - 1, len(costs) - 5))
        return (costs[first + 4] - costs[first]) / 4

    def select(self, round: Round) -> list[list[int]]:
        # A parent sorts before its children: it is at least as likely, and has a lower number.
        nodes = sorted(
            (-reach, node, index)
            for index, lane in enumerate(round.lanes)
            for node, reach in enumerate(lane.tree.reach)
            if node != ROOT
        )
        chosen: list[list[int]] = [[] for _ in round.lanes]
        if nodes:
            count = self._best_count(round, [-negated for negated, _, _ in nodes], self._rate(round))
            for _, node, index in nodes[:count]:
                chosen[index].append(node)
        return chosen

    def expand(self, drafter: str, round: Round, done: Continued) -> list[list[int]]:
        rate = self._rate(round)
        reaches = sorted((reach for lane in round.lanes for reach in lane.tree.reach[1:]), reverse=True)
        row_price = rate * self._row_seconds(round, self._best_count(round, reaches, rate))
        return self._steppers[drafter].next_step(round, done, rate, row_price)

    def observe(self, round: Round) -> None:
        lanes = round.lanes
        self._calibration.learn(
            (lane.tree.offers[node], token) for lane in lanes for node, token in lane.outcomes()
        )
        for lane in lanes:
            if lane.finished:
                self._reply_length += 0.3 * (lane.generated + len(lane.emitted) - self._reply_length)
        if round.prompt_rows:
            return  # its time says little about decoding

        rows, self._context = len(lanes) + sum(len(lane.chosen) for lane in lanes), round.mean_context
        self._cost.observe(rows, len(lanes), self._context, round.pass_seconds)
        # The filtered cost stands in for the measured one, which may hold a stall.
        pass_seconds = self._cost.expected(rows, len(lanes), self._context)
        plain = min(pass_seconds, self._cost.expected(len(lanes), len(lanes), self._context))
        seconds = pass_seconds + min(sum(run.seconds for run in round.runs), 3 * pass_seconds)
        self._tokens = _RATE_MEMORY * self._tokens + sum(len(lane.emitted) for lane in lanes)
        self._seconds = _RATE_MEMORY * self._seconds + seconds
        for account in self._accounts.values():
            account.pass_time(seconds / plain)
        for run in round.runs:
            self._settle(run, round, pass_seconds, plain)
            if run.name in self._steppers:
                self._steppers[run.name].observe(run, round)

    def _settle(self, run: DrafterRun, round: Round, pass_seconds: float, plain: float) -> None:
        """A drafter answers for the nodes that it was first to propose."""
        account, lanes = self._accounts[run.name], round.lanes
        verified = sum(len(lane.chosen) for lane in lanes)
        own = sum(lane.tree.sources[node] == run.name for lane in lanes for node in lane.chosen)
        row_seconds = (pass_seconds - plain) * own / verified if own else 0.0
        tokens = sum(len(lane.emitted) for lane in lanes)
        accepted = sum(
            lane.tree.sources[node] == run.name
            for lane in lanes
            for node in lane.tree.walk(lane.emitted[:-1])
        )
        token_seconds = (pass_seconds - row_seconds) / max(tokens - accepted, 1)
        saved = accepted * token_seconds
        if account.probing and not own:
            # Its guesses are distrusted, so none was verified. Judge the best as if it had been.
            guesses = [(lane.tree.first_offered(ROOT, run.name)[:1], lane.emitted[:1]) for lane in lanes]
            hits = [guess == emitted for guess, emitted in guesses if guess]
            saved = sum(hits) * token_seconds - len(hits) * self._row_seconds(round, verified)
        account.settle(run, saved, row_seconds, tokens, plain)

    def explain(self) -> str:
        if not self._cost.samples:
            return "adaptive: nothing measured yet"
        one, nine = (1e3 * self._cost.expected(rows, 1, self._context) for rows in (1, 9))
        parts = [f"a pass takes {one:.1f} ms"]
        if self._cost.most_rows > 1:
            parts[0] += f" plus {max(0.0, nine - one) / 8:.2f} ms for each drafted token"
        for name, account in self._accounts.items():
            if account.spent:
                state = "off but for probes" if account.probing else "on"
                parts.append(
                    f"{name} is {state}, saving {max(0, account.saved) / account.spent:.1f}x its cost"
                )
        return "adaptive: " + "; ".join(parts)
