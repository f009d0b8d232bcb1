"""Finds the most of a prompt that has been read before, and keeps what later prompts may need.

Texts stay in their slots until another prompt needs the room, and are then parked. Parked texts and all
checkpoints share one budget in bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from spec.engine import checkpoints
from spec.engine.cached_text import CachedText
from spec.engine.drafting import Drafting
from spec.engine.generation import Generation, Request
from spec.engine.slots import Slot
from spec.support.errors import SpecError
from spec.support.host import available_memory
from spec.support.ranges import check_number
from spec.support.text import byte_size
from spec.target.model import Model
from spec.target.vision.places import first_difference

DEFAULT_RAM = 8192  # MiB, if that is no more than a quarter of the free memory
DEFAULT_CHECKPOINTS = 32
DEFAULT_MIN_STEP = 512
MAX_CHECKPOINTS = 1024
MAX_PARKED = 64


class CacheLimits(NamedTuple):
    cache_ram: int | None = None  # MiB; -1 for no limit
    ctx_checkpoints: int = DEFAULT_CHECKPOINTS  # for each text
    checkpoint_min_step: int = DEFAULT_MIN_STEP

    def check(self) -> "CacheLimits":
        if self.cache_ram is not None:
            check_number("cache_ram", self.cache_ram, -1, 1 << 40)
        check_number("ctx_checkpoints", self.ctx_checkpoints, 0, MAX_CHECKPOINTS)
        check_number("checkpoint_min_step", self.checkpoint_min_step, 0, 2**31 - 1)
        return self

    def budget(self) -> float:
        if self.cache_ram is None:
            return min(DEFAULT_RAM << 20, available_memory() // 4)
        return float("inf") if self.cache_ram < 0 else self.cache_ram << 20


class _Match(NamedTuple):
    text: CachedText
    shared: int
    restorable: int  # never the last token, which is computed for its logits

    @classmethod
    def of(cls, text: CachedText, request: Request) -> "_Match":
        shared = text.state.shared_with(request.prompt, request.places)
        return cls(text, shared, text.state.restorable(min(shared, len(request.prompt) - 1)))


class PromptCache:
    def __init__(self, model: Model, slots: Sequence[Slot], drafting: Drafting, limits: CacheLimits) -> None:
        self.limits = limits.check()
        self.budget = limits.budget()  # bytes
        self.parked: list[CachedText] = []
        self._model, self._slots, self._drafting = model, slots, drafting
        self._requests = 0

    @property
    def used_bytes(self) -> int:
        sizes: dict[object, int] = {}
        for text in (*self._slots, *self.parked):
            sizes |= text.checkpoint_bytes()
        return sum(sizes.values()) + sum(text.own_bytes() for text in self.parked)

    def start(self, slot: Slot, generation: Generation) -> None:
        """Bring the slot to the longest prefix of the prompt that can be restored from anywhere."""
        request = generation.request
        roomy = self._require_memory(slot, request)
        own = _Match.of(slot, request)
        others = [_Match.of(text, request) for text in (*self._slots, *self.parked) if text is not slot]
        matches = [own, *others] if request.cache_prompt else [_Match(slot, 0, 0)]
        source, shared, reused = max(matches, key=lambda match: match.restorable)
        self._report(generation, max(matches, key=_closeness), reused)

        if roomy and not slot.continued_by(own.shared) and slot.own_bytes() <= self.budget:
            self.parked.append(parked := CachedText(slot.state))
            parked.take(slot)
            slot.forget()
            source = parked if source is slot else source
        if source is slot or not reused:
            slot.state.truncate(reused)
        elif source in self.parked and source.continued_by(shared):
            self.parked.remove(source)
            slot.take(source)
            slot.state.truncate(reused)
        else:
            slot.take(self.fork(source, reused))
        self._begin(slot, request)

    def catch_up(self, slot: Slot, generation: Generation) -> None:
        """Skip ahead if another slot has meanwhile read more of this prompt."""
        request, known = generation.request, len(slot.state.tokens)
        following = list(request.prompt[known : known + 1])
        likely = (each for each in self._slots if each.state.tokens[known : known + 1] == following)
        best = max(
            (_Match.of(each, request) for each in likely), key=lambda each: each.restorable, default=None
        )
        if request.cache_prompt and best and best.restorable > known:
            slot.take(self.fork(best.text, best.restorable))
            self._begin(slot, request)
            numbers = generation.statistics
            numbers.cached_tokens += best.restorable - known
            numbers.prompt_tokens -= best.restorable - known
            numbers.matched_tokens = max(numbers.matched_tokens, best.shared)
            numbers.cache_reason = "another request was reading the same prompt, and the two shared the work"

    def fork(self, text: CachedText, length: int) -> CachedText:
        state = text.state.fork(length)
        held = {at: worth for at, worth in text.checkpoints.items() if at <= len(state.tokens)}
        return CachedText(state, self._drafting.fork(text.memories), held, text.reply_start, text.used)

    def replace(self, slot: Slot, text: CachedText) -> None:
        """Put a restored text in a free slot."""
        slot.take(text)
        self._fit(slot, text.checkpoints)

    def erase(self, slot: Slot) -> int:
        """Returns how many tokens it held. Earlier turns of its text that were parked go too."""
        held = slot.state
        self.parked = [
            text
            for text in self.parked
            if not text.continued_by(text.state.shared_with(held.tokens, held.images))
        ]
        slot.forget()
        return len(held.tokens)

    def _require_memory(self, slot: Slot, request: Request) -> bool:
        """Returns whether there is room to keep the slot's text as well."""
        token_bytes, length = self._model.cache_bytes_per_token, len(request.prompt)
        if length * token_bytes <= 1 << 26 or length * token_bytes <= available_memory():
            return True
        growth = (length - len(slot.state.tokens)) * token_bytes
        if growth > (free := available_memory()) + self.used_bytes:
            raise SpecError(
                f"the prompt needs {byte_size(growth)} of memory, but only {byte_size(free)} is available; "
                "shorten it or close other programs"
            )
        self._trim(self.used_bytes + free - growth)
        return False

    def _begin(self, slot: Slot, request: Request) -> None:
        prompt, limits = request.prompt, self.limits
        slot.state.images = request.places
        starts = checkpoints.message_starts(prompt, self._model.vocabulary)
        slot.reply_start = checkpoints.reply_start(prompt, starts)
        # If a drafter fails here, the slot keeps no half-made memory.
        memories, slot.memories = slot.memories, {}
        self._drafting.begin(memories, prompt)
        slot.memories = memories
        for memory in slot.model_memories().values():
            memory.images = request.places
        step = max(limits.checkpoint_min_step, len(prompt) // (2 * limits.ctx_checkpoints + 1))
        images, resumed = [place.start for place in request.places], len(slot.state.tokens)
        self._fit(slot, checkpoints.plan(len(prompt), starts, images, slot.checkpoints, resumed, step))

    def _fit(self, slot: Slot, wanted: checkpoints.Checkpoints) -> None:
        self._requests += 1
        slot.used, most = self._requests, 0
        if size := sum(state.snapshot_bytes for state in slot.states()):
            # One text leaves half of the budget to the others, unless its pinned checkpoints need more.
            pinned = sum(worth == checkpoints.PINNED for worth in wanted.values())
            fitting = self.budget / size
            most = int(min(self.limits.ctx_checkpoints, fitting, max(fitting / 2, pinned)))
        slot.set_checkpoints(checkpoints.thinned(wanted, most) if most else {})
        if len(self.parked) > MAX_PARKED:
            self.parked.remove(
                min(self.parked, key=lambda text: len(text.state.tokens) / (self._requests + 1 - text.used))
            )
        self._trim(self.budget)

    def _trim(self, budget: float) -> None:
        """The text that was used longest ago gives up its checkpoints, and if it is parked, itself."""
        while self.used_bytes > budget:
            holders = [*self.parked, *(slot for slot in self._slots if slot.checkpoints)]
            if not (text := min(holders, key=lambda each: each.used, default=None)):
                return
            if text in self.parked and set(text.checkpoints.values()) <= {checkpoints.PINNED}:
                self.parked.remove(text)
            else:
                text.set_checkpoints(checkpoints.thinned(text.checkpoints, len(text.checkpoints) - 1))

    def _report(self, generation: Generation, closest: _Match, reused: int) -> None:
        request, numbers = generation.request, generation.statistics
        numbers.matched_tokens, numbers.cached_tokens = closest.shared, reused
        numbers.prompt_tokens = len(request.prompt) - reused
        numbers.cache_reason = self._why_not_matched(request, closest)
        if reused < min(closest.shared, len(request.prompt) - 1):
            numbers.cache_reason += f"; {self._why_not_restored(closest.text, reused)}"

    def _why_not_matched(self, request: Request, closest: _Match) -> str:
        state, shared = closest.text.state, closest.shared
        if not request.cache_prompt:
            return "cache_prompt is off"
        if shared == len(request.prompt):
            return "the whole prompt was cached, but its last token is always computed"
        if not state.tokens:
            return "nothing was cached"
        if shared == len(state.tokens):
            return "the rest of the prompt is new"
        if shared == state.dropped_at:
            return f"the context was shifted after token {shared}"
        if (
            shared == first_difference(state.images, request.places)
            and state.tokens[shared] == request.prompt[shared]
        ):
            return f"the image at token {shared} has changed"
        # The cached side is never quoted: it may be another user's.
        pieces = (
            self._model.vocabulary.piece(token, special=True) for token in request.prompt[shared : shared + 8]
        )
        quoted = repr(b"".join(pieces).decode(errors="replace")[:40])
        where = ", in the last reply" if 0 < closest.text.reply_start <= shared else ""
        return f"the prompt differs from the cached text at token {shared}{where}, where it has {quoted}"

    def _why_not_restored(self, text: CachedText, reused: int) -> str:
        what = "recurrent state" if text.state.recurrent else "a sliding window"
        start, size = f"{what} goes back only to a checkpoint, and", text.state.snapshot_bytes
        if not self.limits.ctx_checkpoints:
            return f"{start} --ctx-checkpoints is 0"
        if size > self.budget:
            return f"{start} one needs {byte_size(size)}, which is more than --cache-ram"
        return f"{start} the nearest is at token {reused}" if reused else f"{start} none was kept before that"


def _closeness(match: _Match) -> tuple[int, bool, bool]:
    held = len(match.text.state.tokens)
    return match.shared, held > 0, held == match.shared
