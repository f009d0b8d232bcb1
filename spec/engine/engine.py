"""The one decode loop. Plain decoding is a round with an empty draft, and prompts share its pass."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spec.adaptive import create_controller
from spec.adaptive.controller import Controller, Lane
from spec.draft_tree import ROOT
from spec.drafters.drafter import Drafter
from spec.engine.drafting import Decoding, Drafting
from spec.engine.generation import Generation, Request
from spec.engine.prompts import Prompt, encode_prompt
from spec.engine.sampling import Sampling
from spec.engine.slots import DEFAULT_SIMILARITY, Slot, best_donor, choose_slot
from spec.errors import ContextOverflowError, SpecError, unknown_choice
from spec.host import available_memory
from spec.kernels.stored import Floats
from spec.settings import check_number
from spec.target.model import Model, Segment, Taps
from spec.target.state import common_prefix
from spec.text import byte_size

DEFAULT_DRAFT_MAX = 16
MAX_DRAFT = 256
MAX_SLOTS = 256
PROMPT_ROWS = 256
# Fewer while others decode, so that their tokens keep coming.
_SHARED_PROMPT_ROWS = 64

Busy = tuple[Slot, Generation]


class Engine:
    """A target model, its drafters and a controller. Threads may share it: their requests share passes."""

    def __init__(
        self,
        model: Model,
        drafters: Sequence[Drafter] = (),
        controller: Controller | str = "adaptive",
        *,
        draft_max: int = DEFAULT_DRAFT_MAX,
        context_size: int | None = None,
        slots: int = 1,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        check_limits(draft_max, context_size, slots, model.config.context_length)
        self.model = model
        self.drafters = tuple(drafters)
        self.controller = create_controller(controller) if isinstance(controller, str) else controller
        self.context_size = context_size or model.config.context_length
        self.slots = [Slot(index, model.new_state()) for index in range(slots)]
        self.draft_max = draft_max
        self.prompt_rows = PROMPT_ROWS  # the most in one pass
        self.slot_similarity = DEFAULT_SIMILARITY
        self._drafting = Drafting(drafters, self.controller, draft_max, len(model.vocabulary), clock)
        self._clock = clock
        self._waiting: list[Generation] = []
        self._lock = threading.RLock()

    def stream(self, prompt: Prompt, *, raw: bool = False, **sampling: Any) -> Generation:
        """A reply to iterate over. `prompt` is a user's message, a list of messages, or token ids.

        With `raw`, text is continued as it is, without the chat template. The other keywords are
        those of `Sampling`.
        """
        settings = Sampling().replace(**sampling)
        return self.prepare(Request(encode_prompt(self.model, prompt, raw, self.context_size), settings))

    def generate(self, prompt: Prompt, *, raw: bool = False, **sampling: Any) -> Generation:
        """Like `stream`, but returns once the reply is whole."""
        generation = self.stream(prompt, raw=raw, **sampling)
        deque(generation, maxlen=0)
        return generation

    def prepare(self, request: Request) -> Generation:
        """Check a request. It starts when it is submitted or iterated over."""
        if not len(request.prompt):
            raise SpecError("the prompt is empty; give some text")
        if len(request.prompt) >= self.context_size:
            raise ContextOverflowError(len(request.prompt), self.context_size)
        if request.draft_max is not None:
            check_number("draft_max", request.draft_max, 0, MAX_DRAFT)
        if request.slot is not None:
            check_number("slot", request.slot, 0, len(self.slots) - 1)
        names = [drafter.name for drafter in self.drafters]
        for name in set(request.drafters or ()).difference(names):
            raise unknown_choice("drafter", name, names or ["none"])
        vocabulary = self.model.vocabulary
        request = replace(request, prompt=[vocabulary.check(token, "the prompt") for token in request.prompt])
        return Generation(request, vocabulary, self.context_size, self._advance)

    def submit(self, generation: Generation) -> None:
        with self._lock:
            self._waiting.append(generation)

    def clear_cache(self) -> None:
        """Forget earlier requests' text, so that the next one starts cold. The controller remembers."""
        with self._lock:
            for drafter in self.drafters:
                drafter.clear()
            for slot in self.slots:
                if not slot.busy:
                    slot.forget()

    def _advance(self, generation: Generation) -> None:
        with self._lock:
            if (
                generation.finish_reason is None
                and generation.slot is None
                and generation not in self._waiting
            ):
                self.submit(generation)
            self.step()

    def step(self) -> bool:
        """Run one round for every active request. Returns whether there was any."""
        with self._lock:
            active: list[Busy] = []
            try:
                self._admit()
                active = [(slot, slot.generation) for slot in self.slots if slot.generation and slot.busy]
                if active:
                    self._round(active)
            except BaseException as error:
                # A round that was cut short may have left its slots' state half written.
                for slot, generation in active:
                    slot.forget()
                    generation.fail(error if isinstance(error, Exception) else SpecError("interrupted"))
                raise
            return bool(active)

    def _admit(self) -> None:
        """In order of arrival, but a request that waits for one slot holds up no other."""
        for generation in self._waiting:
            if all(slot.busy for slot in self.slots):
                break
            request = generation.request
            usable = self.slots if request.slot is None else [self.slots[request.slot]]
            if not generation.finish_reason and (
                slot := choose_slot(usable, request.prompt, self.slot_similarity)
            ):
                try:
                    self._start(slot, generation)
                except Exception as error:
                    generation.fail(error)
        self._waiting = [each for each in self._waiting if each.slot is None and each.finish_reason is None]

    def _start(self, slot: Slot, generation: Generation) -> None:
        request, statistics = generation.request, generation.statistics
        growth = (len(request.prompt) - len(slot.state.tokens)) * self.model.cache_bytes_per_token
        if growth > 1 << 26 and growth > (free := available_memory()):
            raise SpecError(
                f"the prompt needs {byte_size(growth)} of memory, but only {byte_size(free)} is available; "
                "shorten it or close other programs"
            )
        slot.started = self._clock()
        # The last token is always computed, for its logits.
        reusable = common_prefix(slot.state.tokens, request.prompt[:-1]) if request.cache_prompt else 0
        slot.state.truncate(reusable)
        # If a drafter fails here, the slot keeps no half-made memory.
        memories, slot.memories = slot.memories, {}
        self._drafting.begin(memories, request.prompt)
        slot.memories = memories
        statistics.cached_tokens, statistics.prompt_tokens = reusable, len(request.prompt) - reusable
        slot.generation, generation.slot = generation, slot.index

    def _borrow_prefix(self, slot: Slot, generation: Generation) -> None:
        """Skip ahead if another slot, busy or not, has read more of this prompt."""
        request, statistics, known = generation.request, generation.statistics, len(slot.state.tokens)
        if request.cache_prompt and (found := best_donor(self.slots, request.prompt[:-1], known)):
            donor, shared = found
            slot.state, slot.memories = donor.state.fork(shared), self._drafting.fork(donor.memories)
            self._drafting.begin(slot.memories, request.prompt)
            statistics.cached_tokens += shared - known
            statistics.prompt_tokens -= shared - known

    def _round(self, active: list[Busy]) -> None:
        decoding = [pair for pair in active if pair[1].tokens]
        reading = [pair for pair in active if not pair[1].tokens]
        for pair in reading:
            self._borrow_prefix(*pair)
        # A short prompt should not wait for a long one.
        reading.sort(key=lambda pair: len(pair[1].request.prompt) - len(pair[0].state.tokens))
        prompts = _prompt_segments(
            reading, min(self.prompt_rows, _SHARED_PROMPT_ROWS) if decoding else self.prompt_rows
        )
        sequences = [Decoding(generation, slot.memories) for slot, generation in decoding]
        round = self._drafting.propose(sequences, sum(len(segment.tokens) for segment in prompts))
        trees = [_tree_segment(slot, lane) for (slot, _), lane in zip(decoding, round.lanes, strict=True)]

        start = self._clock()
        logits, taps = self._forward(trees + prompts)
        round.pass_seconds = self._clock() - start

        self._drafting.show(round, logits[: len(trees)])
        for index, (slot, generation) in enumerate(decoding + reading[: len(prompts)]):
            if index < len(trees):
                kept = self._verify(slot, generation, round.lanes[index], logits[index])
            else:
                kept = list(range(slot.state.pending))
                self._finish_reading(slot, generation, logits[index])
            if taps:
                self._drafting.deliver(slot.memories, len(slot.state.tokens), taps[index], kept)
        if decoding:
            self._drafting.observe(sequences, round)

    def _forward(self, segments: list[Segment]) -> tuple[list[Floats], list[Taps]]:
        if self._drafting.taps:
            return self.model.forward_tapped(segments, self._drafting.taps)
        return self.model.forward(segments), []

    def _verify(self, slot: Slot, generation: Generation, lane: Lane, logits: Floats) -> list[int]:
        """Sample at the root, and go on while the token drawn is a verified child. Returns the rows kept."""
        tree, row_of = lane.tree, _rows(lane)
        path, accepted = [ROOT], []

        def proposer(token: int) -> str | None:
            child = tree.children[path[-1]].get(token, -1)
            return tree.sources[child] if child in row_of else None

        try:
            while generation.finish_reason is None:
                lane.emitted.append(generation.emit(logits[row_of[path[-1]]], proposer))
                if (child := tree.children[path[-1]].get(lane.emitted[-1], -1)) not in row_of:
                    break
                accepted.append(child)
                path.append(child)
        except Exception as error:  # of this request's sampler alone
            generation.fail(error)
        kept = [row_of[node] for node in path[: len(lane.emitted)]]
        slot.state.commit(kept)
        lane.finished = generation.finish_reason in ("stop", "length")
        generation.statistics.add_round(tree, lane.chosen, accepted)
        generation.statistics.seconds = self._clock() - slot.started
        return kept

    def _finish_reading(self, slot: Slot, generation: Generation, logits: Floats) -> None:
        slot.state.commit(range(slot.state.pending))
        now = self._clock()
        generation.statistics.prompt_seconds = now - slot.started
        if len(slot.state.tokens) < len(generation.request.prompt) or generation.finish_reason:
            return
        slot.started = now
        if generation.limit == 0:
            generation.finish_reason = "length"
            return
        try:
            generation.emit(logits[0], lambda _: None)
        except Exception as error:  # of this request's sampler alone
            generation.fail(error)


def check_limits(draft_max: int, context_size: int | None, slots: int, trained_context: int) -> None:
    check_number("draft_max", draft_max, 0, MAX_DRAFT)
    check_number("slots", slots, 1, MAX_SLOTS)
    if context_size is not None:
        check_number("context_size", context_size, 2, trained_context)


def _rows(lane: Lane) -> dict[int, int]:
    return {node: row for row, node in enumerate([ROOT, *lane.chosen])}


def _tree_segment(slot: Slot, lane: Lane) -> Segment:
    row_of, tree = _rows(lane), lane.tree
    return Segment(
        slot.state, [tree.tokens[node] for node in row_of], [row_of.get(tree.parents[n], -1) for n in row_of]
    )


def _prompt_segments(reading: list[Busy], budget: int) -> list[Segment]:
    """The next rows of the first prompts, as many as fit in `budget`."""
    segments = []
    for slot, generation in reading:
        done, prompt = len(slot.state.tokens), generation.request.prompt
        if tokens := prompt[done : done + budget]:
            segments.append(Segment(slot.state, tokens, scored=int(done + len(tokens) == len(prompt))))
            budget -= len(tokens)
    return segments
