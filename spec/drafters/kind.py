"""All that the rest of the program may know of a kind of drafter that comes in a file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from spec.drafters.model_drafter import ModelDrafter
from spec.drafters.recipe import Recipe
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes, Operation
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model
from spec.target.placement.sizes import DrafterSizes, ModelSizes

if TYPE_CHECKING:
    from spec.drafters.learning import Training


Own = TypeVar("Own", bound=ModelDrafter)


class Fault(NamedTuple):
    """A known mistake in a drafter's file, for the doctor to try."""

    change: str
    cure: str  # the fault, and what to do about it
    mended: ModelDrafter


class DrafterKind(ABC, Generic[Own]):
    name: str  # as a speculation type
    aliases: Sequence[str] = ()  # what llama.cpp and its forks call that type
    serves_as: Sequence[str] = ()  # other kinds, whose speculation types take its files too
    description: str  # as in "this file is ..."
    file_prefixes: Sequence[str] = ()  # of its GGUFs, where they lie beside a model on the hub
    runs_alone = False  # its files are models, and so may be targets too
    comes_with_models = False  # within a model's file, or beside it on the hub; `auto` then uses it
    suspects: str  # what the doctor says to check, if it finds no cause
    recipe: type[Recipe] | None = None  # the settings of `spec train`, if it can be trained

    @property
    def types(self) -> set[str]:
        return {self.name, *self.serves_as}

    # Files. Every layout becomes a `ModelFile` in GGUF's names.

    @abstractmethod
    def owns_checkpoint(self, config: Settings) -> bool: ...

    @abstractmethod
    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile: ...

    @abstractmethod
    def owns(self, file: ModelFile) -> bool:
        """Whether a GGUF in any of its layouts, or a translated checkpoint, is of this kind."""

    def from_gguf(self, file: ModelFile) -> ModelFile:
        """Bring a file that it owns to one layout. A wrong header stays so, and fails a later check."""
        return file

    # Checks and sizes. These read headers only.

    @abstractmethod
    def config(self, file: ModelFile) -> Config: ...

    @abstractmethod
    def operations(self, file: ModelFile) -> list[Operation]:
        """What the file asks of a back end. Fails if it cannot run."""

    @abstractmethod
    def require_fit(self, file: ModelFile, target: ModelFile) -> None: ...

    def sizes(self, file: ModelFile, cache_types: CacheTypes) -> DrafterSizes:
        """What the planner counts."""
        return DrafterSizes(ModelSizes(file, self.config(file), cache_types))

    def host_bytes(self, file: ModelFile, backend: Backend) -> int:
        """The memory that its weights take on the CPU."""
        return sum(map(backend.memory_for, file.tensors.values()))

    # Running, diagnosing and training.

    @abstractmethod
    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> Own: ...

    @abstractmethod
    def describe_fit(self, drafter: Own, target: Model) -> str:
        """What `require_fit` has checked, in words."""

    def faults(self, drafter: Own, target: Model) -> Iterator[Fault]:
        return iter(())

    def training(self) -> "Training":
        """Needed with a `recipe`. It may import torch."""
        raise SpecError(f"spec cannot train {self.description}; choose another --kind")
