"""Drafts with a small language model that shares the target's vocabulary."""

from collections.abc import Sequence

from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import Draft, DraftJob
from spec.drafters.kind import DrafterKind
from spec.drafters.model_drafter import ModelDrafter, ModelMemory
from spec.drafters.window import restart_point
from spec.kernels.backend import Backend
from spec.kernels.operations import CacheTypes, Operation
from spec.kernels.stored import row_bytes
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config
from spec.target.architectures.registry import config_of
from spec.target.conversion.hf_folder import read_model
from spec.target.conversion.variants import standardised
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model, Segment, operations_of
from spec.target.placement.sizes import DrafterSizes
from spec.target.tokenizer.vocabulary import Vocabulary

# This many missed tokens ride along with the first step, which is cheaper than a pass of their own.
_RIDING_TOKENS = 12
_ROWS_PER_PASS = 256
_USUAL_STEP_ROWS = 16


def require_same_vocabulary(target: Vocabulary, draft: Vocabulary, draft_name: str) -> None:
    if difference := target.first_difference(draft):
        token, ours, theirs = difference
        wanted, found = ("missing" if text is None else f"{text!r:.40}" for text in (ours, theirs))
        raise SpecError(
            f"{draft_name} cannot draft for this target: token {token} is {wanted} in the target, but "
            f"{found} in the drafter; choose a drafter from the target's family, or leave out -md"
        )


class DraftModel(ModelDrafter):
    name = "draft"

    def __init__(self, model: Model, target: Vocabulary) -> None:
        require_same_vocabulary(target, model.vocabulary, model.file.name)
        super().__init__(model.file, model.config, model.backend, model.cache_types)
        self.model = model

    def begin(self, memory: ModelMemory | None, prompt: Sequence[int]) -> ModelMemory:
        if memory is None:
            return self.new_memory()
        memory.state.truncate(memory.state.shared_with(prompt[memory.skipped :]))
        if not memory.state.tokens:
            memory.restart(0)
        return memory

    def catch_up(self, memory: ModelMemory, tokens: Sequence[int], window: int) -> int:
        state, limit = memory.state, self.model.config.context_length
        # The root stays out of the state: the first step needs its logits.
        end = min(len(tokens) - 1, memory.position + state.pending)
        state.commit(state.follow(tokens[memory.position : end]))
        if (start := restart_point(memory.skipped, memory.position, len(tokens), window, limit)) is not None:
            memory.restart(start)

        missed = tokens[memory.position : -1]
        if len(missed) <= _RIDING_TOKENS:
            return 0
        for first in range(0, len(missed), _ROWS_PER_PASS):
            self.model.score([Segment(state, missed[first : first + _ROWS_PER_PASS], scored=0, certain=True)])
        return len(missed)

    def propose(self, job: DraftJob) -> None:
        for step in job.steps:
            outputs = self.model.score([_segment(draft, nodes) for draft, nodes in step])
            for (draft, nodes), output in zip(step, outputs, strict=True):
                for node, row in zip(nodes, output.scores, strict=True):
                    draft.offer_logits(node, row)


def _segment(draft: Draft, nodes: list[int]) -> Segment:
    """Drafted rows stay pending, so that the accepted ones can be committed rather than read again."""
    memory, tree = draft.memory, draft.tree
    tokens: list[int] = []
    parents: list[int] = []
    if nodes[0] == ROOT:
        tokens += draft.tokens[memory.position : -1]
        draft.riders = len(tokens)
        parents += range(-1, len(tokens) - 1)
        memory.rows = {tree.parents[ROOT]: len(tokens) - 1}
    for node in nodes:
        memory.rows[node] = memory.state.pending + len(tokens)
        tokens.append(tree.tokens[node])
        parents.append(memory.rows[tree.parents[node]])
    return Segment(memory.state, tokens, parents, scored=len(nodes))


class DraftModelKind(DrafterKind[DraftModel]):
    name = DraftModel.name
    aliases = ("draft-simple",)
    description = "a draft model"
    runs_alone = True
    suspects = (
        "check that it is from the target's family, is tuned for the same chat format, and is undamaged"
    )

    def owns_checkpoint(self, config: Settings) -> bool:
        return True

    def from_checkpoint(self, checkpoint: Checkpoint) -> ModelFile:
        return read_model(checkpoint)

    def owns(self, file: ModelFile) -> bool:
        return True

    def from_gguf(self, file: ModelFile) -> ModelFile:
        return standardised(file)

    def config(self, file: ModelFile) -> Config:
        return config_of(file)

    def operations(self, file: ModelFile) -> list[Operation]:
        return operations_of(file)

    def require_fit(self, file: ModelFile, target: ModelFile) -> None:
        require_same_vocabulary(Vocabulary(target.metadata), Vocabulary(file.metadata), file.name)

    def sizes(self, file: ModelFile, cache_types: CacheTypes) -> DrafterSizes:
        return super().sizes(file, cache_types)._replace(graph_rows=_USUAL_STEP_ROWS)

    def host_bytes(self, file: ModelFile, backend: Backend) -> int:
        # It has a 4-bit copy of its head, which has the embedding's shape.
        return super().host_bytes(file, backend) + row_bytes("Q4_0", file.tensors["token_embd.weight"].size)

    def build(self, file: ModelFile, target: Model, cache_types: CacheTypes, backend: Backend) -> DraftModel:
        return DraftModel(Model(file, backend, cache_types, drafts=True), target.vocabulary)

    def describe_fit(self, drafter: DraftModel, target: Model) -> str:
        return f"{self.description}; the vocabulary of {len(target.vocabulary)} tokens is the target's"


KIND = DraftModelKind()
