"""The operations in plain float32 torch: slow, readable, and the judge of the other back ends."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import gguf
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from spec.kernels.backend import (
    CAUSAL,
    F16_CACHE,
    Backend,
    CacheTypes,
    Heads,
    Mask,
    Norm,
    Projection,
    Rope,
    Span,
)
from spec.kernels.native import native
from spec.kernels.stored import Bytes, Floats, StoredTensor


def rms_norm(x: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return x
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.epsilon) * torch.tensor(norm.weight)


def rotate(x: Tensor, cosine: Tensor, sine: Tensor, adjacent_pairs: bool) -> Tensor:
    """x is [rows, heads, size]; cosine and sine are [rows, 1, pairs]."""
    pairs = cosine.shape[-1]
    first = slice(0, 2 * pairs, 2) if adjacent_pairs else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if adjacent_pairs else slice(pairs, 2 * pairs)
    turned = x.clone()
    turned[..., first] = x[..., first] * cosine - x[..., second] * sine
    turned[..., second] = x[..., first] * sine + x[..., second] * cosine
    return turned


def as_cached(x: Tensor, cache_type: str) -> Tensor:
    """Rounded as a quantized cache rounds each head. Float16's rounding is left out."""
    if cache_type == "f16":
        return x
    kind, size = gguf.GGMLQuantizationType[cache_type.upper()], x.shape[-1]
    padded = torch.nn.functional.pad(x, (0, -size % 32)).numpy()
    return torch.tensor(gguf.dequantize(gguf.quantize(padded, kind), kind)[..., :size])


class ReferenceCache:
    def __init__(self, layers: int, heads: Heads, types: CacheTypes) -> None:
        self.types = types
        self.slot_bytes = 2 * heads.key_value * heads.size * 4
        # For each layer, [slots, key or value, heads, size].
        self.entries = [torch.empty(0, 2, heads.key_value, heads.size) for _ in range(layers)]

    def keep(self, first: int, path: Sequence[int], /) -> None:
        slots = [*range(first), *(first + row for row in path)]
        self.entries = [layer[slots] if len(layer) else layer for layer in self.entries]

    def fork(self, slots: int, /) -> "ReferenceCache":
        forked = copy.copy(self)
        forked.entries = [layer[:slots] for layer in self.entries]  # no tensor is ever changed in place
        return forked

    def read_layer(self, layer: int, out: Bytes, /) -> None:
        out.view(np.float32)[:] = self.entries[layer][: len(out)].flatten(1).numpy()

    def write_layer(self, layer: int, entries: Bytes, /) -> None:
        shape = len(entries), *self.entries[layer].shape[1:]
        self.entries[layer] = torch.tensor(entries.view(np.float32)).reshape(shape)


@dataclass(frozen=True)
class _SequenceRows:
    cache: ReferenceCache
    first_slot: int
    visible: Tensor  # [rows, slots]
    cosine: Tensor
    sine: Tensor

    @classmethod
    def of(cls, span: Span, rope: Rope) -> "_SequenceRows":
        pending = len(span.parents)
        ancestors = torch.eye(pending, dtype=torch.bool)
        for row, parent in enumerate(span.parents):
            if parent >= 0:
                ancestors[row] |= ancestors[parent]
        committed = torch.ones(span.fresh, span.committed, dtype=torch.bool)
        visible = torch.cat([committed, ancestors[-span.fresh :]], dim=1)
        positions = visible.sum(dim=1) - 1
        angles = positions[:, None, None] * torch.tensor(rope.frequencies)
        cosine, sine = angles.cos() * rope.magnitude, angles.sin() * rope.magnitude
        return cls(
            cast(ReferenceCache, span.cache), span.committed + pending - span.fresh, visible, cosine, sine
        )


@dataclass(frozen=True)
class _Attention:
    layer: int
    heads: Heads
    adjacent_pairs: bool
    query_norm: Norm | None
    key_norm: Norm | None
    mask: Mask

    def _split(self, x: Tensor, batch: list[_SequenceRows]) -> Iterator[tuple[Tensor, _SequenceRows]]:
        """Each sequence's part, as [rows, heads, size]."""
        by_head = x.reshape(len(x), -1, self.heads.size)
        return zip(torch.split(by_head, [len(rows.visible) for rows in batch]), batch, strict=True)

    def _store(self, keys_and_values: Tensor, rows: _SequenceRows) -> None:
        key, value = keys_and_values.chunk(2, dim=1)
        key = rotate(rms_norm(key, self.key_norm), rows.cosine, rows.sine, self.adjacent_pairs)
        fresh = torch.stack(list(map(as_cached, (key, value), rows.cache.types)), dim=1)
        entries = rows.cache.entries
        entries[self.layer] = torch.cat([entries[self.layer][: rows.first_slot], fresh])

    def _attend(self, qkv: Tensor, rows: _SequenceRows) -> Tensor:
        heads, mask = self.heads, self.mask
        self._store(qkv[:, heads.query :], rows)
        query = rms_norm(qkv[:, : heads.query], self.query_norm)
        query = rotate(query, rows.cosine, rows.sine, self.adjacent_pairs)
        entries = rows.cache.entries[self.layer]
        keys, values = entries.repeat_interleave(heads.query // heads.key_value, dim=2).unbind(1)

        visible = rows.visible | mask.sees_later
        if mask.window:
            visible &= torch.arange(len(entries)) >= rows.visible.sum(dim=1, keepdim=True) - mask.window
        scores = torch.einsum("rhd,shd->hrs", query, keys) / math.sqrt(heads.size)
        weights = scores.masked_fill(~visible, -math.inf).softmax(dim=-1)
        return torch.einsum("hrs,shd->rhd", weights, values).flatten(1)

    def __call__(self, qkv: Tensor, batch: list[_SequenceRows], /) -> Tensor:
        return torch.cat([self._attend(*pair) for pair in self._split(qkv, batch)])

    def inject(self, keys_and_values: Tensor, batch: list[_SequenceRows], /) -> None:
        for pair in self._split(keys_and_values, batch):
            self._store(*pair)


class ReferenceBackend(Backend):
    name = "reference"
    weight_types = native.weight_types()

    def __init__(self, threads: int) -> None:
        self.threads = threads
        torch.set_num_threads(threads)

    def memory_for(self, tensor: StoredTensor) -> int:
        return 4 * tensor.size

    def matrix(self, tensor: StoredTensor, mapped: bool = False) -> Tensor:
        return torch.tensor(tensor.floats())

    def projection(
        self, parts: Sequence[Tensor], norm: Norm | None = None, bias: Floats | None = None
    ) -> Projection:
        def project(x: Tensor, residual: Tensor | None = None) -> Tensor:
            normed = rms_norm(x, norm)
            out = torch.cat([normed @ part.T for part in parts], dim=1)
            if bias is not None:
                out += torch.tensor(bias)
            return out if residual is None else residual + out

        return project

    def gated_mlp(self, norm: Norm, gate: Tensor, up: Tensor, down: Tensor) -> Callable[[Tensor], Tensor]:
        def mlp(x: Tensor) -> Tensor:
            normed = rms_norm(x, norm)
            return x + (silu(normed @ gate.T) * (normed @ up.T)) @ down.T

        return mlp

    def attention(
        self,
        layer: int,
        heads: Heads,
        adjacent_pairs: bool,
        query_norm: Norm | None,
        key_norm: Norm | None,
        mask: Mask = CAUSAL,
    ) -> _Attention:
        return _Attention(layer, heads, adjacent_pairs, query_norm, key_norm, mask)

    def cache(self, layers: int, heads: Heads, types: CacheTypes = F16_CACHE) -> ReferenceCache:
        return ReferenceCache(layers, heads, types)

    def cache_format(self, types: CacheTypes) -> str:
        return "f32" if types == F16_CACHE else f"f32 from {super().cache_format(types)}"

    def batch(self, spans: Sequence[Span], rope: Rope) -> list[_SequenceRows]:
        return [_SequenceRows.of(span, rope) for span in spans]

    def take(self, source: Tensor, indices: Sequence[int]) -> Tensor:
        return source[list(indices)]

    def from_numpy(self, values: Floats) -> Tensor:
        return torch.tensor(values)

    def to_numpy(self, rows: Tensor) -> Floats:
        return rows.numpy()
