"""The layers that architectures share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spec.kernels.backend import Batch, Matrix, Projection, Rows
from spec.kernels.operations import AttentionSpec, CacheShape, ExpertsSpec, Heads, MlpSpec, Norm, Rope
from spec.target.architectures.parts.weights import Weights

Layer = Callable[[Rows, Batch], Rows]


class SelfAttention:
    """x + output(attention(qkv(norm(x))))"""

    def __init__(
        self,
        weights: Weights,
        index: int,
        rope: Rope | None,
        *,
        qkv_bias: bool = False,
        output_bias: bool = False,
        qk_norm: bool = False,
        **options: Any,
    ) -> None:
        """The `options` are `AttentionSpec`'s."""
        backend, width, store = weights.backend, weights.config.width, weights.config.stores[index]
        assert isinstance(store, CacheShape)
        heads = Heads(weights.config.heads.query, store.heads, store.size)
        prefix = f"blk.{index}.attn"
        query_norm, key_norm = (
            weights.norm(f"{prefix}_{p}_norm", heads.size) if qk_norm else None for p in "qk"
        )
        spec = AttentionSpec(heads, rope, query_norm, key_norm, **options)
        sizes = {
            "q": heads.query * heads.size * (1 + spec.gated),
            "k": heads.key_value * heads.size,
            "v": heads.key_value * heads.size,
        }
        self._backend = backend
        self._parts = [weights.matrix(f"{prefix}_{part}", size, width) for part, size in sizes.items()]
        self._biases = [weights.vector(f"{prefix}_{p}.bias", size) for p, size in sizes.items() if qkv_bias]
        self.norm = weights.norm(f"{prefix}_norm", width)
        self._qkv = self._projection(0, self.norm)
        self._attend = backend.attention(weights.cache_layer(index, rope), spec)
        self._output = backend.projection(
            [weights.matrix(f"{prefix}_output", width, heads.query * heads.size)],
            bias=weights.vector(f"{prefix}_output.bias", width) if output_bias else None,
        )

    def _projection(self, first: int, norm: Norm | None) -> Projection:
        bias = np.concatenate(self._biases[first:]) if self._biases else None
        return self._backend.projection(self._parts[first:], norm, bias)

    def __call__(self, x: Rows, batch: Batch) -> Rows:
        return self._output(self._attend(self._qkv(x), batch), x)

    def bare(self) -> Layer:
        """Without the norm and the residual."""
        qkv = self._projection(0, None)
        return lambda x, batch: self._output(self._attend(qkv(x), batch))

    def injector(self, norm: Norm) -> Callable[[Rows, Batch], None]:
        """Caches the keys and values of rows that come from elsewhere, with a norm of their own."""
        keys_and_values = self._projection(1, norm)
        return lambda x, batch: self._attend.inject(keys_and_values(x), batch)


def _mlp(weights: Weights, index: int, inner: int, suffix: str = "") -> list[Matrix]:
    width = weights.config.width
    shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    return [weights.matrix(f"blk.{index}.ffn_{part}{suffix}", *shape) for part, shape in shapes.items()]


def gated_mlp(weights: Weights, index: int, norm: str | None = "ffn_norm", **options: Any) -> Layer:
    """The `options` are `MlpSpec`'s."""
    config = weights.config
    spec = MlpSpec(weights.norm(f"blk.{index}.{norm}", config.width) if norm else None, **options)
    mlp = weights.backend.gated_mlp(spec, *_mlp(weights, index, config.mlp_width))
    return lambda x, _: mlp(x)


def feed_forward(
    weights: Weights, index: int, norm: str = "ffn_norm", shared_width: int = 0, shared_gate: bool = False
) -> Layer:
    """Experts if the block has a router, and otherwise one MLP."""
    width, sizes, prefix = weights.config.width, weights.config.experts, f"blk.{index}.ffn"
    if sizes is None or f"{prefix}_gate_inp.weight" not in weights:
        return gated_mlp(weights, index, norm)
    inward = sizes.count, sizes.width, width
    if f"{prefix}_gate_up_exps.weight" in weights:
        both = weights.matrices(f"{prefix}_gate_up_exps", *inward, parts=2)
        gates, ups = both[::2], both[1::2]
    else:
        gates, ups = (weights.matrices(f"{prefix}_{part}_exps", *inward) for part in ("gate", "up"))
    downs = weights.matrices(f"{prefix}_down_exps", sizes.count, width, sizes.width)
    spec = ExpertsSpec(
        weights.norm(f"blk.{index}.{norm}", width),
        replace(sizes.routing, bias=weights.bias(f"blk.{index}.exp_probs_b", sizes.count)),
        weights.row(f"{prefix}_gate_inp_shexp.weight", width) if shared_width and shared_gate else None,
    )
    experts = weights.backend.experts(
        spec,
        weights.matrix(f"{prefix}_gate_inp", sizes.count, width),
        list(zip(gates, ups, downs, strict=True)),
        [_mlp(weights, index, shared_width, "_shexp")] if shared_width else [],
    )
    return lambda x, _: experts(x)
