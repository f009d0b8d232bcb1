"""Runs a drafter along the target's recorded text, so that a trial seldom needs the target to run again."""

import itertools
import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from spec.adaptive.controller import WHOLE_TEXT
from spec.drafters.draft_tree import ROOT, DraftTree
from spec.drafters.drafter import Draft, Drafter, DraftJob, Step
from spec.engine.recording import Recording
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
from spec.target.model import Model, Segment
from spec.target.state import SequenceState
from spec.target.taps import PassTaps, Taps

_LEAST_LOG_CHANCE = -20.0
_ROWS_PER_PASS = 256


@dataclass
class Trial:
    """There is a draft at every position of every reply."""

    accepted: list[list[int]] = field(default_factory=list)  # by reply and position
    log_chances: list[float] = field(default_factory=list)  # that it gave the next token
    second_log_chances: dict[int, float] = field(default_factory=dict)  # by draft, where it got that far
    not_finite: int = 0  # drafts
    fixed_seconds: list[float] = field(default_factory=list)  # of each draft, apart from its steps
    step_seconds: list[float] = field(default_factory=list)

    @property
    def lengths(self) -> list[int]:
        return list(itertools.chain(*self.accepted))

    def acceptance(self, position: int = 1) -> float:
        """The share of drafts that are right up to a position, of those that the reply has room for."""
        hits = [
            length >= position
            for reply in self.accepted
            for length in reply[: max(0, len(reply) + 1 - position)]
        ]
        return sum(hits) / max(len(hits), 1)

    def tokens_per_round(self, depth: int) -> float:
        """Rounds start after misses, where the text is harder, so they are walked and not averaged."""
        rounds = 0
        for reply in self.accepted:
            position = 0
            while position < len(reply):
                position, rounds = position + 1 + min(reply[position], depth), rounds + 1
        return len(self.lengths) / rounds


class _Replay:
    def __init__(self, drafter: Drafter, target: Model, depth: int) -> None:
        self._drafter, self._target, self._depth = drafter, target, depth
        self._backend, self._vocabulary_size = target.backend, len(target.vocabulary)
        self.trial = Trial()
        self._logits: dict[int, Floats] = {}  # of this draft, by the number of tokens drafted before

    def _greedy(self, row: Logits, drafted: Sequence[int], _: Collection[int]) -> dict[int, float]:
        logits = row.numpy()
        if not math.isfinite(logits[best := int(logits.argmax())]):
            return {}
        self._logits[len(drafted)] = logits
        return {best: 1.0}

    def _steps(self, draft: Draft, future: Sequence[int]) -> Iterator[Step]:
        """There is no use in going on after a miss."""
        node: int | None = ROOT
        for token in future:
            if node is None:
                return
            start = time.perf_counter()
            yield [(draft, [node])]
            self.trial.step_seconds.append(time.perf_counter() - start)
            node = draft.tree.children[node].get(token)

    def _draft(
        self, memory: object, state: SequenceState | None, text: Sequence[int], future: Sequence[int]
    ) -> int:
        drafter, trial, tree = self._drafter, self.trial, DraftTree(text[-1], self._depth)
        draft = Draft(
            drafter.name, text, tree, memory, self._vocabulary_size, self._greedy, target_state=state
        )
        self._logits, steps, start = {}, len(trial.step_seconds), time.perf_counter()
        drafter.catch_up(memory, text, WHOLE_TEXT)
        drafter.propose(DraftJob([draft], self._steps(draft, future)))
        trial.fixed_seconds.append(time.perf_counter() - start - sum(trial.step_seconds[steps:]))
        trial.not_finite += bool(draft.unusable)
        accepted = len(tree.walk(future)) - 1
        if accepted and len(future) > 1 and 1 in self._logits:
            trial.second_log_chances[len(trial.log_chances)] = _log_chance(self._logits[1], future[1])
        named_it = accepted and 0 not in self._logits  # as a plug-in without logits does
        trial.log_chances.append(0.0 if named_it else _log_chance(self._logits.get(0), future[0]))
        return accepted

    def _as_handle(self, rows: Floats) -> Taps:
        layers = self._drafter.taps
        by_layer = zip(layers, np.hsplit(rows, len(layers)), strict=True)
        on_device = {layer: self._backend.from_numpy(np.ascontiguousarray(part)) for layer, part in by_layer}
        return Taps(PassTaps(self._backend, on_device), layers, range(len(rows)))

    def run(self, recording: Recording, taps: Floats) -> None:
        drafter, text, start = self._drafter, [*recording.prompt, *recording.reply], len(recording.prompt)
        memory, given, accepted = drafter.begin(None, recording.prompt), 0, []
        state = self._target.new_state() if drafter.reads_target else None
        for anchor in range(start, len(text) - 1):
            while state and (known := len(state.tokens)) < anchor:
                self._target.score(
                    [Segment(state, text[known:anchor][:_ROWS_PER_PASS], scored=1, certain=True)]
                )
            if drafter.taps:
                rows = taps[given:anchor]
                drafter.receive(memory, given, self._as_handle(rows) if drafter.takes_handles else rows)
                given = anchor
            accepted.append(self._draft(memory, state, text[: anchor + 1], text[anchor + 1 :][: self._depth]))
        self.trial.accepted.append(accepted)


def _log_chance(logits: Floats | None, token: int) -> float:
    if logits is None:
        return _LEAST_LOG_CHANCE
    shifted = logits - logits.max()
    return max(_LEAST_LOG_CHANCE, float(shifted[token] - np.log(np.exp(shifted).sum())))


def replay(
    drafter: Drafter, target: Model, recordings: Sequence[Recording], layers: Sequence[int], depth: int
) -> Trial:
    """The recordings hold the taps of `layers`, and the drafter's are among them."""
    player, width = _Replay(drafter, target, depth), target.config.width
    columns = [layers.index(tap) * width + channel for tap in drafter.taps for channel in range(width)]
    for recording in recordings:
        player.run(recording, recording.taps[:, columns])
    return player.trial
