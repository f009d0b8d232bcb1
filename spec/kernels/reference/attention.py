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

from spec.kernels.backend import Span
from spec.kernels.operations import AttentionSpec, CacheShape, CacheTypes, LatentSpec, Norm, Rope
from spec.kernels.reference.rowwise import rms_norm, rotate, turned_back
from spec.kernels.stored import Bytes


def as_cached(x: Tensor, cache_type: str) -> Tensor:
    """Round each head as a quantized cache does. Float16's rounding is left out."""
    if cache_type == "f16":
        return x
    kind, size = gguf.GGMLQuantizationType[cache_type.upper()], x.shape[-1]
    padded = torch.nn.functional.pad(x, (0, -size % 32)).numpy()
    return torch.tensor(gguf.dequantize(gguf.quantize(padded, kind), kind)[..., :size])


class ReferenceCache:
    def __init__(self, shapes: Sequence[CacheShape], types: CacheTypes) -> None:
        self.types = types
        self.seat_bytes = [4 * shape.parts * shape.heads * shape.size for shape in shapes]
        self._sliding = [layer for layer, shape in enumerate(shapes) if shape.window]
        # For each layer, [seats, key or value, heads, size].
        self.entries = [torch.empty(0, shape.parts, shape.heads, shape.size) for shape in shapes]

    def keep(self, first: int, path: Sequence[int], /) -> None:
        seats = [*range(first), *(first + row for row in path)]
        self.entries = [layer[seats] if len(layer) else layer for layer in self.entries]

    def release(self, first: int, end: int, /) -> None:
        """Saves no memory. Zeros show if the seats are read after all."""
        for layer in self._sliding:
            self.entries[layer] = self.entries[layer].index_fill(0, torch.arange(first, end), 0)

    def fork(self, seats: int, /) -> "ReferenceCache":
        forked = copy.copy(self)
        forked.entries = [layer[:seats] for layer in self.entries]  # no tensor is ever changed in place
        return forked

    def drop(self, first: int, count: int, seats: int, ropes: Sequence[Rope | None], /) -> None:
        for index, (layer, rope) in enumerate(zip(self.entries, ropes, strict=True)):
            moved = layer[first + count : seats].clone()
            if rope:
                moved[:, 0] = as_cached(turned_back(moved[:, 0], rope, count), self.types.keys)
            self.entries[index] = torch.cat([layer[:first], moved])

    def read_layer(self, layer: int, out: Bytes, first: int = 0, /) -> None:
        out.view(np.float32)[:] = self.entries[layer][first : first + len(out)].flatten(1).numpy()

    def write_layer(self, layer: int, entries: Bytes, first: int = 0, /) -> None:
        earlier, shape = self.entries[layer][:first], self.entries[layer].shape[1:]
        written = torch.tensor(entries.view(np.float32)).reshape(len(entries), *shape)
        self.entries[layer] = torch.cat([earlier, torch.zeros(first - len(earlier), *shape), written])


@dataclass(frozen=True)
class SequenceRows:
    span: Span
    first_seat: int
    visible: Tensor  # [rows, seats]
    positions: Tensor  # [rows, 3]

    @classmethod
    def of(cls, span: Span) -> "SequenceRows":
        pending = len(span.parents)
        ancestors = torch.eye(pending, dtype=torch.bool)
        for row, parent in enumerate(span.parents):
            if parent >= 0:
                ancestors[row] |= ancestors[parent]
        committed = torch.ones(span.fresh, span.committed, dtype=torch.bool)
        visible = torch.cat([committed, ancestors[-span.fresh :]], dim=1)
        in_text = (visible.sum(dim=1, keepdim=True) - 1).expand(-1, 3)
        positions = torch.tensor(span.positions) if span.positions else in_text
        return cls(span, span.committed + pending - span.fresh, visible, positions)

    def store(self, layer: int, parts: Sequence[Tensor]) -> Tensor:
        """Cache the rows' keys and any values. Returns all the layer's entries."""
        cache = cast(ReferenceCache, self.span.cache)
        fresh = torch.stack(list(map(as_cached, parts, cache.types)), dim=1)
        cache.entries[layer] = torch.cat([cache.entries[layer][: self.first_seat], fresh])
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
    spec: AttentionSpec

    def _positioned(self, heads: Tensor, norm: Norm | None, rows: SequenceRows) -> Tensor:
        normed = rms_norm(heads.flatten(1) if self.spec.norms_span_heads else heads, norm)
        return rotate(normed.reshape(heads.shape), self.spec.rope, rows.positions)

    def _store(self, keys_and_values: Tensor, rows: SequenceRows) -> Tensor:
        if self.spec.reads_only:
            seats = rows.span.committed if self.spec.text_only else rows.visible.shape[1]
            return cast(ReferenceCache, rows.span.cache).entries[self.layer][:seats]
        key, value = keys_and_values.chunk(2, dim=1)
        key = self._positioned(key, self.spec.key_norm, rows)
        return rows.store(self.layer, [key, rms_norm(value, self.spec.value_norm)])

    def _visible(self, rows: SequenceRows) -> Tensor:
        visible = rows.visible | self.spec.sees_later
        if self.spec.window:
            # A seat's position along a row's own path, which in a tree is not its number.
            positions = visible.cumsum(dim=1) - 1
            visible &= positions >= rows.visible.sum(dim=1, keepdim=True) - self.spec.window
        return visible[:, : rows.span.committed] if self.spec.text_only else visible

    def _weights(self, scores: Tensor, rows: SequenceRows) -> Tensor:
        """The softmax of scaled scores, [heads, rows, seats]."""
        spec = self.spec
        if spec.soft_cap:
            scores = spec.soft_cap * torch.tanh(scores / spec.soft_cap)
        scores = scores.masked_fill(~self._visible(rows), -math.inf)
        if spec.sinks is None:
            return scores.softmax(dim=-1)
        sinks = torch.tensor(spec.sinks)[:, None, None].expand(-1, scores.shape[1], 1)
        return torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]

    def _attend(self, qkv: Tensor, rows: SequenceRows) -> Tensor:
        spec, heads, step = self.spec, self.spec.heads, 1 + self.spec.gated
        entries = self._store(qkv[:, step * heads.query :], rows)
        query = self._positioned(qkv[:, : step * heads.query : step], spec.query_norm, rows)
        if growth := spec.query_growth:
            periods = (rows.visible.sum(dim=1) - 1) // growth.period
            query = query * (1 + growth.rate * periods.log1p())[:, None, None]
        keys, values = entries.repeat_interleave(heads.query // heads.key_value, dim=2).unbind(1)
        weights = self._weights(torch.einsum("rhd,shd->hrs", query, keys) * spec.score_scale, rows)
        out = torch.einsum("hrs,shd->rhd", weights, values)
        return (out * qkv[:, 1 : 2 * heads.query : 2].sigmoid() if spec.gated else out).flatten(1)

    def __call__(self, qkv: Tensor, batch: list[SequenceRows], /) -> Tensor:
        return torch.cat([self._attend(*pair) for pair in by_sequence(qkv, self.spec.heads.size, batch)])

    def inject(self, keys_and_values: Tensor, batch: list[SequenceRows], /) -> None:
        for pair in by_sequence(keys_and_values, self.spec.heads.size, batch):
            self._store(*pair)


@dataclass(frozen=True)
class LatentAttention:
    layer: int
    spec: LatentSpec

    def _attend(self, queries: Tensor, entries: Tensor, rows: SequenceRows) -> Tensor:
        spec, rank = self.spec, len(self.spec.norm.weight)
        normed = torch.cat([rms_norm(entries[..., :rank], spec.norm), entries[..., rank:]], dim=-1)
        cached = rows.store(self.layer, [rotate(normed, spec.rope, rows.positions)])[:, 0, 0]
        scores = torch.einsum("rhd,sd->hrs", rotate(queries, spec.rope, rows.positions), cached) * spec.scale
        weights = scores.masked_fill(~rows.visible, -math.inf).softmax(dim=-1)
        return torch.einsum("hrs,sd->rhd", weights, cached[:, :rank]).flatten(1)

    def __call__(self, queries: Tensor, entries: Tensor, batch: list[SequenceRows], /) -> Tensor:
        heads = self.spec.heads
        parts = by_sequence(torch.cat([queries, entries], dim=1), entries.shape[1], batch)
        return torch.cat([self._attend(x[:, :heads], x[:, heads:], rows) for x, rows in parts])
