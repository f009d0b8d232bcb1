"""Drafts with a small language model that shares the target's vocabulary."""

from collections.abc import Sequence

from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import Draft, DraftJob
from spec.drafters.model_drafter import ModelDrafter, ModelMemory
from spec.drafters.window import restart_point
from spec.support.errors import SpecError
from spec.target.model import Model, Segment
from spec.target.tokenizer.vocabulary import Vocabulary

# This many missed tokens ride along with the first step, which is cheaper than a pass of their own.
_RIDING_TOKENS = 12
_ROWS_PER_PASS = 256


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
    suspects = (
        "check that it is from the target's family, is tuned for the same chat format, and is undamaged"
    )

    def __init__(self, model: Model, target: Vocabulary) -> None:
        require_same_vocabulary(target, model.vocabulary, model.file.name)
        super().__init__(model.file, model.backend, model.cache_types)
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
            self.model.forward(
                [Segment(state, missed[first : first + _ROWS_PER_PASS], scored=0, certain=True)]
            )
        return len(missed)

    def propose(self, job: DraftJob) -> None:
        for step in job.steps:
            all_logits = self.model.forward([_segment(draft, nodes) for draft, nodes in step])
            for (draft, nodes), logits in zip(step, all_logits, strict=True):
                for node, row in zip(nodes, logits, strict=True):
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
