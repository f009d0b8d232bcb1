"""Random numbers that depend on where they are used, not on what was drawn before.

A drafter can therefore see the noise that the target will use, and a rejected draft uses none up.
"""

import enum
import functools
import hashlib

from spec.engine.candidates import Candidates
from spec.kernels.native import native


class Purpose(enum.IntEnum):
    DRAW = 0
    XTC = 1


# A position is drafted in several rounds before it is drawn.
@functools.lru_cache(4096)
def _key(stream: str, purpose: Purpose, index: int) -> int:
    digest = hashlib.blake2b(f"{stream} {purpose:d} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


class Noise:
    """`index` is a position in the reply."""

    def __init__(self, seed: int, choice: int = 0) -> None:
        self._stream = f"{seed} {choice}"

    def uniform(self, purpose: Purpose, index: int) -> float:
        """Strictly between 0 and 1."""
        return native.keyed_uniform(_key(self._stream, purpose, index), 0)

    def key(self, index: int) -> int:
        """Of the Gumbel noise which, added to logits, makes the largest a draw from their softmax."""
        return _key(self._stream, Purpose.DRAW, index)

    def draw(self, index: int, candidates: Candidates) -> int:
        """The token whose logit is largest with that noise."""
        return native.gumbel_max(self.key(index), candidates.tokens, candidates.logits)
