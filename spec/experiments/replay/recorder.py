"""Records a trace: the target writes a token a round, and the drafters propose before each."""

import statistics
import time
from collections.abc import Sequence

from spec.adaptive.controller import Continued, Controller, DrafterRun, Round
from spec.drafters.draft_tree import DraftTree
from spec.drafters.drafter import Drafter
from spec.engine.generation import Request
from spec.experiments.replay.costs import Costs, DrafterCosts, median_curve
from spec.experiments.replay.trace import Guesses, Manner, Trace, path_key
from spec.experiments.results import Row
from spec.loading.build import Models
from spec.target.model import Model, Segment
from spec.target.state import SequenceState

_WIDTH = 5
_LEAST_REACH = 0.03  # of a node that is continued
_LIKELY = 0.2  # off the best chain and the true path, only nodes with this reach are kept
_DIGITS = 3
# Kernels take rows in fours or eights, so both sides of those steps are timed.
_TIMED_ROWS = (2, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 24, 32)


class _Tree(DraftTree):
    def can_grow(self, node: int) -> bool:
        """A controller with a fixed depth follows the best chain, however unlikely."""
        return super().can_grow(node) or (self.depths[node] < self.max_depth and node in self.best_chain())


class _Recorder(Controller):
    """Has wide trees drafted, and verifies nothing."""

    def __init__(self) -> None:
        self.rounds: list[Round] = []

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return _Tree(root_token, max_depth, _WIDTH, _LEAST_REACH)

    def expand(self, drafter: str, round: Round, done: Continued) -> list[list[int]]:
        tree = round.lanes[0].tree
        likely = [node for node, reach in enumerate(tree.reach) if reach >= _LIKELY]
        chain = [node for node in tree.best_chain() if tree.reach[node] >= _LEAST_REACH]
        return [[node for node in (*likely, *chain) if tree.can_grow(node)]]

    def select(self, round: Round) -> list[list[int]]:
        return [[]]

    def observe(self, round: Round) -> None:
        self.rounds.append(round)


def _kept_offers(tree: DraftTree, following: Sequence[int], whole: bool) -> dict[str, dict[str, Guesses]]:
    telling = {*tree.walk(following), *tree.best_chain()}
    return {
        path_key(tree.path(node)): {
            name: {token: round(sure, _DIGITS) for token, sure in guesses.items()}
            for name, guesses in offers.items()
        }
        for node, offers in enumerate(tree.offers)
        if offers and (whole or node in telling or tree.reach[node] >= _LIKELY)
    }


def _runs(name: str, rounds: Sequence[Round]) -> list[tuple[DrafterRun, DraftTree]]:
    return [(run, each.lanes[0].tree) for each in rounds for run in each.runs if run.name == name]


def _manner(drafter: Drafter, rounds: Sequence[Round]) -> Manner:
    steps = any(run.steps for run, _ in _runs(drafter.name, rounds))
    return "steps" if steps else "follows" if drafter.follows else "block"


def _drafter_costs(name: str, manner: Manner, rounds: Sequence[Round]) -> DrafterCosts:
    if not (runs := _runs(name, rounds)):
        return DrafterCosts()
    read_ms = 1e3 * sum(run.read_seconds for run, _ in runs) / max(sum(run.read for run, _ in runs), 1)
    if manner == "steps":
        points = [(rows, max(1e3 * seconds, 1e-6)) for run, _ in runs for rows, seconds in run.steps]
        # A head may do its work before the first step.
        apart = statistics.median(run.seconds - sum(seconds for _, seconds in run.steps) for run, _ in runs)
        return DrafterCosts(step_ms=median_curve(points), round_ms=1e3 * max(apart, 0), read_ms=read_ms)
    if manner == "block":
        return DrafterCosts(round_ms=1e3 * statistics.median(run.seconds for run, _ in runs), read_ms=read_ms)
    each_node = (run.seconds / max(sum(name in each for each in tree.offers), 1) for run, tree in runs)
    return DrafterCosts(node_ms=1e3 * statistics.median(each_node), read_ms=read_ms)


def _pass_curve(model: Model, state: SequenceState, tokens: Sequence[int]) -> dict[int, float]:
    """Each count is timed beside passes of one row, which cancels a drift in the machine's speed."""

    def milliseconds(rows: int) -> float:
        start = time.perf_counter()
        model.score([Segment(state, [tokens[row % len(tokens)] for row in range(rows)])])
        state.commit([])
        return 1e3 * (time.perf_counter() - start)

    single, ratios = [milliseconds(1)], {1: 1.0}
    for rows in _TIMED_ROWS:
        several = milliseconds(rows)
        single.append(milliseconds(1))
        ratios[rows] = several / statistics.mean(single[-2:])
    return {rows: ratio * statistics.median(single) for rows, ratio in ratios.items()}


def record(models: Models, drafters: Sequence[Drafter], request: Request, depth: int, plain: Row) -> Trace:
    """`plain` is the row of the same request without speculation."""
    recorder, model = _Recorder(), models.target
    engine = models.engine(drafters, recorder, draft_max=depth, slots=1)
    generation = engine.prepare(request)
    reply, rounds = [token.id for token in generation], recorder.rounds
    manners = {drafter.name: _manner(drafter, rounds) for drafter in drafters}
    whole = "block" in manners.values()
    outside = plain.reply.decode_seconds - (plain.reply.verify_seconds or 0)
    return Trace(
        unit=plain.unit,
        prompt_id=plain.prompt_id,
        turn=plain.turn,
        seed=plain.seed,
        setting=plain.setting,
        prompt_tokens=len(request.prompt),
        reply=reply,
        limit=generation.limit,
        depth=depth,
        drafters=manners,
        offers=[
            _kept_offers(each.lanes[0].tree, reply[after : after + depth], whole)
            for after, each in enumerate(rounds, 1)
        ],
        costs=Costs(
            pass_ms=_pass_curve(model, engine.slots[0].state, reply),
            overhead_ms=1e3 * max(outside, 0) / plain.reply.rounds,
            drafters={name: _drafter_costs(name, manner, rounds) for name, manner in manners.items()},
        ),
    )
