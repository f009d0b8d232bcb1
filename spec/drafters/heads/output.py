"""A head's output matrix, which would take most of a step's time if all of it were read.

A tokenizer numbers its tokens from the commonest, and puts the special ones last. So a step scores the last
few, and as many of the first as the recent text has needed. Text in a language whose tokens come late gets
the whole matrix.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from spec.drafters.token_subset import SubsetLogits, TokenSubset
from spec.kernels.backend import PANEL_ROWS, Backend, Matrix, Projection, Rows
from spec.kernels.operations import Norm
from spec.kernels.scores import Logits
from spec.kernels.stored import Integers

RECENT_TOKENS = 256
MISSED_SHARE = 0.03  # of those, which may be left out
_SIZES = 8  # each has graphs of its own on a GPU
_LEAST_ROWS = 4096
_SPECIAL_ROWS = 2048  # with the padding, this holds those of Qwen, DeepSeek, GLM and Llama


def shortlist_sizes(rows: int) -> tuple[list[int], int]:
    """The numbers of first rows that may be scored, and where the last ones start."""
    last = max(rows - _SPECIAL_ROWS, 0) // PANEL_ROWS * PANEL_ROWS
    sizes = (rows * part // _SIZES // PANEL_ROWS * PANEL_ROWS for part in range(1, _SIZES))
    return [size for size in sizes if _LEAST_ROWS <= size < last], last


def needed_rows(text: Sequence[int], last: int) -> int:
    """How many first rows have nearly all of a text's recent tokens."""
    recent = sorted(token for token in text[-RECENT_TOKENS:] if token < last)
    return recent[-1 - int(MISSED_SHARE * len(recent))] + 1 if recent else 0


class Shortlist(NamedTuple):
    project: Projection
    subset: TokenSubset | None  # None if rows are tokens


class Output:
    def __init__(
        self,
        backend: Backend,
        matrix: Matrix,
        norm: Norm,
        rows: int,
        tokens: int,
        ids: Integers | None = None,
    ) -> None:
        """The vocabulary has `tokens`. A matrix with `ids` is a subset already, and is read whole."""
        self._backend, self._tokens = backend, tokens
        self._whole = Shortlist(
            backend.projection([matrix], norm), None if ids is None else TokenSubset(ids, tokens)
        )
        sizes, self._last = shortlist_sizes(rows if ids is None else 0)
        self._shortlists: dict[int, Shortlist] = {}
        for size in sizes:
            spans = (0, size), (self._last, rows)
            project = backend.projection([backend.matrix_rows(matrix, *span) for span in spans], norm)
            subset = TokenSubset(np.concatenate([np.arange(*span) for span in spans]), tokens)
            self._shortlists[size] = Shortlist(project, subset)

    def shortlist_for(self, texts: Iterable[Sequence[int]]) -> Shortlist:
        needed = max(needed_rows(text, self._last) for text in texts) if self._shortlists else 0
        return next((each for size, each in self._shortlists.items() if size >= needed), self._whole)

    def by_token(self, logits: Rows, shortlist: Shortlist) -> list[Logits]:
        if (subset := shortlist.subset) is None:
            return list(self._backend.scores(logits, self._tokens))
        return [SubsetLogits(row, subset) for row in self._backend.scores(logits, len(subset.ids))]
