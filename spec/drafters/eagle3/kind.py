"""EAGLE-3 as a kind of drafter."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from spec.drafters.eagle3 import layouts
from spec.drafters.eagle3.faults import mistakes
from spec.drafters.eagle3.fit import require_made_for
from spec.drafters.eagle3.header import EAGLE3, Variant, head_config, named_taps, usual_taps, with_taps
from spec.drafters.eagle3.network import Eagle3Network
from spec.drafters.eagle3.training.recipe import UnrolledRecipe
from spec.drafters.heads.drafter import HeadDrafter
from spec.drafters.heads.kind import HeadKind, Mistake
from spec.drafters.heads.weights import HeadWeights
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes
from spec.target.architectures.parts.config import MOST_LAYERS, Config
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model

if TYPE_CHECKING:
    from spec.drafters.learning import Training


class Eagle3Kind(HeadKind):
    name = EAGLE3
    aliases = ("draft-eagle3",)
    description = "an EAGLE-3 head"
    file_prefixes = (EAGLE3,)
    suspects = (
        "check that it was trained for this very model, on such text, and on the layers that its file names"
    )
    recipe = UnrolledRecipe

    def owns_checkpoint(self, config: Settings) -> bool:
        return layouts.is_eagle3_config(config)

    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile:
        return layouts.read_checkpoint(checkpoint)

    def owns(self, file: ModelFile) -> bool:
        return str(file.metadata.values.get("general.architecture")) == EAGLE3

    def config(self, file: ModelFile) -> Config:
        return head_config(file)

    def network(self, weights: HeadWeights, target: Model | None = None) -> Eagle3Network:
        return Eagle3Network(weights, target)

    def taps(self, file: ModelFile) -> Sequence[int]:
        """If the file names none, only their number is right until `build` has the target."""
        return named_taps(file) or usual_taps(MOST_LAYERS)

    def target_width(self, file: ModelFile) -> int:
        return Variant.of(file).target_width

    def require_fit(self, file: ModelFile, target: ModelFile) -> None:
        require_made_for(target, file)

    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> HeadDrafter:
        return super().build(with_taps(file, target.config.layers), target, cache_types, backend)

    def describe_fit(self, drafter: HeadDrafter, target: Model) -> str:
        table = drafter.file.tensors.get("d2t")
        return (
            f"{self.description} that drafts {table.size if table else 'all'} of the "
            f"{len(target.vocabulary)} tokens; the vocabulary, the width {target.config.width} and the taps "
            f"{list(drafter.taps)} fit the target"
        )

    def mistakes(self, drafter: HeadDrafter, target: Model) -> Iterator[Mistake]:
        return mistakes(drafter.file, tuple(drafter.taps), target.config.layers)

    def training(self) -> "Training":
        from spec.drafters.eagle3.training import export, network, objective
        from spec.drafters.learning import Training

        return Training(network.Network, objective.start, export.export)


KIND = Eagle3Kind()
