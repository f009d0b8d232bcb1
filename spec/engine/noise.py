"""Random numbers that depend on where they are used, not on what was drawn before.

A drafter can therefore see the noise that the target will use, and a rejected draft uses none up.
"""

import enum
import hashlib

import numpy as np
from numpy.typing import NDArray


class Purpose(enum.IntEnum):
    DRAW = 0
    XTC = 1


class Noise:
    def __init__(self, seed: int, choice: int = 0) -> None:
        self._stream = f"{seed} {choice}"

    def uniform(self, purpose: Purpose, index: int, tokens: NDArray[np.int64]) -> NDArray[np.float64]:
        """One number strictly between 0 and 1 for each token, at this index of the reply."""
        digest = hashlib.blake2b(f"{self._stream} {purpose:d} {index}".encode(), digest_size=8).digest()
        # SplitMix64, started from the digest, with the token as its counter.
        bits = tokens.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += np.uint64(int.from_bytes(digest, "little"))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(31)
        return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52

    def gumbel(self, index: int, tokens: NDArray[np.int64]) -> NDArray[np.float64]:
        """Added to logits, these make the largest a draw from their softmax."""
        return -np.log(-np.log(self.uniform(Purpose.DRAW, index, tokens)))
