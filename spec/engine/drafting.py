"""The drafters' part in a round: they propose, timed, and as far as the controller lets them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spec.adaptive.controller import Controller, DrafterRun, Lane, Round
from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import Draft, Drafter, DraftJob, Rank, Step
from spec.engine.drafter_watch import DrafterWatch
from spec.engine.generation import Generation, Request
from spec.kernels.scores import Scores
from spec.support.errors import SpecError
from spec.target.state import SequenceState
from spec.target.taps import Taps


class Decoding(NamedTuple):
    """A sequence that is past its prompt."""

    request: Request
    text: Sequence[int]  # the prompt and the reply, which grows during the round
    remaining: int
    rank: Rank
    memories: dict[str, Any]
    state: SequenceState | None = None  # the target's; a replay has none

    @classmethod
    def of(cls, generation: Generation, memories: dict[str, Any], state: SequenceState) -> "Decoding":
        sampler = generation.sampler
        rank = generation.verifier.rank if generation.verifier else sampler.rank
        return cls(generation.request, sampler.text, generation.remaining, rank, memories, state)


class _Turn(NamedTuple):
    """One drafter in one round."""

    drafter: Drafter
    drafts: list[Draft | None]  # by lane
    run: DrafterRun

    def job(self, steps: Iterator[Step]) -> DraftJob:
        return DraftJob([draft for draft in self.drafts if draft], steps)


def _learns(drafter: Drafter) -> bool:
    """A drafter with no `learn` of its own is spared the copy of the logits."""
    return getattr(drafter.learn, "__func__", None) is not Drafter.learn


def _serves(drafter: Drafter, sequence: Decoding, lane: Lane) -> bool:
    wanted = sequence.request.drafters
    return lane.tree.max_depth > 0 and (wanted is None or drafter.name in wanted)


class Drafting:
    """A round is `propose`, the target's pass, `show`, the sampling, and `observe`."""

    def __init__(
        self,
        drafters: Sequence[Drafter],
        controller: Controller,
        draft_max: int,
        vocabulary_size: int,
        clock: Callable[[], float],
    ) -> None:
        names = [drafter.name for drafter in drafters]
        if len(set(names)) < len(names) or not all(names):
            raise SpecError(f"the drafters are named {names}; give each a name of its own")
        self.drafters = tuple(drafters)
        self.controller = controller
        self.draft_max = draft_max
        self._vocabulary_size = vocabulary_size
        self._clock = clock
        self._watches = {drafter.name: DrafterWatch(drafter) for drafter in drafters}
        self.taps = {layer for drafter in drafters for layer in drafter.taps}
        self._by_level = {drafter.name for drafter in drafters if drafter.by_level}
        self._turns: list[_Turn] = []  # of the present round

    def begin(self, memories: dict[str, Any], prompt: Sequence[int]) -> None:
        for drafter in self.drafters:
            memories[drafter.name] = drafter.begin(memories.get(drafter.name), prompt)

    def fork(self, memories: dict[str, Any]) -> dict[str, Any]:
        return {each.name: each.fork(memories[each.name]) for each in self.drafters if each.name in memories}

    def deliver(self, memories: dict[str, Any], length: int, taps: Taps, rows: list[int]) -> None:
        """The taps' `rows` belong to the last tokens of a text of this `length`."""
        for drafter in self.drafters:
            if drafter.taps and rows:
                own = taps.select(drafter.taps, rows)
                given = own if drafter.takes_handles else own.numpy()
                drafter.receive(memories[drafter.name], length - len(rows), given)

    def propose(self, sequences: Sequence[Decoding], prompt_rows: int) -> Round:
        round = Round([self._lane(each) for each in sequences], prompt_rows, by_level=self._by_level)
        self._turns, pairs = [], [*zip(sequences, round.lanes, strict=True)]
        for drafter in self.drafters:
            served = [_serves(drafter, *pair) for pair in pairs]
            if any(served) and (window := self.controller.admit(drafter.name, round)):
                drafts = [
                    self._draft(drafter, *pair) if own else None
                    for pair, own in zip(pairs, served, strict=True)
                ]
                self._take(_Turn(drafter, drafts, DrafterRun(drafter.name)), window, round)
        if round.runs:
            chosen = self._nodes("select", self.controller.select(round), round)
            for lane, nodes in zip(round.lanes, chosen, strict=True):
                lane.chosen = lane.tree.with_ancestors(nodes)[1:]
        return round

    def _nodes(self, method: str, answer: Any, round: Round) -> list[list[int]]:
        """What the controller's `method` returned, which may come from a user's code."""
        try:
            chosen = [list(map(operator.index, nodes)) for nodes in answer]
            pairs = zip(chosen, round.lanes, strict=True)
            if all(0 <= node < len(lane.tree) for nodes, lane in pairs for node in nodes):
                return chosen
        except (TypeError, ValueError):
            pass
        raise SpecError(
            f"{type(self.controller).__name__}.{method} returned {answer!r:.60}; "
            "it must return, for each lane, a list of nodes of that lane's tree"
        )

    def _lane(self, sequence: Decoding) -> Lane:
        text, wanted, remaining = sequence.text, sequence.request.draft_max, sequence.remaining
        # The target adds a token of its own after the draft.
        depth = min(self.draft_max if wanted is None else wanted, remaining - 1)
        generated = len(text) - len(sequence.request.prompt)
        return Lane(self.controller.new_tree(text[-1], depth), len(text), generated, remaining)

    def _draft(self, drafter: Drafter, sequence: Decoding, lane: Lane) -> Draft:
        request, name = sequence.request, drafter.name
        memory, owner = sequence.memories[name], request.owner if request.cache_prompt else None
        size, rank = self._vocabulary_size, sequence.rank
        return Draft(name, sequence.text, lane.tree, memory, size, rank, owner, target_state=sequence.state)

    def _take(self, turn: _Turn, window: int, round: Round) -> None:
        drafter, run, job = turn.drafter, turn.run, turn.job(self._steps(turn, round))
        start = self._clock()
        run.read = sum(drafter.catch_up(draft.memory, draft.tokens, window) for draft in job.drafts)
        run.read_seconds = self._clock() - start if run.read else 0.0
        others, nodes = sum(each.seconds for each in round.runs), sum(len(lane.tree) for lane in round.lanes)
        drafter.propose(job)
        if not run.steps and sum(len(lane.tree) for lane in round.lanes) > nodes:
            self._follow()
        followers = sum(each.seconds for each in round.runs) - others
        run.seconds = self._clock() - start - run.read_seconds - followers
        round.runs.append(run)
        self._turns.append(turn)
        if any(draft.unusable for draft in job.drafts):
            self._watches[drafter.name].warn("gives logits that are not finite")

    def _steps(self, turn: _Turn, round: Round) -> Iterator[Step]:
        done: list[set[int] | None] = [set() if draft else None for draft in turn.drafts]
        while True:
            step: Step = []
            wanted = self._nodes("expand", self.controller.expand(turn.run.name, round, done), round)
            for draft, known, nodes in zip(turn.drafts, done, wanted, strict=True):
                if draft and known is not None and (fresh := draft.tree.with_ancestors(nodes, known)):
                    if turn.drafter.by_level:
                        fresh = [node for node in fresh if node == ROOT or draft.tree.parents[node] in known]
                    known.update(fresh)
                    draft.riders = 0
                    step.append((draft, fresh))
            if not step:
                return
            start = self._clock()
            yield step
            turn.run.steps.append(
                (sum(draft.riders + len(nodes) for draft, nodes in step), self._clock() - start)
            )
            self._follow()

    def _follow(self) -> None:
        """Let the drafters whose guesses are nearly free continue the newest nodes."""
        for turn in self._turns:
            if turn.drafter.follows:
                start = self._clock()
                turn.drafter.propose(turn.job(iter(())))
                turn.run.seconds += self._clock() - start

    def show(self, round: Round, scores: Sequence[Scores]) -> None:
        """The target's logits for each lane go to the drafters that took part."""
        for drafter, drafts, run in self._turns:
            if not _learns(drafter):
                continue
            start = self._clock()
            for draft, lane, rows in zip(drafts, round.lanes, scores, strict=True):
                if draft:
                    drafter.learn(
                        draft, [ROOT, *lane.chosen], rows if drafter.takes_handles else rows.numpy()
                    )
            run.seconds += self._clock() - start

    def observe(self, sequences: Sequence[Decoding], round: Round) -> None:
        self.controller.observe(round)
        for run in round.runs:
            self._watches[run.name].observe(round)
        for (request, text, *_), lane in zip(sequences, round.lanes, strict=True):
            if lane.finished and request.cache_prompt:
                for drafter in self.drafters:
                    drafter.finish(text[len(request.prompt) :], request.owner)
