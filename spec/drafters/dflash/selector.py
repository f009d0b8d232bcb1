"""DFlash2's selector, which scores a position's few best tokens again, given the token before."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from spec.drafters.dflash.follower import Follower, TokenTable
from spec.drafters.dflash.header import DFLASH
from spec.drafters.dflash.output import BlockOutput, Path, Position
from spec.kernels.operations import Norm
from spec.kernels.scores import AT_HAND, Logits
from spec.kernels.stored import Floats
from spec.target.architectures.parts.weights import Weights


class CandidateLogits(Logits):
    """Of a few tokens. All others have minus infinity."""

    def __init__(self, values: dict[int, float], tokens: int) -> None:
        ranked = sorted((-value, token) for token, value in values.items() if math.isfinite(value))
        self._values, self._tokens = {token: -value for value, token in ranked}, tokens

    def best(self, count: int) -> dict[int, float]:
        return dict(itertools.islice(self._values.items(), count))

    def at(self, tokens: Sequence[int]) -> list[float]:
        return [self._values.get(token, -math.inf) for token in tokens]

    def usable(self) -> bool:
        return bool(self._values)

    def numpy(self) -> Floats:
        values = np.full(self._tokens, -math.inf, np.float32)
        values[[*self._values]] = [*self._values.values()]
        return values


class Selector(Follower):
    """Candidate b after token a gains `(predecessor[a] * features) . successor[b]`."""

    def __init__(self, weights: Weights, norm: Norm) -> None:
        metadata = weights.model.metadata
        self.rank = metadata.integer(f"{DFLASH}.selector_rank")
        self._count = metadata.integer(f"{DFLASH}.selector_top_k", most=AT_HAND)
        self.previous = TokenTable(weights, "selector_predecessor", self.rank)
        self._successors = TokenTable(weights, "selector_successor", self.rank)
        hidden = weights.matrix("selector_hidden", self.rank, weights.config.width)
        self.of_hidden = weights.backend.projection([hidden], norm)

    def __call__(self, paths: Sequence[Path], position: Position, output: BlockOutput) -> list[Logits]:
        if not (best := position.logits.best(self._count)):
            return [position.logits] * len(paths)
        contexts = self.previous([path[-1] for path in paths]) * position.features
        scores = contexts @ self._successors([*best]).T + [*best.values()]
        return [CandidateLogits(dict(zip(best, row, strict=True)), output.tokens) for row in scores.tolist()]
