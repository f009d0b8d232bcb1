"""Runs a controller through a trace. The engine's own drafting code does the work, on a simulated clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from spec.adaptive.controller import Controller
from spec.drafters.draft_tree import ROOT, DraftTree
from spec.drafters.drafter import Drafter, DraftJob
from spec.drafters.window import restart_point
from spec.engine.drafting import Decoding, Drafting
from spec.engine.generation import Request
from spec.experiments.replay.costs import Costs, seconds_by_rows
from spec.experiments.replay.trace import MAX_CONTEXT, Trace

MAX_ROWS = 512  # in a pass or a step; more cost in proportion
# As in the drafters that these stand in for.
_LEAST_REACH = 0.02
_RIDING_TOKENS = 12


class Played(NamedTuple):
    seconds: float
    rounds: int
    drafted: int
    accepted: int


class Prices:
    """Costs in seconds, ready to look up."""

    def __init__(self, costs: Costs) -> None:
        self.drafters, self.overhead = costs.drafters, costs.overhead_ms / 1e3
        self.passes = seconds_by_rows(costs.pass_ms, MAX_ROWS)
        self.steps = {name: seconds_by_rows(each.step_ms, MAX_ROWS) for name, each in costs.drafters.items()}


def seconds_at(curve: Sequence[float], rows: int) -> float:
    return curve[rows] if rows <= MAX_ROWS else curve[-1] * rows / MAX_ROWS


@dataclass
class _Clock:
    now: float = 0.0

    def __call__(self) -> float:
        return self.now


class _Recorded(Drafter):
    advice = ""

    def __init__(self, name: str, trace: Trace, prices: Prices, clock: _Clock) -> None:
        self.name, self._manner = name, trace.drafters[name]
        self.follows = self._manner == "follows"
        self._trace, self._clock = trace, clock
        self._costs, self._steps = prices.drafters[name], prices.steps[name]
        self._skipped = self._held = 0  # it holds the text between these
        self._missed = self._position = 0
        self._paths: list[str] = []  # of this round's nodes
        self._tree: DraftTree | None = None
        self._continued: set[int] = set()

    def catch_up(self, memory: Any, tokens: Sequence[int], window: int) -> int:
        if self._tree:  # what it drafted and the target accepted need not be read again
            taken = self._tree.walk(tokens[self._held : -1])
            self._held += sum(node in self._continued for node in taken[1:])
        if (start := restart_point(self._skipped, self._held, len(tokens), window, MAX_CONTEXT)) is not None:
            self._skipped = self._held = start
        self._missed, self._held = max(len(tokens) - 1 - self._held, 0), len(tokens)
        self._position, self._paths = len(tokens) - 1 - self._trace.prompt_tokens, [""]
        self._continued = set()
        if self._missed <= _RIDING_TOKENS or not self._costs.read_ms:
            return 0
        read, self._missed = self._missed, 0
        self._clock.now += read * self._costs.read_ms / 1e3
        return read

    def _continue(self, tree: DraftTree, node: int) -> bool:
        for new in range(len(self._paths), node + 1):
            self._paths.append(f"{self._paths[tree.parents[new]]} {tree.tokens[new]}")
        guesses = self._trace.guesses(self.name, self._position, self._paths[node], tree.depths[node])
        return bool(guesses and tree.offer(self.name, node, guesses))

    def propose(self, job: DraftJob) -> None:
        (draft,) = job.drafts
        tree = draft.tree
        if tree is not self._tree:
            self._tree = tree
            self._clock.now += self._costs.round_ms / 1e3
        if self._manner == "steps":
            for ((_, nodes),) in job.steps:
                draft.riders = min(self._missed, _RIDING_TOKENS) if nodes[0] == ROOT else 0
                self._clock.now += seconds_at(self._steps, len(nodes) + draft.riders)
                self._continued.update(nodes)
                for node in nodes:
                    self._continue(tree, node)
            return
        floor = _LEAST_REACH if self.follows and tree.width > 1 else 0.0
        # Nodes that are added on the way come up later in this loop.
        for node, offers in enumerate(tree.offers):
            if not (self.follows and offers) and tree.can_grow(node) and tree.reach[node] >= floor:
                self._clock.now += self._continue(tree, node) * self._costs.node_ms / 1e3


def play(trace: Trace, controller: Controller, depth: int, prices: Prices) -> Played:
    """The controller keeps what it learns, as it does from one live request to the next."""
    clock, reply = _Clock(), trace.reply
    drafters = [_Recorded(name, trace, prices, clock) for name in trace.drafters]
    drafting = Drafting(drafters, controller, depth, 1 << 31, clock)
    request = Request([0] * trace.prompt_tokens, cache_prompt=False)
    text, memories = [*request.prompt, reply[0]], dict.fromkeys(trace.drafters)
    done, rounds, drafted, accepted = 1, 0, 0, 0
    while done < len(reply):
        sequences = [Decoding(request, text, trace.limit - done, lambda *_: {}, memories)]
        (lane,) = (round := drafting.propose(sequences, 0)).lanes
        round.pass_seconds = seconds_at(prices.passes, 1 + len(lane.chosen))
        clock.now += round.pass_seconds + prices.overhead
        # A verified node's ancestors are verified too, so these are the start of the path.
        hits = sum(node in lane.chosen for node in lane.tree.walk(reply[done : done + depth]))
        lane.emitted = reply[done : done + hits + 1]
        text += lane.emitted
        done += len(lane.emitted)
        lane.finished = done == len(reply)
        drafting.observe(sequences, round)
        rounds, drafted, accepted = rounds + 1, drafted + len(lane.chosen), accepted + hits
    return Played(clock.now, rounds, drafted, accepted)


def play_plain(trace: Trace, prices: Prices) -> Played:
    rounds = len(trace.reply) - 1
    return Played(rounds * (prices.passes[1] + prices.overhead), rounds, 0, 0)
