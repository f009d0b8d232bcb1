"""Grows a tree from an assistant. Every node stands at the root's position, and sees the text before it."""

from collections.abc import Sequence
from typing import cast

from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import DraftJob
from spec.drafters.heads.drafter import HeadDrafter, States
from spec.drafters.model_drafter import ModelMemory
from spec.drafters.tap_ring import TapRing, gathered
from spec.kernels.backend import Cache
from spec.kernels.stored import Floats
from spec.target.state import SequenceState
from spec.target.taps import Taps


class _NoCache:
    """All that an empty state asks of its cache."""

    seat_bytes = ()

    def keep(self, first: int, path: Sequence[int], /) -> None:
        pass

    def fork(self, seats: int, /) -> "_NoCache":
        return self


class AssistantDrafter(HeadDrafter):
    """It remembers only the states of the target's last pass, so it never has text to catch up on."""

    reads_target = True

    def new_memory(self) -> ModelMemory:
        return ModelMemory(SequenceState(cast(Cache, _NoCache())), self._fingerprint)

    def receive(self, memory: ModelMemory, first: int, taps: Taps | Floats) -> None:
        memory.ring = TapRing()
        super().receive(memory, first, taps)

    def catch_up(self, memory: ModelMemory, tokens: Sequence[int], window: int) -> int:
        return 0

    def propose(self, job: DraftJob) -> None:
        shortlist, states = self.network.output.shortlist_for(each.tokens for each in job.drafts), States()
        for step in job.steps:
            rows, inputs, spans = [], [], []
            for draft, nodes in step:
                ring, parents, root = draft.memory.ring, draft.tree.parents, len(draft.tokens) - 1
                # After a context shift, the state before the root comes with the next pass.
                if draft.target_state and ring.start < root == ring.end:
                    (last,) = ring.rows(root - 1, root)
                    inputs += [last if node == ROOT else states[id(draft), parents[node]] for node in nodes]
                    spans.append(draft.target_state.span([0] * len(nodes), [-1] * len(nodes)))
                    rows += [(draft, node) for node in nodes]
            if not rows:
                return
            tokens = [draft.tree.tokens[node] for draft, node in rows]
            logits, outputs = self.network.step(
                tokens, gathered(inputs), spans, range(len(rows)), True, shortlist
            )
            for row, ((draft, node), values) in enumerate(zip(rows, logits, strict=True)):
                states[id(draft), node] = outputs, row
                draft.offer_logits(node, values)
