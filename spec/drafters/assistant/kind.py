"""An assistant as a kind of drafter."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from spec.drafters.assistant import header
from spec.drafters.assistant.drafter import AssistantDrafter
from spec.drafters.assistant.network import AssistantNetwork
from spec.drafters.draft_model import require_same_vocabulary
from spec.drafters.heads.drafter import HeadDrafter
from spec.drafters.heads.kind import HeadKind, Mistake, halves_swapped
from spec.drafters.heads.weights import HeadWeights
from spec.kernels.backend import Backend
from spec.kernels.operations import F16_CACHE, CacheTypes
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model
from spec.target.placement.sizes import DrafterSizes
from spec.target.tokenizer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_TAP = "target_tap"  # our own key, set once there is a target


class AssistantKind(HeadKind):
    name = "assistant"
    serves_as = ("mtp",)  # as in llama.cpp and ik_llama.cpp
    description = "an assistant"
    suspects = "check that it came with this very model, and that the model was not fine-tuned without it"
    drafter_type = AssistantDrafter

    def owns_checkpoint(self, config: Settings) -> bool:
        return str(config.values.get("model_type")).endswith(header.CHECKPOINT_SUFFIX)

    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile:
        return header.from_checkpoint(checkpoint)

    def owns(self, file: ModelFile) -> bool:
        return str(file.metadata.values.get("general.architecture")).endswith(
            (header.SUFFIX, header.IK_SUFFIX)
        )

    def from_gguf(self, file: ModelFile) -> ModelFile:
        with contextlib.suppress(SpecError):
            return header.from_gguf(file)
        return file

    def as_wired(self, file: ModelFile) -> ModelFile:
        return header.as_model(file)

    def config(self, file: ModelFile) -> Config:
        return header.config_for(self.as_wired(file))

    def network(self, weights: HeadWeights, target: Model | None = None) -> AssistantNetwork:
        return AssistantNetwork(weights, target)

    def taps(self, file: ModelFile) -> Sequence[int]:
        return (file.metadata.integer(f"{file.architecture}.{_TAP}", 0, least=0),)

    def target_width(self, file: ModelFile) -> int:
        return header.target_width(file)

    def sizes(self, file: ModelFile, cache_types: CacheTypes) -> DrafterSizes:
        return super().sizes(file, cache_types)._replace(tap_tokens=2048)  # of one pass

    def require_fit(self, file: ModelFile, target: ModelFile) -> None:
        model, width = self.as_wired(file), target.metadata.integer(f"{target.architecture}.embedding_length")
        for what, own, wanted in (
            ("architecture", model.architecture, target.architecture),
            ("width", self.target_width(file), width),
        ):
            if own != wanted:
                raise SpecError(
                    f"{file.name} was not made for {target.name}: its model's {what} is {own}, and the "
                    f"target's {wanted}; choose the assistant that came with this target, or leave out -md"
                )
        header.config_for(model, target)
        require_same_vocabulary(Vocabulary(target.metadata), Vocabulary(file.metadata), file.name)

    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> HeadDrafter:
        if cache_types != F16_CACHE:
            log.warning("-ctkd and -ctvd have no effect on %s, which reads the target's cache", file.name)
        # The final norm counts as the layer after the last.
        return super().build(file.changed({_TAP: target.config.layers}), target, cache_types, backend)

    def describe_fit(self, drafter: HeadDrafter, target: Model) -> str:
        return (
            f"{self.description}; the vocabulary of {len(target.vocabulary)} tokens, the width "
            f"{target.config.width} and the key heads that it reads fit the target"
        )

    def mistakes(self, drafter: HeadDrafter, target: Model) -> Iterator[Mistake]:
        yield halves_swapped(drafter.file, "nextn.pre_projection.weight")


KIND = AssistantKind()
