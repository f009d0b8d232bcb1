"""What the kinds of head have in common."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from spec.drafters.heads.drafter import HeadDrafter
from spec.drafters.heads.network import HeadNetwork
from spec.drafters.heads.weights import HeadWeights, Loaded
from spec.drafters.kind import DrafterKind, Fault
from spec.drafters.tap_ring import ring_tokens
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes, Operation
from spec.kernels.stored import StoredTensor
from spec.support.progress import progress_bar
from spec.target.architectures.parts.weights import dry_run, require_known_types, unwatched
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import swapped_halves
from spec.target.memory import note_widened_types
from spec.target.model import Model, require_kernels
from spec.target.placement.sizes import DrafterSizes, ModelSizes

_USUAL_STEP_ROWS = 16


class Mistake(NamedTuple):
    """Something that may be wrong with a head's file, and the keys and tensors that would put it right."""

    change: str
    cure: str
    keys: Mapping[str, Any]
    tensors: Mapping[str, StoredTensor]


def halves_swapped(file: ModelFile, name: str) -> Mistake:
    """Of the matrix that takes an embedding and a state side by side."""
    cure = f"the halves of {name} are swapped: the embedding's must come first; convert it again"
    return Mistake("swapped halves", cure, {}, {name: swapped_halves(file.tensors[name])})


class HeadKind(DrafterKind[HeadDrafter]):
    drafter_type = HeadDrafter

    @abstractmethod
    def network(self, weights: HeadWeights, target: Model | None = None) -> HeadNetwork: ...

    @abstractmethod
    def taps(self, file: ModelFile) -> Sequence[int]: ...

    @abstractmethod
    def mistakes(self, drafter: HeadDrafter, target: Model) -> Iterator[Mistake]: ...

    def target_width(self, file: ModelFile) -> int:
        return self.config(file).width

    def as_wired(self, file: ModelFile) -> ModelFile:
        """Just the tensors that the network takes, under its names. Its layer is `blk.0`."""
        return file

    def operations(self, file: ModelFile) -> list[Operation]:
        require_known_types(wired := self.as_wired(file))
        return dry_run(functools.partial(HeadWeights, wired, self.config(file)), self.network)

    def sizes(self, file: ModelFile, cache_types: CacheTypes) -> DrafterSizes:
        sizes = ModelSizes(self.as_wired(file), self.config(file), cache_types)
        row = 4 * len(self.taps(file)) * self.target_width(file)
        return DrafterSizes(sizes, _USUAL_STEP_ROWS, borrows=True, tap_bytes=row, tap_tokens=ring_tokens(row))

    def host_bytes(self, file: ModelFile, backend: Backend) -> int:
        return super().host_bytes(self.as_wired(file), backend)

    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> HeadDrafter:
        require_kernels(file.name, self.operations(file), backend)
        note_widened_types(wired := self.as_wired(file), backend)
        with progress_bar(f"Loading {file.name}", sum(t.nbytes for t in wired.tensors.values())) as advance:
            network = self.network(
                HeadWeights(wired, self.config(file), backend, advance, loaded := Loaded()), target
            )
        return self.drafter_type(self.name, file, network, self.taps(file), cache_types, loaded)

    def faults(self, drafter: HeadDrafter, target: Model) -> Iterator[Fault]:
        for change, cure, keys, tensors in self.mistakes(drafter, target):
            yield Fault(change, cure, self.changed(drafter, target, keys, tensors))

    def changed(
        self,
        drafter: HeadDrafter,
        target: Model,
        keys: Mapping[str, Any] | None = None,
        tensors: Mapping[str, StoredTensor] | None = None,
    ) -> HeadDrafter:
        """The drafter as it would be if its file had these keys and tensors."""
        file, loaded = drafter.file, drafter.loaded.copy()
        metadata = Settings(file.metadata.source, {**file.metadata.values, **(keys or {})})
        file = replace(file, metadata=metadata, tensors={**file.tensors, **(tensors or {})})
        weights = HeadWeights(
            self.as_wired(file), self.config(file), drafter.network.backend, unwatched, loaded
        )
        network = self.network(weights, target)
        return self.drafter_type(self.name, file, network, self.taps(file), drafter.cache_types, loaded)
