"""Drafts a whole block in one pass, and grows a tree from its positions."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spec.drafters.dflash.fit import require_made_for
from spec.drafters.dflash.header import block_config
from spec.drafters.dflash.network import BlockNetwork, block_operations
from spec.drafters.dflash.output import Position
from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import Draft, DraftJob
from spec.drafters.model_drafter import ModelMemory, TappingDrafter
from spec.drafters.window import restart_point
from spec.kernels.backend import Backend
from spec.kernels.operations import F16_CACHE, CacheTypes
from spec.kernels.stored import Integers
from spec.support.progress import progress_bar
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile
from spec.target.memory import note_widened_types
from spec.target.model import Model, require_kernels

_ROWS_PER_INJECTION = 256
_MOST_NODES_PER_DEPTH = 8


class DFlashDrafter(TappingDrafter):
    name = "dflash"

    def __init__(
        self,
        file: ModelFile,
        target: Model,
        cache_types: CacheTypes = F16_CACHE,
        backend: Backend | None = None,
    ) -> None:
        """A `backend` of its own must be able to run the target's matrices."""
        backend = backend or target.backend
        require_kernels(file.name, block_operations(file), backend)
        require_made_for(target.file, file)
        note_widened_types(file, backend)
        super().__init__(file, config := block_config(file), backend, cache_types)
        with progress_bar(f"Loading {file.name}", sum(t.nbytes for t in file.tensors.values())) as advance:
            self.network = BlockNetwork(Weights(file, config, backend, advance), target)
        self.taps, self.max_depth = self.network.settings.taps, self.network.settings.depth

    def changed(self, token_ids: Integers | None = None, **settings: Any) -> "DFlashDrafter":
        """A drafter on the same weights, with other tokens for its output's rows, `taps` or `from_anchor`."""
        other = copy.copy(self)
        other.network = copy.copy(self.network)
        if token_ids is not None:
            other.network.output = copy.copy(self.network.output)
            other.network.output.name_rows(token_ids)
        other.network.settings = replace(self.network.settings, **settings)
        other.taps, other.max_depth = other.network.settings.taps, other.network.settings.depth
        return other

    def begin(self, memory: ModelMemory | None, prompt: Sequence[int]) -> ModelMemory:
        # What is left of an earlier text goes when the first taps come.
        return memory or self.new_memory()

    def catch_up(self, memory: ModelMemory, tokens: Sequence[int], window: int) -> int:
        # The last token is the anchor, which the target has not read yet.
        state, ring, length = memory.state, memory.ring, len(tokens) - 1
        limit = max(2, self.network.config.context_length - self.network.settings.size)
        if (
            start := restart_point(memory.skipped, memory.position, length, window, limit, ring.start)
        ) is not None:
            memory.restart(start)
        missed = length - memory.position
        for first in range(memory.position, length, _ROWS_PER_INJECTION):
            last = min(first + _ROWS_PER_INJECTION, length)
            span = state.span(tokens[first:last], None)
            self.network.inject(ring.gather(first, last), span)
            state.add(tokens[first:last], span, certain=True)
        # The last round's own tokens are part of every round's cost.
        return missed if missed > self.network.settings.size + 1 else 0

    def propose(self, job: DraftJob) -> None:
        network, drafts = self.network, job.drafts
        depth = network.settings.depth
        blocks = [network.block(draft.tokens[-1], min(depth, draft.tree.max_depth)) for draft in drafts]
        # The spans are never added to their states, so the next rows take the blocks' slots.
        spans = [draft.memory.state.span(block, None) for draft, block in zip(drafts, blocks, strict=True)]
        for draft, positions in zip(drafts, network(blocks, spans), strict=True):
            self._grow(draft, positions)

    def _grow(self, draft: Draft, positions: Sequence[Position]) -> None:
        """The likeliest nodes at each depth, whoever proposed them, get that position's guesses."""
        tree, nodes = draft.tree, [ROOT]
        most = _MOST_NODES_PER_DEPTH if tree.width > 1 else 1
        for position in positions:
            rows = self.network.after([(tree.tokens[ROOT], *tree.path(node)) for node in nodes], position)
            for node, (row, confidence) in zip(nodes, rows, strict=True):
                draft.offer_logits(node, row, confidence)
            children = (child for node in nodes for child in tree.children[node].values())
            nodes = sorted(filter(tree.can_grow, children), key=tree.reach.__getitem__, reverse=True)[:most]
            if not nodes:
                return
