"""DFlash as a kind of drafter."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from spec.drafters.dflash import layouts
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.dflash.fit import require_made_for
from spec.drafters.dflash.header import BlockSettings, block_config
from spec.drafters.dflash.network import block_operations
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.kind import DrafterKind, Fault
from spec.drafters.tap_ring import ring_tokens
from spec.drafters.token_table import other_readings
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes, Operation
from spec.target.architectures.parts.config import Config
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model
from spec.target.placement.sizes import DrafterSizes

if TYPE_CHECKING:
    from spec.drafters.learning import Training


class DFlashKind(DrafterKind[DFlashDrafter]):
    name = DFlashDrafter.name
    aliases = ("draft-dflash", "draft-dspark")
    description = "a DFlash drafter"
    file_prefixes = ("dflash", "dspark")
    suspects = (
        "check that it was trained for this very model, not another size or fine-tune, and on such text"
    )
    recipe = BlockRecipe

    def owns_checkpoint(self, config: Settings) -> bool:
        return layouts.is_dflash_config(config)

    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile:
        return layouts.read_checkpoint(checkpoint)

    def owns(self, file: ModelFile) -> bool:
        return layouts.is_dflash_file(file)

    def from_gguf(self, file: ModelFile) -> ModelFile:
        return layouts.translate_gguf(file)

    def config(self, file: ModelFile) -> Config:
        return block_config(file)

    def operations(self, file: ModelFile) -> list[Operation]:
        return block_operations(file)

    def require_fit(self, file: ModelFile, target: ModelFile) -> None:
        require_made_for(target, file)

    def sizes(self, file: ModelFile, cache_types: CacheTypes) -> DrafterSizes:
        sizes, settings = super().sizes(file, cache_types), BlockSettings.of(file)
        row = 4 * len(settings.taps) * sizes.sizes.config.width
        return sizes._replace(
            graph_rows=settings.size, borrows=True, tap_bytes=row, tap_tokens=ring_tokens(row)
        )

    def build(
        self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend
    ) -> DFlashDrafter:
        return DFlashDrafter(file, target, cache_types, backend)

    def describe_fit(self, drafter: DFlashDrafter, target: Model) -> str:
        settings = drafter.network.settings
        return (
            f"{self.description} with blocks of {settings.size}; the vocabulary of {len(target.vocabulary)} "
            f"tokens, the width {target.config.width}, the taps {list(settings.taps)} and the mask token "
            f"{settings.mask_token} fit the target"
        )

    def faults(self, drafter: DFlashDrafter, target: Model) -> Iterator[Fault]:
        for shift, side in ((-1, "lower"), (1, "higher")):
            taps = [tap + shift for tap in drafter.taps]
            if all(0 <= tap <= target.config.layers for tap in taps):
                yield Fault(
                    f"taps one {side}",
                    f"its taps are off by one; set target_layer_ids to {taps}, "
                    f"which llama.cpp's GGUF stores as target_layers {[tap + 1 for tap in taps]}, "
                    f"and vLLM's speculators likewise as {layouts.SPECULATOR_TAPS}",
                    drafter.changed(taps=tuple(taps)),
                )
        for change, cure, ids in other_readings(drafter.file, drafter.network.config.vocabulary_rows):
            yield Fault(change, cure, drafter.changed(ids))
        if (settings := drafter.network.settings).size > 1:
            predicted = "their own position" if settings.from_anchor else "the next position"
            yield Fault(
                "the other row convention",
                f"its rows predict {predicted}, and its file says otherwise; "
                f"set sample_from_anchor to {str(not settings.from_anchor).lower()}",
                drafter.changed(from_anchor=not settings.from_anchor),
            )

    def training(self) -> "Training":
        from spec.drafters.dflash.training import export, network, objective
        from spec.drafters.learning import Training

        return Training(network.Network, objective.start, export.export)


KIND = DFlashKind()
