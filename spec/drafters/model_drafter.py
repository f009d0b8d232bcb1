"""What the drafters that run a model share. The prompt cache checkpoints, counts and saves their memory."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from spec.drafters.drafter import DOCTOR, Drafter
from spec.drafters.tap_ring import TapRing
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes
from spec.kernels.stored import Floats
from spec.target.architectures.parts.config import Config
from spec.target.files.model_file import ModelFile, fingerprint
from spec.target.state import SequenceState
from spec.target.taps import Taps
from spec.target.vision.places import ImagePlace


@dataclass
class ModelMemory:
    state: SequenceState
    identity: str  # of the weights and the cache's type
    skipped: int = 0  # the state holds the text from this position on
    ring: TapRing = field(default_factory=TapRing)
    checkpoints: Collection[int] = ()  # positions in the text
    images: Sequence[ImagePlace] = ()  # of the present request
    rows: dict[int, int] = field(default_factory=dict)  # this round's nodes -> pending rows

    @property
    def position(self) -> int:
        return self.skipped + len(self.state.tokens)

    def mark(self, checkpoints: Collection[int]) -> None:
        self.checkpoints = checkpoints
        self.state.mark([at - self.skipped for at in checkpoints if at > self.skipped])

    def restart(self, start: int) -> None:
        self.state.truncate(0)
        self.skipped = start
        self.mark(self.checkpoints)


class ModelDrafter(Drafter):
    advice = DOCTOR
    max_depth: int | None = None  # of a draft, if its network has a limit

    def __init__(self, file: ModelFile, config: Config, backend: Backend, cache_types: CacheTypes) -> None:
        self.file, self.cache_types = file, cache_types
        self._backend, self._config, self._fingerprint = backend, config, fingerprint(file)

    def with_cache(self, cache_types: CacheTypes) -> Self:
        """A drafter on the same weights."""
        other = copy.copy(self)
        other.cache_types = cache_types
        return other

    def new_memory(self) -> ModelMemory:
        state = SequenceState.empty(self._backend, self._config, self.cache_types)
        return ModelMemory(state, f"{self._fingerprint} {self._backend.cache_format(self.cache_types)}")

    def fork(self, memory: ModelMemory) -> ModelMemory:
        return replace(memory, state=memory.state.fork(len(memory.state.tokens)), ring=memory.ring.copy())


class TappingDrafter(ModelDrafter):
    """Its cache has a row for each position whose taps it has read."""

    takes_handles = True

    def receive(self, memory: ModelMemory, first: int, taps: Taps | Floats) -> None:
        if first < memory.position:
            memory.skipped = min(memory.skipped, first)
            memory.state.truncate(first - memory.skipped)
        memory.ring.write(first, taps)
