"""A slot holds one sequence's state, and keeps it afterwards in case the next prompt starts the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from spec.engine.cached_text import CachedText
from spec.engine.generation import Generation, Request

# A slot that shares less of a prompt than this is no better a choice than the longest unused.
DEFAULT_SIMILARITY = 0.1
# Ends of replies and of templates, which the next turn of the same chat may write differently.
_SLACK_TOKENS = 16


@dataclass(eq=False, kw_only=True)
class Slot(CachedText):
    index: int
    generation: Generation | None = None  # the latest
    started: float = 0.0  # when its present phase began: reading the prompt, or decoding

    @property
    def busy(self) -> bool:
        return self.generation is not None and self.generation.finish_reason is None

    def forget(self) -> None:
        self.take(CachedText(self.state.fork(0), used=self.used))


def choose_slot(slots: Sequence[Slot], request: Request, similarity: float) -> Slot | None:
    """A free slot whose text the prompt continues; otherwise the one that was used longest ago.

    A prefix can be borrowed from any slot, so it is no reason to overwrite the rest of that slot's text.
    """
    length = len(request.prompt)

    def merit(slot: Slot) -> tuple[int, bool, int]:
        held, shared = len(slot.state.tokens), slot.state.shared_with(request.prompt, request.places)
        restorable = slot.state.restorable(min(shared, length - 1))
        continues = slot.continued_by(shared) or held - shared <= max(_SLACK_TOKENS, held // 4)
        return restorable if continues and 0 < similarity * length <= restorable else 0, not held, -slot.used

    return max((slot for slot in slots if not slot.busy), key=merit, default=None)
