"""DSpark's heads. Each makes a short code of the tokens before a position, and adds logits made from it."""

from collections.abc import Sequence

import numpy as np

from spec.drafters.dflash.follower import Follower, TokenTable
from spec.drafters.dflash.output import BlockOutput, Path, Position, of_hidden, sigmoid
from spec.kernels.backend import Batch, Pass, Rows
from spec.kernels.operations import Norm
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
from spec.target.architectures.parts.weights import Weights

GATE, JOINT = "markov_gate", "markov_joint"  # our own names, as llama.cpp has only the vanilla head


class MarkovHead(Follower):
    """The vanilla one, whose code is the previous token's embedding."""

    def __init__(self, weights: Weights, output: BlockOutput) -> None:
        self._backend, self._passes = weights.backend, weights.backend.passes()
        self.rank = weights.model.tensors["markov_w1.weight"].shape[-1]
        self._rows = output.rows if output.subset else weights.config.vocabulary_rows
        self.previous = TokenTable(weights, "markov_w1", self.rank)
        self._bias = weights.backend.projection([weights.matrix("markov_w2", self._rows, self.rank)])

    def _codes(self, embedded: Floats, paths: Sequence[Path], position: Position) -> Floats:
        return embedded

    def _forward(
        self, _: Batch, __: Sequence[int], ___: Sequence[int], codes: Rows, logits: Rows
    ) -> list[Rows]:
        return [self._bias(codes, logits)]

    def __call__(self, paths: Sequence[Path], position: Position, output: BlockOutput) -> list[Logits]:
        tokens = [path[-1] for path in paths]
        codes = self._backend.from_numpy(self._codes(self.previous(tokens), paths, position))
        inputs = [codes, output.repeated(position, paths, self._rows)]
        (logits,) = self._passes(self._forward, Pass(tokens, (), (), range(len(tokens)), inputs=inputs))
        return [output.by_token(row) for row in output.scores(logits)]


class GatedHead(MarkovHead):
    """The embedding passes a gate that reads [hidden state; embedding]."""

    def __init__(self, weights: Weights, output: BlockOutput, norm: Norm) -> None:
        super().__init__(weights, output)
        name, width = f"{GATE}.weight", weights.config.width
        hidden, self._of_embedding = np.hsplit(weights.array(name, self.rank, width + self.rank), [width])
        self.of_hidden = of_hidden(weights, name, hidden, norm, weights.vector(f"{GATE}.bias", self.rank))

    def _codes(self, embedded: Floats, paths: Sequence[Path], position: Position) -> Floats:
        return embedded * sigmoid(position.features + embedded @ self._of_embedding.T)


class RecurrentHead(MarkovHead):
    """[state; embedding; hidden state] gives a gate, a candidate for the next state, and the code."""

    def __init__(self, weights: Weights, output: BlockOutput, norm: Norm) -> None:
        super().__init__(weights, output)
        name, rank = f"{JOINT}.weight", self.rank
        joint = weights.array(name, 3 * rank, 2 * rank + weights.config.width)
        self._of_path, hidden = np.hsplit(joint, [2 * rank])
        self.of_hidden = of_hidden(weights, name, hidden, norm, weights.vector(f"{JOINT}.bias", 3 * rank))

    def _advance(self, states: Floats, embedded: Floats, features: Floats) -> tuple[Floats, Floats]:
        gate, candidate, code = np.hsplit(features + np.hstack([states, embedded]) @ self._of_path.T, 3)
        kept = sigmoid(gate)
        return kept * states + (1 - kept) * np.tanh(candidate), np.tanh(code)

    def first_states(self, anchor: int, undrafted: Floats) -> dict[Path, Floats]:
        # In training it also runs over the anchor's row, if that drafts nothing.
        state = np.zeros((1, self.rank), np.float32)
        for features in undrafted:
            state, _ = self._advance(state, self.previous([anchor]), features)
        return {(): state[0]}

    def _codes(self, embedded: Floats, paths: Sequence[Path], position: Position) -> Floats:
        before = np.stack([position.states[path[:-1]] for path in paths])
        states, codes = self._advance(before, embedded, position.features)
        position.states.update(zip(paths, states, strict=True))
        return codes


def markov_head(weights: Weights, output: BlockOutput, norm: Norm) -> MarkovHead:
    if f"{GATE}.weight" in weights:
        return GatedHead(weights, output, norm)
    if f"{JOINT}.weight" in weights:
        return RecurrentHead(weights, output, norm)
    return MarkovHead(weights, output)


class ConfidenceHead:
    """Its input is the final hidden state, and perhaps the previous token's embedding after that."""

    def __init__(self, weights: Weights, norm: Norm, follower: Follower | None) -> None:
        name, width = "conf_proj.weight", weights.config.width
        self._follower = follower if weights.model.tensors[name].size != width else None
        extra = self._follower.rank if self._follower else 0
        hidden, self._of_embedding = np.split(weights.row(name, width + extra), [width])
        self.of_hidden = of_hidden(weights, name, hidden[None], norm, weights.bias("conf_proj", 1))

    def __call__(self, paths: Sequence[Path], position: Position) -> list[float]:
        """The chance that the position's best token is right, after each path."""
        scores = np.full(len(paths), position.confidence, np.float32)
        if self._follower:
            scores += self._follower.previous([path[-1] for path in paths]) @ self._of_embedding
        return [*sigmoid(scores).tolist()]
