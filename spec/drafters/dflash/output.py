"""From a block's final states to what it says of each position."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spec.drafters.dflash.capped import CappedLogits
from spec.drafters.dflash.header import DFLASH
from spec.drafters.token_subset import SubsetLogits, TokenSubset
from spec.drafters.token_table import output_matrix
from spec.kernels.backend import Projection, Rows
from spec.kernels.operations import Norm
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats, Integers, StoredTensor
from spec.target.architectures.parts.weights import Weights
from spec.target.model import Model

Path = tuple[int, ...]  # the anchor, and the tokens drafted after it


class Position(NamedTuple):
    """What a block says of one drafted position."""

    logits: Logits  # by token
    by_row: Logits  # of the output matrix
    block_logits: Rows  # of the whole pass, as the back end has them
    row: int  # of those
    features: Floats  # what the follower takes from the hidden state
    confidence: float  # the hidden state's share of the confidence head's logit
    states: dict[Path, Floats]  # the follower's, which the block's positions share


def of_hidden(weights: Weights, name: str, values: Floats, norm: Norm, bias: Floats | None) -> Projection:
    """The columns of a small matrix that take the final hidden state. The host multiplies the others."""
    matrix = weights.backend.matrix(replace(StoredTensor.from_floats(values), name=name))
    return weights.backend.projection([matrix], norm, bias)


def sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2), np.float32)


class BlockOutput:
    def __init__(self, weights: Weights, norm: Norm, target: Model | None) -> None:
        self._backend, metadata = weights.backend, weights.model.metadata
        matrix, self.rows, ids = output_matrix(weights, target)
        self.project = weights.backend.projection([matrix], norm)
        self.tokens = len(target.vocabulary) if target else weights.config.vocabulary_rows
        self.name_rows(ids)
        self._scale, cap = metadata.number(f"{DFLASH}.logit_scale", 1), f"{DFLASH}.final_logit_softcapping"
        self._cap = metadata.number(cap) if cap in metadata else None

    def name_rows(self, ids: Integers | None) -> None:
        """`ids` has each row's token, if the vocabulary is reduced."""
        self.subset = None if ids is None else TokenSubset(ids, self.tokens)

    def scores(self, logits: Rows) -> Iterable[Logits]:
        return self._backend.scores(logits, self.rows if self.subset else self.tokens)

    def capped(self, row: Logits) -> Logits:
        return CappedLogits(row, self._scale, self._cap) if self._scale != 1 or self._cap else row

    def by_token(self, row: Logits) -> Logits:
        return SubsetLogits(row, self.subset) if self.subset else row

    def repeated(self, position: Position, paths: Sequence[Path], width: int) -> Rows:
        """A position's logits by row, once for each path."""
        if width == self.rows and not isinstance(position.by_row, CappedLogits):
            return self._backend.take(position.block_logits, [position.row] * len(paths))
        values = position.by_row.numpy()[:width]  # padding may differ
        return self._backend.from_numpy(np.tile(np.pad(values, (0, width - len(values))), (len(paths), 1)))
