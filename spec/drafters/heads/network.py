"""A head's network. A row pairs a hidden state with the token after it, and predicts the one after that.

The state is made from the target's taps for a row of the text, and is the head's own for a drafted row.
"""

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from spec.drafters.heads.output import Output, Shortlist
from spec.drafters.heads.weights import HeadWeights
from spec.drafters.tap_ring import Chunk
from spec.drafters.token_table import embedding_matrix, output_matrix
from spec.kernels.backend import Batch, Pass, Passes, Rows, Span
from spec.kernels.operations import Norm, Rope
from spec.kernels.scores import Logits
from spec.target.model import Model


class HeadNetwork(ABC):
    tap_inputs = 1  # `fuse` gets the taps in so many parts

    def __init__(
        self,
        weights: HeadWeights,
        target: Model | None,
        norm: Norm,
        recycles_normed: bool,
        ropes: Sequence[Rope],
    ) -> None:
        """It borrows the `target`'s embedding and output, unless it has its own. A dry run has no target.

        With `recycles_normed`, the state for the next depth is taken after the final `norm`.
        """
        self.backend, self.config, self.ropes = weights.backend, weights.config, ropes
        self._embedding = embedding_matrix(weights, target)
        matrix, rows, ids = output_matrix(weights, target)
        self.output = Output(
            self.backend, matrix, norm, rows, len(target.vocabulary) if target else rows, ids
        )
        self._recycle: Callable[[Rows], Rows] | None = (
            self.backend.normalisation(norm) if recycles_normed else None
        )
        self._passes: dict[object, Passes] = defaultdict(self.backend.passes)  # for each kind of pass

    @abstractmethod
    def fuse(self, taps: Sequence[Rows]) -> Rows:
        """The states of rows of the text."""

    @abstractmethod
    def cache(self, embedded: Rows, states: Rows, batch: Batch) -> None:
        """Write the rows' keys and values. As there is one layer, later rows need nothing else of them."""

    @abstractmethod
    def layer(self, embedded: Rows, states: Rows, batch: Batch, scored: Sequence[int]) -> Rows:
        """The scored rows' outputs, before the final norm. Every row's keys and values are written."""

    def _inputs(self, chunk: Chunk, parts: int) -> list[Rows]:
        if isinstance(chunk, np.ndarray):
            return [self.backend.from_numpy(np.ascontiguousarray(part)) for part in np.hsplit(chunk, parts)]
        width = chunk.width // parts
        return [self.backend.from_resident(chunk.columns(i * width, (i + 1) * width)) for i in range(parts)]

    def _read(self, batch: Batch, tokens: Sequence[int], _: Sequence[int], *taps: Rows) -> list[Rows]:
        self.cache(self.backend.take(self._embedding, tokens), self.fuse(taps), batch)
        return []

    def read(self, tokens: Sequence[int], taps: Chunk, span: Span) -> None:
        work = Pass(tokens, [span], self.ropes, (), inputs=self._inputs(taps, self.tap_inputs))
        self._passes["read"](self._read, work)

    def _step(
        self,
        from_taps: bool,
        shortlist: Shortlist,
        batch: Batch,
        tokens: Sequence[int],
        scored: Sequence[int],
        *inputs: Rows,
    ) -> list[Rows]:
        states = self.fuse(inputs) if from_taps else inputs[0]
        x = self.layer(self.backend.take(self._embedding, tokens), states, batch, scored)
        return [shortlist.project(x), self._recycle(x) if self._recycle else x]

    def step(
        self,
        tokens: Sequence[int],
        inputs: Chunk,
        spans: Sequence[Span],
        scored: Sequence[int],
        from_taps: bool,
        shortlist: Shortlist,
    ) -> tuple[list[Logits], Chunk]:
        """The scored rows' logits, and their states for the next depth. `inputs` are taps, or such states."""
        given = self._inputs(inputs, self.tap_inputs if from_taps else 1)
        forward = functools.partial(self._step, from_taps, shortlist)
        logits, states = self._passes[from_taps, shortlist](
            forward, Pass(tokens, spans, self.ropes, scored, inputs=given)
        )
        rows = self.output.by_token(logits, shortlist)
        return rows, self.backend.resident(states) or self.backend.to_numpy(states)
