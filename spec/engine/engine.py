"""The one decode loop. Plain decoding is a round with an empty draft, and prompts share its pass."""

import bisect
import functools
import logging
import numbers
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spec.adaptive import create_controller
from spec.adaptive.controller import Controller, Lane, Round
from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import Drafter
from spec.engine.drafting import Decoding, Drafting
from spec.engine.fairness import LONGEST_TURN, PromptShare, repay, without_debtors
from spec.engine.generation import Generation, Request
from spec.engine.prompt_cache import DEFAULT_CHECKPOINTS, DEFAULT_MIN_STEP, CacheLimits, PromptCache
from spec.engine.prompts import Prompt, encode_with_images
from spec.engine.reading import Busy, prompt_segments
from spec.engine.rules import KEYED, VerificationRule
from spec.engine.sampling import Sampling, model_sampling
from spec.engine.slots import DEFAULT_SIMILARITY, Slot, choose_slot
from spec.engine.verification import find_ruling
from spec.kernels.scores import Scores
from spec.support.errors import ContextOverflowError, SpecError, unknown_choice
from spec.support.ranges import check_number
from spec.target.model import Model, Segment
from spec.target.placement.planner import CPU_BATCH
from spec.target.vision.pictures import ImageSource

log = logging.getLogger(__name__)

DEFAULT_DRAFT_MAX = 16
MAX_DRAFT = 256
MAX_SLOTS = 256
MAX_KEEP = 2**31 - 1
PROMPT_ROWS = CPU_BATCH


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
        cache_ram: int | None = None,
        ctx_checkpoints: int = DEFAULT_CHECKPOINTS,
        checkpoint_min_step: int = DEFAULT_MIN_STEP,
        context_shift: bool = False,
        keep: int = 0,
        verification: VerificationRule | str = KEYED,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        check_number("draft_max", draft_max, 0, MAX_DRAFT)
        check_number("slots", slots, 1, MAX_SLOTS)
        if context_size is not None:
            check_number("context_size", context_size, 2, model.config.context_length)
        self.model = model
        self.drafters = tuple(drafters)
        for drafter in self.drafters:
            _check_taps(drafter, model)
        self.controller = create_controller(controller) if isinstance(controller, str) else controller
        self._ruling = find_ruling(verification, self.controller, len(self.drafters))
        self.context_size = context_size or model.config.context_length
        self.slots = [Slot(model.new_state(), index=index) for index in range(slots)]
        self.draft_max = draft_max
        self.prompt_rows = PROMPT_ROWS  # the most in one pass
        self.slot_similarity = DEFAULT_SIMILARITY
        self._drafting = Drafting(drafters, self.controller, draft_max, len(model.vocabulary), clock)
        limits = CacheLimits(cache_ram, ctx_checkpoints, checkpoint_min_step)
        self.prompt_cache = PromptCache(model, self.slots, self._drafting, limits)
        _check_keep(keep)
        self.context_shift, self.keep = context_shift and _can_shift(model), keep
        if keep and not context_shift:
            log.warning("--keep has no effect without --context-shift")
        # Is shown each finished round, with the reply in each of its lanes.
        self.on_round: Callable[[list[Generation], Round], None] = lambda _replies, _round: None
        self._clock = clock
        self._waiting: list[Generation] = []
        self._starts, self._prompt_share = 0, PromptShare()
        self._lock = threading.RLock()

    @functools.cached_property
    def model_sampling(self) -> dict[str, Any]:
        """The defaults that the model's file recommends, over `Sampling`'s."""
        return model_sampling(self.model.file)

    def stream(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        images: Sequence[ImageSource] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> Generation:
        """A reply to iterate over. `prompt` is a user's message, a list of messages, or token ids.

        With `raw`, text is continued as it is, without the chat template. `images` are paths, or files'
        bytes. `chat_template_kwargs` are the template's variables. The other keywords are `Sampling`'s.
        """
        settings = Sampling().replace(**self.model_sampling | sampling)
        tokens, placed = encode_with_images(
            self.model, prompt, images, raw, self.context_size, chat_template_kwargs
        )
        return self.prepare(Request(tokens, settings, images=placed))

    def generate(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        images: Sequence[ImageSource] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> Generation:
        """Like `stream`, but returns once the reply is whole."""
        generation = self.stream(
            prompt, raw=raw, images=images, chat_template_kwargs=chat_template_kwargs, **sampling
        )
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
        if request.keep is not None:
            _check_keep(request.keep)
        if request.slot is not None:
            check_number("slot", request.slot, 0, len(self.slots) - 1)
        if self._ruling and request.reasoning and request.reasoning.budget is not None:
            raise SpecError("a budget for reasoning needs keyed verification; leave one of them out")
        names = [drafter.name for drafter in self.drafters]
        for name in set(request.drafters or ()).difference(names):
            raise unknown_choice("drafter", name, names or ["none"])
        vocabulary = self.model.vocabulary
        request = replace(request, prompt=[vocabulary.check(token, "the prompt") for token in request.prompt])
        return Generation(
            request, vocabulary, self.context_size, self._advance, self.context_shift, self._ruling
        )

    def submit(self, generation: Generation) -> None:
        with self._lock:
            generation.turn = self._starts + generation.request.behind
            bisect.insort(self._waiting, generation, key=lambda each: each.turn)

    def clear_cache(self) -> None:
        """Forget earlier requests' text, so that the next one starts cold. The controller remembers."""
        with self._lock:
            for drafter in self.drafters:
                drafter.clear()
            self.prompt_cache.parked.clear()
            if self.model.vision:
                self.model.vision.clear()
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
        """Start waiting requests in turn. One that waits for a given slot holds up no other."""
        for generation in self._waiting:
            if all(slot.busy for slot in self.slots):
                break
            request = generation.request
            usable = self.slots if request.slot is None else [self.slots[request.slot]]
            if not generation.finish_reason and (slot := choose_slot(usable, request, self.slot_similarity)):
                try:
                    self._start(slot, generation)
                except Exception as error:
                    generation.fail(error)
        self._waiting = [each for each in self._waiting if each.slot is None and each.finish_reason is None]

    def _start(self, slot: Slot, generation: Generation) -> None:
        slot.started, self._starts = self._clock(), self._starts + 1
        self.prompt_cache.start(slot, generation)
        slot.generation, generation.slot = generation, slot.index

    def _shift(self, slot: Slot, generation: Generation) -> None:
        """Drop the older half of what is not to be kept."""
        prompt, keep, length = generation.request.prompt, generation.request.keep, len(slot.state.tokens)
        keep = self.keep if keep is None else keep
        keep = len(prompt) if keep < 0 else keep + (prompt[0] == self.model.vocabulary.bos)
        keep = max(0, min(keep, length - 4))
        self.model.drop(slot.state, keep, (length - keep) // 2)
        generation.dropped += (length - keep) // 2

    def _round(self, active: list[Busy]) -> None:
        decoding = [pair for pair in without_debtors(active) if pair[1].tokens]
        reading = [pair for pair in active if not pair[1].tokens]
        for slot, generation in decoding:
            if not generation.remaining:
                self._shift(slot, generation)
        for pair in reading:
            self.prompt_cache.catch_up(*pair)
        budget = self._prompt_share.rows(self.prompt_rows) if decoding else self.prompt_rows
        prompts = prompt_segments(self.model, reading, budget)
        if not decoding and not prompts:
            return
        sequences = [Decoding.of(generation, slot.memories, slot.state) for slot, generation in decoding]
        prompt_rows = sum(len(segment.tokens) for _, segment in prompts)
        # A pass that prompts only wait out counts as shared too, or costly drafters would delay them.
        round = self._drafting.propose(sequences, prompt_rows if budget else len(reading))
        trees = [
            (pair, _tree_segment(pair[0], lane)) for pair, lane in zip(decoding, round.lanes, strict=True)
        ]

        final_norm = {self.model.config.layers for (_, generation), _ in prompts if generation.pool}
        start = self._clock()
        outputs = self.model.score([each for _, each in trees + prompts], self._drafting.taps | final_norm)
        round.pass_seconds = self._clock() - start

        self._drafting.show(round, [output.scores for output in outputs[: len(trees)]])
        for index, ((slot, generation), segment) in enumerate(trees + prompts):
            if index >= len(trees):
                kept = list(range(len(segment.tokens)))
                if generation.pool:
                    generation.pool.add(outputs[index].taps.select([*final_norm], kept).numpy())
                self._finish_reading(slot, generation, outputs[index].scores)
            else:
                kept = self._verify(generation, round.lanes[index], outputs[index].scores, len(active) > 1)
                if not segment.certain:
                    # Replaying recurrent layers is part of what a draft costs.
                    start = self._clock()
                    slot.state.commit(kept)
                    round.pass_seconds += self._clock() - start
                generation.statistics.seconds = self._clock() - slot.started
            self._drafting.deliver(
                slot.memories, len(slot.state.tokens) + generation.dropped, outputs[index].taps, kept
            )
        repay(active, round.pass_seconds, decoding)
        if decoding:
            self._prompt_share.observe(round.pass_seconds, prompt_rows)
            self._drafting.observe(sequences, round)
            self.on_round([generation for _, generation in decoding], round)

    def _verify(self, generation: Generation, lane: Lane, scores: Scores, others_wait: bool) -> list[int]:
        """Sample at the root, and go on while the token drawn is a verified child. Returns the rows kept."""
        tree, row_of = lane.tree, _rows(lane)
        path, accepted, start = [ROOT], list[int](), self._clock()

        def proposer(token: int) -> str | None:
            child = tree.children[path[-1]].get(token, -1)
            return tree.sources[child] if child in row_of else None

        try:
            ruled = generation.verifier.verify(lane, scores.numpy()) if generation.verifier else None
            while generation.finish_reason is None:
                token = ruled[len(accepted)] if ruled else None
                lane.emitted.append(generation.emit(scores[row_of[path[-1]]], proposer, token))
                child = tree.children[path[-1]].get(lane.emitted[-1], -1)
                if child not in row_of or lane.emitted == ruled:
                    break
                if others_wait and not ruled and self._clock() - start > LONGEST_TURN:
                    break
                accepted.append(child)
                path.append(child)
        except Exception as error:  # of this request's sampler alone
            generation.fail(error)
        generation.debt += self._clock() - start
        lane.finished = generation.finish_reason in ("stop", "length")
        generation.statistics.add_round(tree, lane.chosen, accepted)
        return [row_of[node] for node in path[: max(1, len(lane.emitted))]]

    def _finish_reading(self, slot: Slot, generation: Generation, scores: Scores) -> None:
        now = self._clock()
        generation.statistics.prompt_seconds = now - slot.started
        if len(slot.state.tokens) < len(generation.request.prompt) or generation.finish_reason:
            return
        slot.started = now
        if generation.limit == 0:
            generation.finish_reason = "length"
            return
        try:
            generation.emit(scores[0], lambda _: None)
        except Exception as error:  # of this request's sampler alone
            generation.fail(error)


def _check_keep(keep: int) -> None:
    check_number("keep", keep, -1, MAX_KEEP)


def _check_taps(drafter: Drafter, model: Model) -> None:
    taps = drafter.taps
    if not isinstance(taps, Collection) or not all(
        isinstance(tap, numbers.Integral) and 0 <= int(tap) <= model.config.layers for tap in taps
    ):
        raise SpecError(
            f"the drafter {drafter.name!r} has the taps {taps!r:.60}; they must be a tuple of the target's "
            f"layers, from 0 to {model.config.layers - 1}, or {model.config.layers} for its final norm"
        )


def _can_shift(model: Model) -> bool:
    if model.config.recurrent_layers:
        reason = "its recurrent layers blend all the earlier tokens, and none can be taken out"
    elif model.config.window:
        reason = "its sliding layers hold only their window, unless --swa-full is given"
    elif model.vision:
        reason = "an image's positions do not follow its tokens"
    else:
        return True
    log.warning(
        "the context of %s cannot shift: %s; a reply ends when the context is full, "
        "so raise -c if you need more",
        model.file.name,
        reason,
    )
    return False


def _rows(lane: Lane) -> dict[int, int]:
    return {node: row for row, node in enumerate([ROOT, *lane.chosen])}


def _tree_segment(slot: Slot, lane: Lane) -> Segment:
    row_of, tree = _rows(lane), lane.tree
    tokens, parents = (
        [tree.tokens[node] for node in row_of],
        [row_of.get(tree.parents[n], -1) for n in row_of],
    )
    return Segment(slot.state, tokens, parents, certain=not lane.chosen)
