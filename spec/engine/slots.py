"""A slot holds one sequence's state, and keeps it afterwards in case the next prompt starts the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spec.engine.generation import Generation
from spec.target.state import SequenceState, common_prefix

# A slot that shares less of a prompt than this is no better a choice than the longest unused.
_LEAST_SIMILARITY = 0.1


@dataclass(eq=False)
class Slot:
    index: int
    state: SequenceState
    memories: dict[str, Any] = field(default_factory=dict)  # by drafter
    generation: Generation | None = None  # the latest
    started: float = 0.0  # when its present phase began: reading the prompt, or decoding

    @property
    def busy(self) -> bool:
        return self.generation is not None and self.generation.finish_reason is None


def choose_slot(slots: Sequence[Slot], prompt: Sequence[int]) -> Slot | None:
    def merit(slot: Slot) -> tuple[int, float]:
        shared = common_prefix(slot.state.tokens, prompt)
        return shared if shared >= _LEAST_SIMILARITY * len(prompt) else 0, -slot.started

    return max((slot for slot in slots if not slot.busy), key=merit, default=None)
