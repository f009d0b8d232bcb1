"""Checks the logits that a plug-in offers, since a wrong size would only show as poor acceptance."""

from typing import Any

import numpy as np

from spec.drafters.token_subset import SubsetLogits, TokenSubset
from spec.kernels.scores import HostLogits, Logits
from spec.support.arrays import on_host
from spec.support.errors import SpecError

# Output matrices are padded to a round size, and so are some vocabularies.
_MOST_PADDING, _MOST_PADDED_SHARE = 1024, 0.01


def _subset(drafter: str, given: Any, size: int, vocabulary_size: int) -> TokenSubset:
    ids = on_host(given)
    if ids.shape != (size,):
        problem = f"{size} logits with ids of the shape {ids.shape}"
    elif ids.dtype.kind not in "iu" or not 0 <= ids.min() <= ids.max() < vocabulary_size + _MOST_PADDING:
        problem = f"ids that are no integers from 0 to {vocabulary_size - 1}"
    elif ((subset := TokenSubset(ids, vocabulary_size)).rows >= 0).sum() < size:
        problem = "ids that name a token twice"
    else:
        return subset
    raise SpecError(f"the drafter {drafter!r} offered {problem}; give each logit its own token's id")


def offered_row(drafter: str, logits: Any, ids: Any, vocabulary_size: int) -> Logits:
    if isinstance(logits, Logits) and ids is None:
        return logits
    values = np.ascontiguousarray(on_host(logits), np.float32)
    if values.ndim != 1 or not (size := len(values)):
        raise SpecError(f"the drafter {drafter!r} offered logits of the shape {values.shape}; give one row")
    if ids is not None:
        return SubsetLogits(HostLogits(values), _subset(drafter, ids, size, vocabulary_size))
    if not (1 - _MOST_PADDED_SHARE) * vocabulary_size <= size <= vocabulary_size + _MOST_PADDING:
        raise SpecError(
            f"the drafter {drafter!r} offered {size:,} logits for a vocabulary of {vocabulary_size:,}; "
            "check that it was made for this target, or name each logit's token with ids="
        )
    if size < vocabulary_size:
        values = np.pad(values, (0, vocabulary_size - size), constant_values=-np.inf)
    return HostLogits(values[:vocabulary_size])
