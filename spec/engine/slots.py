"""A slot holds one sequence's state, and keeps it afterwards in case the next prompt starts the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spec.engine.generation import Generation
from spec.target.state import SequenceState, common_prefix

# A slot that shares less of a prompt than this is no better a choice than the longest unused.
DEFAULT_SIMILARITY = 0.1
# Ends of replies and of templates, which the next turn of the same chat may write differently.
_SLACK_TOKENS = 16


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

    def forget(self) -> None:
        self.state, self.memories = self.state.fork(0), {}


def choose_slot(slots: Sequence[Slot], prompt: Sequence[int], similarity: float) -> Slot | None:
    """A free slot whose text the prompt continues; otherwise the one that was used longest ago.

    A prefix can be borrowed from any slot, so it is no reason to overwrite the rest of that slot's text.
    """

    def merit(slot: Slot) -> tuple[int, bool, float]:
        held, shared = len(slot.state.tokens), common_prefix(slot.state.tokens, prompt)
        continues = 0 < similarity * len(prompt) <= shared and held - shared <= max(_SLACK_TOKENS, held // 4)
        return shared if continues else 0, not held, -slot.started

    return max((slot for slot in slots if not slot.busy), key=merit, default=None)


def best_donor(slots: Sequence[Slot], prompt: Sequence[int], known: int) -> tuple[Slot, int] | None:
    """The slot that holds the most of `prompt`, and how much, if that is over `known` tokens."""
    likely = (
        slot for slot in slots if list(prompt[known : known + 1]) == slot.state.tokens[known : known + 1]
    )
    donors = [
        (slot, shared) for slot in likely if (shared := common_prefix(slot.state.tokens, prompt)) > known
    ]
    return max(donors, key=lambda pair: pair[1], default=None)
