"""The first half of a round: drafters propose, timed, and as far as the controller lets them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spec.adaptive.controller import Controller, DrafterRun, Lane, Round
from spec.drafters.drafter import Draft, Drafter, DraftJob, Step
from spec.engine.generation import Generation
from spec.errors import SpecError

log = logging.getLogger(__name__)

# A drafter that suits its target gets over a third of its first guesses right. These are (guesses, hits)
# that it would fall to about once in a thousand times.
_HOPELESS = ((8, 0), (24, 2), (100, 10))


class Decoding(NamedTuple):
    """A sequence that is past its prompt."""

    generation: Generation
    memories: dict[str, Any]


class Drafting:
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
        self._guesses: Counter[str] = Counter()
        self._hits: Counter[str] = Counter()
        self._warned: set[str] = set()

    def begin(self, memories: dict[str, Any], prompt: Sequence[int]) -> None:
        for drafter in self.drafters:
            memories[drafter.name] = drafter.begin(memories.get(drafter.name), prompt)

    def fork(self, memories: dict[str, Any]) -> dict[str, Any]:
        return {each.name: each.fork(memories[each.name]) for each in self.drafters if each.name in memories}

    def propose(self, sequences: Sequence[Decoding], prompt_rows: int) -> Round:
        round = Round([self._lane(each.generation) for each in sequences], prompt_rows)
        for drafter in self.drafters:
            drafts = [self._draft(drafter, *pair) for pair in zip(sequences, round.lanes, strict=True)]
            if any(drafts) and (window := self.controller.admit(drafter.name, round)):
                self._run(drafter, drafts, window, round)
        if round.runs:
            for lane, nodes in zip(round.lanes, self.controller.select(round), strict=True):
                lane.chosen = lane.tree.with_ancestors(nodes)[1:]
        return round

    def _lane(self, generation: Generation) -> Lane:
        text, wanted = generation.sampler.text, generation.request.draft_max
        remaining = generation.limit - len(generation.tokens)
        # The target adds a token of its own after the draft.
        depth = min(self.draft_max if wanted is None else wanted, remaining - 1)
        return Lane(self.controller.new_tree(text[-1], depth), len(text), len(generation.tokens), remaining)

    def _draft(self, drafter: Drafter, sequence: Decoding, lane: Lane) -> Draft | None:
        allowed, sampler = sequence.generation.request.drafters, sequence.generation.sampler
        if lane.tree.max_depth == 0 or (allowed is not None and drafter.name not in allowed):
            return None
        memory = sequence.memories[drafter.name]
        return Draft(drafter.name, sampler.text, lane.tree, memory, self._vocabulary_size, sampler.rank)

    def _run(self, drafter: Drafter, drafts: list[Draft | None], window: int, round: Round) -> None:
        run, present = DrafterRun(drafter.name), [draft for draft in drafts if draft]
        start = self._clock()
        run.read = sum(drafter.catch_up(draft.memory, draft.tokens, window) for draft in present)
        run.read_seconds = self._clock() - start if run.read else 0.0
        drafter.propose(DraftJob(present, self._steps(run, drafts, round)))
        run.seconds = self._clock() - start - run.read_seconds
        round.runs.append(run)
        if any(draft.unusable for draft in present):
            self._warn(drafter, "gives logits that are not finite")

    def _steps(self, run: DrafterRun, drafts: list[Draft | None], round: Round) -> Iterator[Step]:
        done: list[set[int] | None] = [set() if draft else None for draft in drafts]
        while True:
            step: Step = []
            wanted = self.controller.expand(run.name, round, done)
            for draft, known, nodes in zip(drafts, done, wanted, strict=True):
                if draft and known is not None and (fresh := draft.tree.with_ancestors(nodes, known)):
                    known.update(fresh)
                    step.append((draft, fresh))
            if not step:
                return
            start = self._clock()
            yield step
            run.steps.append((sum(len(nodes) for _, nodes in step), self._clock() - start))

    def observe(self, round: Round) -> None:
        self.controller.observe(round)
        for drafter in self.drafters:
            if drafter.advice and drafter.name not in self._warned:
                self._watch(drafter, round)

    def _watch(self, drafter: Drafter, round: Round) -> None:
        """Warn if the drafter is so often wrong that luck cannot be the cause."""
        name = drafter.name
        for lane in round.lanes:
            for node, token in lane.outcomes():
                if guesses := lane.tree.offers[node].get(name):
                    self._guesses[name] += 1
                    self._hits[name] += token in guesses
        guessed, hits = self._guesses[name], self._hits[name]
        if any(guessed >= least and hits <= most for least, most in _HOPELESS):
            self._warn(drafter, f"guessed {hits} of {guessed} tokens")

    def _warn(self, drafter: Drafter, fault: str) -> None:
        if drafter.name not in self._warned:
            self._warned.add(drafter.name)
            log.warning("the drafter %r %s, so it cannot add speed; %s", drafter.name, fault, drafter.advice)
