"""A block's rows are drafted at once. A follower adds what the tokens before a position say of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from spec.drafters.dflash.output import BlockOutput, Path, Position
from spec.kernels.backend import Projection
from spec.kernels.cpu import CpuBackend
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
from spec.target.architectures.parts.weights import Weights


class TokenTable:
    """A short row for each token. It stays on the host, so that a lookup never waits for a GPU."""

    def __init__(self, weights: Weights, name: str, rank: int) -> None:
        self._host = CpuBackend(threads=1)
        self._matrix = weights.matrix_on(self._host, name, weights.config.vocabulary_rows, rank)

    def __call__(self, tokens: Sequence[int]) -> Floats:
        return self._host.to_numpy(self._host.take(self._matrix, tokens))


class Follower(ABC):
    rank: int
    previous: TokenTable  # of the token before a position
    of_hidden: Projection | None = None  # gives `Position.features`

    def first_states(self, anchor: int, undrafted: Floats) -> dict[Path, Floats]:
        """A block's `Position.states`, given the features of its rows that draft nothing."""
        return {}

    @abstractmethod
    def __call__(self, paths: Sequence[Path], position: Position, output: BlockOutput) -> list[Logits]:
        """The position's logits after each path."""
