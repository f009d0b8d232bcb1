"""The tables from which some types pick runs of 4 or 8 weights. kernels/tile_format.h has their layout."""

import functools

import numpy as np
from gguf import quants
from numpy.typing import NDArray

from spec.kernels.native import native

# IQ2_KL's 32 pairs of weights. In octal, each digit is a weight's code.
_PAIRS = "02 05 10 13 15 17 21 22 24 25 26 30 34 35 37 42 43 44 45 46 51 52 53 54 55 60 62 64 66 67 72 75"


def _codes(plain_type: str, entries: int) -> NDArray[np.integer]:
    """[entries, weights in a run]"""
    if plain_type == "IQ2_KL":
        pairs, entry = np.array([[*map(int, pair)] for pair in _PAIRS.split()]), np.arange(entries)
        return np.hstack([pairs[entry % 32], pairs[entry // 32]])
    kind = getattr(quants, plain_type)
    kind.init_grid()
    ranks: NDArray[np.integer] = np.searchsorted(kind.grid_map, kind.grid).reshape(kind.grid_shape)
    # An entry past the grid's end picks from the second half of the values. Only IQ1's types have those.
    return np.vstack([ranks, ranks + 4])[:entries]


@functools.cache
def grid_words(plain_type: str) -> NDArray[np.uint32]:
    """Empty for a type without a grid."""
    layout = native.tile_layout(plain_type)
    if not (layout["run"] and layout["table"]):
        return np.zeros(0, np.uint32)
    codes, weight = _codes(plain_type, 1 << layout["entry_bits"]), np.arange(layout["run"])
    return np.array((codes << weight % 4 * 8 + weight // 4 * 4).sum(1), np.uint32)


@functools.cache
def grid_of(plain_type: str) -> "native.Grid":
    return native.Grid(grid_words(plain_type).tolist())
