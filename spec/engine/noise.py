"""Random numbers that depend on where they are used, not on what was drawn before.

A drafter can therefore see the noise that the target will use, and a rejected draft uses none up.
"""

import enum
import hashlib
from collections.abc import Sequence

from spec.engine.candidates import Candidates
from spec.kernels.native import native


class Purpose(enum.IntEnum):
    DRAW = 0
    XTC = 1


class Noise:
    """`index` is a position in the reply."""

    def __init__(self, seed: int, choice: int = 0) -> None:
        self._stream = f"{seed} {choice}"

    def _key(self, purpose: Purpose, index: int) -> int:
        digest = hashlib.blake2b(f"{self._stream} {purpose:d} {index}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little")

    def uniform(self, purpose: Purpose, index: int) -> float:
        """Strictly between 0 and 1."""
        return native.keyed_uniform(self._key(purpose, index), 0)

    def gumbel(self, index: int, tokens: Sequence[int]) -> list[float]:
        """Added to logits, these make the largest a draw from their softmax."""
        return native.keyed_gumbels(self._key(Purpose.DRAW, index), tokens)

    def draw(self, index: int, candidates: Candidates) -> int:
        """The token whose logit is largest with that noise."""
        return native.gumbel_max(self._key(Purpose.DRAW, index), candidates.tokens, candidates.logits)
