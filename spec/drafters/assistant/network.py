"""A token's embedding and a state, both of the target's width, are projected into a few narrow blocks."""

from collections.abc import Sequence

from spec.drafters.assistant.header import config_for, target_width
from spec.drafters.heads.network import HeadNetwork
from spec.drafters.heads.weights import HeadWeights
from spec.kernels.backend import Batch, Rows
from spec.kernels.operations import ScalingSpec
from spec.target.architectures.parts.decoder import Blocks
from spec.target.architectures.registry import architecture_of
from spec.target.model import Model


class AssistantNetwork(HeadNetwork):
    def __init__(self, weights: HeadWeights, target: Model | None) -> None:
        file, backend, architecture = weights.model, weights.backend, architecture_of(weights.model)
        weights.config = config_for(file, target.file if target else None)
        width, outer = weights.config.width, target_width(file)
        self._scale = backend.scaling(ScalingSpec(outer**0.5 if architecture.scales_embedding else 1))
        halves = weights.matrix_by_inputs("nextn.pre_projection", width, outer, 2)
        self._of_token, self._of_state = (backend.projection([half]) for half in halves)
        self._blocks, norm = Blocks(weights, architecture.blocks(weights)), weights.norm("output_norm", width)
        super().__init__(weights, target, norm, False, self._blocks.ropes)
        self._recycle = backend.projection([weights.matrix("nextn.post_projection", outer, width)], norm)

    def fuse(self, taps: Sequence[Rows]) -> Rows:
        return taps[0]

    def cache(self, embedded: Rows, states: Rows, batch: Batch) -> None:
        """It has no keys or values of its own."""

    def layer(self, embedded: Rows, states: Rows, batch: Batch, scored: Sequence[int]) -> Rows:
        x = self._of_state(states, self._of_token(self._scale(embedded)))
        return self._blocks(x, batch, kept_rows=scored)[0]
