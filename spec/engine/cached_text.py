"""All that the target and the drafters know of one text."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from spec.drafters.model_drafter import ModelMemory
from spec.engine.checkpoints import Checkpoints
from spec.target.state import SequenceState

# For the lists of tokens and the n-gram index.
_BOOKKEEPING_BYTES_PER_TOKEN = 512
_PAGE_TOKENS = 64  # a cache grows by so many


@dataclass(eq=False)
class CachedText:
    state: SequenceState
    memories: dict[str, Any] = field(default_factory=dict)  # by drafter
    checkpoints: Checkpoints = field(default_factory=dict)  # those past the state's end are still to come
    reply_start: int = 0  # a prompt that shares this much makes the rest obsolete
    used: int = 0  # the number of the latest request that it served

    def take(self, other: "CachedText") -> None:
        for each in fields(CachedText):
            setattr(self, each.name, getattr(other, each.name))

    def model_memories(self) -> dict[str, ModelMemory]:
        return {name: each for name, each in self.memories.items() if isinstance(each, ModelMemory)}

    def states(self) -> Iterator[SequenceState]:
        yield self.state
        yield from (memory.state for memory in self.model_memories().values())

    def set_checkpoints(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self.state.mark(checkpoints)
        for memory in self.model_memories().values():
            memory.mark(checkpoints)

    def continued_by(self, shared: int) -> bool:
        """Whether a prompt that shares so much of this text could replace it at no loss."""
        return shared >= min(self.reply_start, self.state.exact_length)

    def checkpoint_bytes(self) -> dict[object, int]:
        """Its checkpoints' sizes by snapshot, since texts share those. The ones still to come count too."""
        sizes: dict[object, int] = {}
        for state in self.states():
            size, coming = state.snapshot_bytes, sum(at > len(state.tokens) for at in state.marks)
            sizes |= dict.fromkeys(map(id, state.snapshots.values()), size) | {
                state: coming * size + state.marked_bytes
            }
        return sizes

    def own_bytes(self) -> int:
        """Its size without the checkpoints."""
        total = len(self.state.tokens) * _BOOKKEEPING_BYTES_PER_TOKEN
        total += sum(memory.ring.nbytes for memory in self.model_memories().values())
        for state in self.states():
            total += (len(state.tokens) + 2 * _PAGE_TOKENS) * state.token_bytes + state.snapshot_bytes
        return total
