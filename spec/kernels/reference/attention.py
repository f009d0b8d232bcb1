"""Attention and its cache."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import gguf
import numpy as np
import torch
from torch import Tensor

from spec.kernels.backend import CacheTypes, Heads, Mask, Norm, Rope, Span
from spec.kernels.reference.rowwise import rms_norm, rotate
from spec.kernels.stored import Bytes


def as_cached(x: Tensor, cache_type: str) -> Tensor:
    """Rounded as a quantized cache rounds each head. Float16's rounding is left out."""
    if cache_type == "f16":
        return x
    kind, size = gguf.GGMLQuantizationType[cache_type.upper()], x.shape[-1]
    padded = torch.nn.functional.pad(x, (0, -size % 32)).numpy()
    return torch.tensor(gguf.dequantize(gguf.quantize(padded, kind), kind)[..., :size])


class ReferenceCache:
    def __init__(self, layers: int, heads: Heads, types: CacheTypes, latent: bool) -> None:
        self.types = types[:1] if latent else types[:]
        self.slot_bytes = len(self.types) * heads.key_value * heads.size * 4
        # For each layer, [slots, key or value, heads, size].
        self.entries = [torch.empty(0, len(self.types), heads.key_value, heads.size) for _ in range(layers)]

    def keep(self, first: int, path: Sequence[int], /) -> None:
        slots = [*range(first), *(first + row for row in path)]
        self.entries = [layer[slots] if len(layer) else layer for layer in self.entries]

    def fork(self, slots: int, /) -> "ReferenceCache":
        forked = copy.copy(self)
        forked.entries = [layer[:slots] for layer in self.entries]  # no tensor is ever changed in place
        return forked

    def drop(
        self,
        first: int,
        count: int,
        slots: int,
        frequencies: Sequence[float],
        channel: int,
        adjacent_pairs: bool,
        /,
    ) -> None:
        back = -count * torch.tensor(frequencies)
        for index, layer in enumerate(self.entries):
            moved = layer[first + count : slots].clone()
            keys = moved[:, 0]
            keys[..., channel:] = rotate(keys[..., channel:], back.cos(), back.sin(), adjacent_pairs)
            keys[:] = as_cached(keys, self.types[0])
            self.entries[index] = torch.cat([layer[:first], moved])

    def read_layer(self, layer: int, out: Bytes, /) -> None:
        out.view(np.float32)[:] = self.entries[layer][: len(out)].flatten(1).numpy()

    def write_layer(self, layer: int, entries: Bytes, /) -> None:
        shape = len(entries), *self.entries[layer].shape[1:]
        self.entries[layer] = torch.tensor(entries.view(np.float32)).reshape(shape)


@dataclass(frozen=True)
class SequenceRows:
    span: Span
    first_slot: int
    visible: Tensor  # [rows, slots]
    cosine: Tensor
    sine: Tensor

    @classmethod
    def of(cls, span: Span, rope: Rope) -> "SequenceRows":
        pending = len(span.parents)
        ancestors = torch.eye(pending, dtype=torch.bool)
        for row, parent in enumerate(span.parents):
            if parent >= 0:
                ancestors[row] |= ancestors[parent]
        committed = torch.ones(span.fresh, span.committed, dtype=torch.bool)
        visible = torch.cat([committed, ancestors[-span.fresh :]], dim=1)
        if span.positions:
            positions = torch.tensor(span.positions)[:, list(rope.axes)]
        else:
            positions = visible.sum(dim=1, keepdim=True) - 1
        angles = positions[:, None] * torch.tensor(rope.frequencies)
        cosine, sine = angles.cos() * rope.magnitude, angles.sin() * rope.magnitude
        return cls(span, span.committed + pending - span.fresh, visible, cosine, sine)

    def store(self, layer: int, parts: Sequence[Tensor]) -> Tensor:
        """Cache the rows' keys and any values. Returns all the layer's entries."""
        cache = cast(ReferenceCache, self.span.cache)
        fresh = torch.stack(list(map(as_cached, parts, cache.types)), dim=1)
        cache.entries[layer] = torch.cat([cache.entries[layer][: self.first_slot], fresh])
        return cache.entries[layer]


def by_sequence(
    x: Tensor, head_size: int, batch: list[SequenceRows]
) -> Iterator[tuple[Tensor, SequenceRows]]:
    """Each sequence's part, as [rows, heads, size]."""
    by_head = x.reshape(len(x), -1, head_size)
    return zip(torch.split(by_head, [rows.span.fresh for rows in batch]), batch, strict=True)


@dataclass(frozen=True)
class Attention:
    layer: int
    heads: Heads
    adjacent_pairs: bool
    query_norm: Norm | None
    key_norm: Norm | None
    mask: Mask
    gated: bool

    def _store(self, keys_and_values: Tensor, rows: SequenceRows) -> Tensor:
        key, value = keys_and_values.chunk(2, dim=1)
        key = rotate(rms_norm(key, self.key_norm), rows.cosine, rows.sine, self.adjacent_pairs)
        return rows.store(self.layer, [key, value])

    def _attend(self, qkv: Tensor, rows: SequenceRows) -> Tensor:
        heads, mask, step = self.heads, self.mask, 1 + self.gated
        entries = self._store(qkv[:, step * heads.query :], rows)
        query = rms_norm(qkv[:, : step * heads.query : step], self.query_norm)
        query = rotate(query, rows.cosine, rows.sine, self.adjacent_pairs)
        keys, values = entries.repeat_interleave(heads.query // heads.key_value, dim=2).unbind(1)

        visible = rows.visible | mask.sees_later
        if mask.window:
            visible &= torch.arange(len(entries)) >= rows.visible.sum(dim=1, keepdim=True) - mask.window
        scores = torch.einsum("rhd,shd->hrs", query, keys) / math.sqrt(heads.size)
        weights = scores.masked_fill(~visible, -math.inf).softmax(dim=-1)
        out = torch.einsum("hrs,shd->rhd", weights, values)
        return (out * qkv[:, 1 : 2 * heads.query : 2].sigmoid() if self.gated else out).flatten(1)

    def __call__(self, qkv: Tensor, batch: list[SequenceRows], /) -> Tensor:
        return torch.cat([self._attend(*pair) for pair in by_sequence(qkv, self.heads.size, batch)])

    def inject(self, keys_and_values: Tensor, batch: list[SequenceRows], /) -> None:
        for pair in by_sequence(keys_and_values, self.heads.size, batch):
            self._store(*pair)


@dataclass(frozen=True)
class LatentAttention:
    layer: int
    heads: int
    norm: Norm
    scale: float

    def _attend(self, queries: Tensor, entries: Tensor, rows: SequenceRows) -> Tensor:
        rank = len(self.norm.weight)

        def positioned(latent: Tensor, x: Tensor) -> Tensor:
            return torch.cat([latent, rotate(x[..., rank:], rows.cosine, rows.sine, True)], dim=-1)

        fresh = positioned(rms_norm(entries[..., :rank], self.norm), entries)
        cached = rows.store(self.layer, [fresh])[:, 0, 0]
        scores = torch.einsum("rhd,sd->hrs", positioned(queries[..., :rank], queries), cached) * self.scale
        weights = scores.masked_fill(~rows.visible, -math.inf).softmax(dim=-1)
        return torch.einsum("hrs,sd->rhd", weights, cached[:, :rank]).flatten(1)

    def __call__(self, queries: Tensor, entries: Tensor, batch: list[SequenceRows], /) -> Tensor:
        parts = by_sequence(torch.cat([queries, entries], dim=1), entries.shape[1], batch)
        return torch.cat([self._attend(x[:, : self.heads], x[:, self.heads :], rows) for x, rows in parts])
