"""Grows a tree from a head, a level at a time.

Row i of its cache pairs the target's state at position i with token i + 1. Drafted rows are made from the
head's own states, so even accepted ones are dropped, and made again from the target's.
"""

from collections.abc import Sequence

from spec.drafters.draft_tree import ROOT
from spec.drafters.drafter import DraftJob, Step
from spec.drafters.heads.network import HeadNetwork
from spec.drafters.heads.output import Shortlist
from spec.drafters.heads.weights import Loaded
from spec.drafters.model_drafter import ModelMemory, TappingDrafter
from spec.drafters.tap_ring import ChunkRow, gathered
from spec.drafters.window import restart_point
from spec.kernels.backend import Span
from spec.kernels.operations import CacheTypes
from spec.target.files.model_file import ModelFile
from spec.target.state import common_prefix
from spec.target.vision.places import position

# Reading a token costs a head under a hundredth of what it cost the target.
_LEAST_WINDOW = 1024
_RIDING_ROWS = 16  # so many missed rows go with the first step, which is cheaper than a pass of their own
_ROWS_PER_PASS = 256

States = dict[tuple[int, int], ChunkRow]  # (a draft's id, node) -> what the head made of it


class HeadDrafter(TappingDrafter):
    by_level = True

    def __init__(
        self,
        name: str,
        file: ModelFile,
        network: HeadNetwork,
        taps: Sequence[int],
        cache_types: CacheTypes,
        loaded: Loaded,
    ) -> None:
        super().__init__(file, network.config, network.backend, cache_types)
        self.name, self.network, self.taps, self.loaded = name, network, tuple(taps), loaded
        self._has_axes = any(rope.axes for rope in network.ropes)

    def begin(self, memory: ModelMemory | None, prompt: Sequence[int]) -> ModelMemory:
        """Rows whose states have changed go when the first taps come. The row before them goes here."""
        if memory is None:
            return self.new_memory()
        state, following = memory.state, prompt[memory.skipped + 1 :]
        shared = common_prefix(state.tokens, following)
        if shared < min(len(state.tokens), len(following)) and memory.skipped + shared < memory.ring.start:
            # It cannot be made again. One row with an old token does less harm than losing all before it.
            state.tokens[shared] = following[shared]
            shared += 1
        state.truncate(shared)
        return memory

    def _span(self, memory: ModelMemory, tokens: Sequence[int], parents: Sequence[int] | None = None) -> Span:
        """Its rows get the positions that the target gave their states."""
        state = memory.state
        span = state.span(tokens, parents)
        if self._has_axes and memory.images:
            start = min(position(memory.images, memory.skipped))
            places = (position(memory.images, memory.skipped + index) for index in state.places(span.parents))
            span = span._replace(positions=[(t - start, y - start, x - start) for t, y, x in places])
        return span

    def catch_up(self, memory: ModelMemory, tokens: Sequence[int], window: int) -> int:
        # The last row is the root's, which the first step makes.
        state, ring, rows = memory.state, memory.ring, len(tokens) - 1
        state.truncate(rows - 1 - memory.skipped)
        window, limit = max(window, _LEAST_WINDOW), self.network.config.context_length
        if (
            start := restart_point(memory.skipped, memory.position, rows, window, limit, ring.start)
        ) is not None:
            memory.restart(start)
        if (missed := rows - 1 - memory.position) <= _RIDING_ROWS:
            return 0
        for first in range(memory.position, rows - 1, _ROWS_PER_PASS):
            last = min(first + _ROWS_PER_PASS, rows - 1)
            span = self._span(memory, following := tokens[first + 1 : last + 1])
            self.network.read(following, ring.gather(first, last), span)
            state.add(following, span, certain=True)
        return missed

    def propose(self, job: DraftJob) -> None:
        shortlist, states = self.network.output.shortlist_for(each.tokens for each in job.drafts), States()
        for step in job.steps:
            for at_roots in True, False:
                if part := [(draft, nodes) for draft, nodes in step if (nodes == [ROOT]) == at_roots]:
                    self._continue(part, at_roots, shortlist, states)

    def _continue(self, step: Step, at_roots: bool, shortlist: Shortlist, states: States) -> None:
        added: list[tuple[Sequence[int], Span]] = []
        inputs, scored = list[ChunkRow](), list[int]()
        for draft, nodes in step:
            memory, tree = draft.memory, draft.tree
            if at_roots:
                tokens, parents = draft.tokens[memory.position + 1 :], None
                inputs += memory.ring.rows(memory.position, len(draft.tokens) - 1)
                draft.riders, memory.rows = len(tokens) - 1, {ROOT: -1}
            else:
                tokens, parents = (
                    [tree.tokens[n] for n in nodes],
                    [memory.rows[tree.parents[n]] for n in nodes],
                )
                inputs += (states[id(draft), tree.parents[node]] for node in nodes)
                memory.rows |= {node: row for row, node in enumerate(nodes, memory.state.pending)}
            added.append((tokens, self._span(memory, tokens, parents)))
            scored += range(len(inputs) - len(nodes), len(inputs))

        all_tokens, spans = [token for each, _ in added for token in each], [span for _, span in added]
        logits, outputs = self.network.step(all_tokens, gathered(inputs), spans, scored, at_roots, shortlist)
        rows = enumerate(logits)
        for (draft, nodes), (tokens, span) in zip(step, added, strict=True):
            draft.memory.state.add(tokens, span, certain=at_roots)
            for node, (row, values) in zip(nodes, rows, strict=False):
                states[id(draft), node] = outputs, row
                draft.offer_logits(node, values)
