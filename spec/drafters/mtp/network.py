"""An MTP head: an embedding and a state, each normed, are projected into a layer of the target's kind."""

from collections.abc import Sequence

from spec.drafters.heads.network import HeadNetwork
from spec.drafters.heads.weights import HeadWeights
from spec.kernels.backend import Batch, Rows
from spec.target.architectures.parts.decoder import Blocks
from spec.target.architectures.registry import architecture_of
from spec.target.conversion.shipped_head import RECYCLES_NORMED
from spec.target.model import Model


class MtpNetwork(HeadNetwork):
    def __init__(self, weights: HeadWeights, target: Model | None) -> None:
        file, width = weights.model, weights.config.width
        halves = weights.matrix_by_inputs("blk.0.nextn.eh_proj", width, width, 2)
        self._of_token, self._of_state = (
            weights.backend.projection([half], weights.norm(f"blk.0.nextn.{name}", width))
            for half, name in zip(halves, ("enorm", "hnorm"), strict=True)
        )
        self._blocks = Blocks(weights, architecture_of(file).blocks(weights))
        recycles_normed = file.metadata.flag(f"{file.architecture}.{RECYCLES_NORMED}", True)
        super().__init__(
            weights, target, weights.norm("output_norm", width), recycles_normed, self._blocks.ropes
        )

    def fuse(self, taps: Sequence[Rows]) -> Rows:
        return taps[0]

    def _joined(self, embedded: Rows, states: Rows) -> Rows:
        return self._of_state(states, self._of_token(embedded))

    def cache(self, embedded: Rows, states: Rows, batch: Batch) -> None:
        self._blocks.cache_first(self._joined(embedded, states), batch)

    def layer(self, embedded: Rows, states: Rows, batch: Batch, scored: Sequence[int]) -> Rows:
        return self._blocks(self._joined(embedded, states), batch, kept_rows=scored)[0]
