"""MTP as a kind of drafter. Its file has the target's metadata, and the blocks after the target's last."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from spec.drafters.draft_model import require_same_vocabulary
from spec.drafters.heads.drafter import HeadDrafter
from spec.drafters.heads.kind import HeadKind, Mistake
from spec.drafters.heads.weights import HeadWeights
from spec.drafters.mtp.faults import mistakes
from spec.drafters.mtp.network import MtpNetwork
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config, impossible
from spec.target.architectures.registry import architecture_of, config_of
from spec.target.conversion.shipped_head import READS_NORMED, blocks_of, first_block, is_head
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model
from spec.target.tokenizer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# A side file's token_embd and output are copies of the target's, and are not loaded.
_OWN_TABLES = {
    "blk.0.nextn.embed_tokens.weight": "token_embd.weight",
    "blk.0.nextn.shared_head_head.weight": "output.weight",
    "blk.0.nextn.shared_head_norm.weight": "output_norm.weight",
}
_TOKENS = "tokenizer.ggml.tokens"


class MtpKind(HeadKind):
    name = "mtp"
    aliases = ("draft-mtp",)
    description = "an MTP head"
    file_prefixes = ("mtp",)
    comes_with_models = True
    suspects = (
        "check that the model was not fine-tuned without its head, and that a side file is this model's"
    )

    def owns_checkpoint(self, config: Settings) -> bool:
        return False  # a checkpoint holds its head beside the model

    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile:
        raise SpecError(f"{checkpoint.name} is not a head alone; name it with -m")

    def owns(self, file: ModelFile) -> bool:
        return is_head(file)

    def from_gguf(self, file: ModelFile) -> ModelFile:
        with contextlib.suppress(SpecError):
            return architecture_of(file).standardised(file)
        return file

    def config(self, file: ModelFile) -> Config:
        """Its layer has attention, also in a hybrid."""
        if not (config := config_of(file)).caches:
            raise impossible(file.name, "has no layer with attention")
        return replace(config, stores=(config.caches[-1],))

    def as_wired(self, file: ModelFile) -> ModelFile:
        shared = ("output_norm.weight", "rope_freqs.weight")
        tensors, block = {n: t for n, t in file.tensors.items() if n in shared}, f"blk.{first_block(file)}."
        for name, tensor in file.tensors.items():
            if name.startswith(block):
                renumbered = f"blk.0.{name.removeprefix(block)}"
                tensors[_OWN_TABLES.get(renumbered, renumbered)] = tensor
        return replace(file, tensors=tensors)

    def network(self, weights: HeadWeights, target: Model | None = None) -> MtpNetwork:
        return MtpNetwork(weights, target)

    def taps(self, file: ModelFile) -> Sequence[int]:
        """The final norm counts as the layer after the target's last, as the head's block does."""
        return (first_block(file) - (not file.metadata.flag(f"{file.architecture}.{READS_NORMED}", True)),)

    def require_fit(self, file: ModelFile, target: ModelFile) -> None:
        ours, theirs = self.config(file), config_of(target)
        for what, own, wanted in (
            ("architecture", file.architecture, target.architecture),
            ("width", ours.width, theirs.width),
            ("number of layers", first_block(file), theirs.layers),
        ):
            if own != wanted:
                raise SpecError(
                    f"{file.name} was not made for {target.name}: its model's {what} is {own}, and the "
                    f"target's {wanted}; choose the head that came with this target, or leave out -md"
                )
        if file.metadata.values[_TOKENS] is not target.metadata.values[_TOKENS]:
            require_same_vocabulary(Vocabulary(target.metadata), Vocabulary(file.metadata), file.name)

    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> HeadDrafter:
        if (layers := len({*blocks_of(file).values()})) > 1:
            log.warning("%s has %d layers; the first drafts at every depth", file.name, layers)
        return super().build(file, target, cache_types, backend)

    def describe_fit(self, drafter: HeadDrafter, target: Model) -> str:
        return (
            f"{self.description}; the vocabulary of {len(target.vocabulary)} tokens, the width "
            f"{target.config.width} and the {target.config.layers} layers before it fit the target"
        )

    def mistakes(self, drafter: HeadDrafter, target: Model) -> Iterator[Mistake]:
        return mistakes(drafter.file)


KIND = MtpKind()
