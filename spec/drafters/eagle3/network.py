"""An EAGLE-3 head: a Llama layer whose attention reads an embedding and a state side by side."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from spec.drafters.eagle3.header import TAPS_NORM, Variant
from spec.drafters.heads.network import HeadNetwork
from spec.drafters.heads.weights import HeadWeights
from spec.kernels.backend import Batch, Projection, Rows
from spec.kernels.operations import AttentionSpec, Norm, Rope
from spec.target.architectures.parts.layers import gated_mlp
from spec.target.architectures.parts.rope import read_rope
from spec.target.model import Model


def _summed(projections: Sequence[Projection], inputs: Sequence[Rows]) -> Rows:
    total = None
    for project, x in zip(projections, inputs, strict=True):
        total = project(x, total)
    return total


def _fusion(weights: HeadWeights, variant: Variant) -> list[Projection]:
    """`fc`, as one projection for each part that is normed by itself."""
    backend, width = weights.backend, weights.config.width
    count, each = variant.tap_count, variant.target_width
    if variant.fc_norm:
        parts = weights.matrix_by_inputs("fc", width, each, count)
        norms = (
            Norm(row, weights.config.epsilon) for row in weights.array(f"{TAPS_NORM}.weight", count, each)
        )
        return [backend.projection([part], norm) for part, norm in zip(parts, norms, strict=True)]
    norm = weights.norm(TAPS_NORM, count * each) if variant.norm_before_fc else None
    return [backend.projection([weights.matrix("fc", width, count * each)], norm)]


class _Attention:
    def __init__(self, weights: HeadWeights, variant: Variant, rope: Rope) -> None:
        backend, width, heads = weights.backend, weights.config.width, weights.config.heads
        prefix, queries, keys = "blk.0.attn", heads.query * heads.size, heads.key_value * heads.size
        sizes = {f"{prefix}_q": queries, f"{prefix}_k": keys, f"{prefix}_v": keys}
        halves = [weights.matrix_by_inputs(name, size, width, 2) for name, size in sizes.items()]
        biases = [
            weights.vector(f"{name}.bias", size)
            for name, size in sizes.items()
            if f"{prefix}_q.bias" in weights
        ]
        token_norm, state_norm = (weights.norm(f"{prefix}_{name}", width) for name in ("norm", "norm_2"))

        def projections(first: int) -> list[Projection]:
            """Of the embedding and of the state, to q, k and v from the `first` on."""
            bias = np.concatenate(biases[first:]) if biases else None
            return [
                backend.projection([each[0] for each in halves[first:]], token_norm, bias),
                backend.projection([each[1] for each in halves[first:]], state_norm),
            ]

        self._qkv, self._keys_and_values = projections(0), projections(1)
        query_norm, key_norm = (
            weights.norm(f"{prefix}_{part}_norm", heads.size)
            if f"{prefix}_q_norm.weight" in weights
            else None
            for part in "qk"
        )
        spec = AttentionSpec(heads, rope, query_norm, key_norm, window=variant.window)
        self._attend = backend.attention(weights.cache_layer(0, rope), spec)
        self._output = backend.projection(
            [weights.matrix(f"{prefix}_output", width, queries)], bias=weights.bias(f"{prefix}_output", width)
        )
        self._residual = backend.normalisation(state_norm) if variant.norm_before_residual else None

    def __call__(self, embedded: Rows, states: Rows, batch: Batch) -> Rows:
        residual = self._residual(states) if self._residual else states
        return self._output(self._attend(_summed(self._qkv, (embedded, states)), batch), residual)

    def cache(self, embedded: Rows, states: Rows, batch: Batch) -> None:
        self._attend.inject(_summed(self._keys_and_values, (embedded, states)), batch)


class Eagle3Network(HeadNetwork):
    def __init__(self, weights: HeadWeights, target: Model | None) -> None:
        config, variant = weights.config, Variant.of(weights.model)
        rope = read_rope(weights, adjacent_pairs=True)
        self._fusion = _fusion(weights, variant)
        self._attention, self._mlp = _Attention(weights, variant, rope), gated_mlp(weights, 0)
        self.tap_inputs = len(self._fusion)
        # A file has the norm even if it is not applied. The output hands it to projections, which take None.
        norm = weights.norm("output_norm", config.width)
        applied = cast(Norm, norm if variant.norm_before_logits else None)
        super().__init__(weights, target, applied, variant.recycles_normed, [rope])

    def fuse(self, taps: Sequence[Rows]) -> Rows:
        return _summed(self._fusion, taps)

    def cache(self, embedded: Rows, states: Rows, batch: Batch) -> None:
        self._attention.cache(embedded, states, batch)

    def layer(self, embedded: Rows, states: Rows, batch: Batch, scored: Sequence[int]) -> Rows:
        return self._mlp(self.backend.take(self._attention(embedded, states, batch), scored), batch)
