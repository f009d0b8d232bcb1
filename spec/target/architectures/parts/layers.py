"""The layers that architectures share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spec.kernels.backend import Batch, Matrix, Projection, Rows
from spec.kernels.operations import AttentionSpec, ExpertsSpec, Heads, MlpSpec, Norm, Rope
from spec.target.architectures.parts.config import TargetCache
from spec.target.architectures.parts.weights import Weights

Layer = Callable[[Rows, Batch], Rows]


class FedLayer(NamedTuple):
    """Takes each row by itself, with what the pass has for that row beside its embedding."""

    run: Callable[[Rows, Sequence[Rows]], Rows]


class SelfAttention:
    """x + output_norm(output(attention(qkv(norm(x)))))"""

    def __init__(
        self,
        weights: Weights,
        index: int,
        rope: Rope | None,
        *,
        qkv_bias: bool = False,
        output_bias: bool = False,
        qk_norm: bool = False,
        output_norm: str | None = None,
        keys_as_values: bool = False,
        **options: Any,
    ) -> None:
        """The `options` are `AttentionSpec`'s. With `keys_as_values`, one matrix makes both."""
        backend, config, prefix = weights.backend, weights.config, f"blk.{index}.attn"
        width, store = config.width, config.cache_of(index)
        assert store
        heads = Heads(config.heads.query, store.heads, store.size)
        spec = AttentionSpec(heads, rope, reads_only=config.owner(index) != index, **options)
        if isinstance(config.stores[index], TargetCache):
            spec = replace(spec, reads_only=True, text_only=True)
        counts = {"q": heads.query} | ({} if spec.reads_only else dict.fromkeys("kv", heads.key_value))
        norms = {
            part: weights.norm(f"{prefix}_{part}_norm", heads.size * (count if spec.norms_span_heads else 1))
            for part, count in counts.items()
            if qk_norm and part != "v"
        }
        spec = replace(spec, query_norm=norms.get("q"), key_norm=norms.get("k"))
        sizes = {part: count * heads.size for part, count in counts.items()}
        sizes["q"] *= 1 + spec.gated
        if keys_as_values:
            del sizes["v"]

        self._backend = backend
        self._parts = [weights.matrix(f"{prefix}_{part}", size, width) for part, size in sizes.items()]
        self._biases = [weights.vector(f"{prefix}_{p}.bias", size) for p, size in sizes.items() if qkv_bias]
        if keys_as_values:
            self._parts, self._biases = self._parts + self._parts[1:], self._biases + self._biases[1:]
        self.norm = weights.norm(f"{prefix}_norm", width)
        self._qkv = self._projection(0, self.norm)
        self._attend = backend.attention(weights.cache_layer(index, rope), spec)
        self._output = backend.projection(
            [weights.matrix(f"{prefix}_output", width, heads.query * heads.size)],
            bias=weights.vector(f"{prefix}_output.bias", width) if output_bias else None,
        )
        self._output_norm = (
            backend.normalisation(weights.norm(f"blk.{index}.{output_norm}", width)) if output_norm else None
        )

    def _projection(self, first: int, norm: Norm | None) -> Projection:
        bias = np.concatenate(self._biases[first:]) if self._biases else None
        return self._backend.projection(self._parts[first:], norm, bias)

    def __call__(self, x: Rows, batch: Batch) -> Rows:
        attended = self._attend(self._qkv(x), batch)
        return (
            self._output_norm(self._output(attended), x) if self._output_norm else self._output(attended, x)
        )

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


def gated_mlp(
    weights: Weights, index: int, norm: str | None = "ffn_norm", inner: int | None = None, **options: Any
) -> Layer:
    """The `options` are `MlpSpec`'s. Its `inner` width is by default the model's."""
    config = weights.config
    spec = MlpSpec(weights.norm(f"blk.{index}.{norm}", config.width) if norm else None, **options)
    mlp = weights.backend.gated_mlp(spec, *_mlp(weights, index, inner or config.mlp_width))
    return lambda x, _: mlp(x)


def feed_forward(
    weights: Weights,
    index: int,
    norm: str = "ffn_norm",
    shared_width: int = 0,
    shared_gate: bool = False,
    **options: Any,
) -> Layer:
    """Experts if the block has a router, and otherwise one MLP. The `options` are `ExpertsSpec`'s."""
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
        **options,
    )
    experts = weights.backend.experts(
        spec,
        weights.matrix(f"{prefix}_gate_inp", sizes.count, width),
        list(zip(gates, ups, downs, strict=True)),
        [_mlp(weights, index, shared_width, "_shexp")] if shared_width else [],
    )
    return lambda x, _: experts(x)
