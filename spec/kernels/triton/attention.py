"""Attention layers, and how their work is cut into programs."""

import torch
from torch import Tensor

from spec.kernels.operations import AttentionSpec, Heads, LatentSpec
from spec.kernels.triton.attention_kernels import ALL, ONLY, OWN, Shape, attend_kernel, merge_kernel
from spec.kernels.triton.batch import LENGTH, PAGES, SPLIT_POSITIONS, TEXT, TOTAL, Batch
from spec.kernels.triton.cache import PAGE_SEATS, SeatFormat
from spec.kernels.triton.device import Gpu, pieces, power_of_two
from spec.kernels.triton.positioning import Positioner
from spec.kernels.triton.products import FEW_ROWS
from spec.kernels.triton.rowwise import Normalisation, Rows

PARTIAL_BYTES = 128 << 20  # the most that the splits' results may take
_LEAST_PAIRS = 16  # that tensor cores take


def _most_pairs(shape: Shape, joins: bool) -> int:
    """As many as a program's registers hold on every chip. One that `joins` its splits holds two blends."""
    if shape.main <= 128:
        return 64 if joins else 128
    if shape.main <= 256:
        return 32
    return 32 if shape.main <= 512 and shape.key_bits == 16 and not joins else _LEAST_PAIRS


class _Attender:
    """Only `spec`'s options about scores matter here."""

    def __init__(self, gpu: Gpu, layer: int, spec: AttentionSpec) -> None:
        self._gpu, self._layer, self._spec = gpu, layer, spec
        self._sinks = None if spec.sinks is None else gpu.send(spec.sinks)

    def _shape(self, form: SeatFormat, gates: Rows | None) -> Shape:
        spec, heads, rank = self._spec, self._spec.heads, form.shape.latent_rank
        main = power_of_two(rank or heads.size, 16)
        return Shape(
            heads=heads.query,
            group=heads.query // heads.key_value,
            size=heads.size,
            value_size=rank or heads.size,
            key_bits=form.keys.bits,
            value_bits=0 if rank else form.values.bits,
            key_bytes=form.keys.nbytes,
            value_bytes=form.values.nbytes,
            seat_bytes=form.nbytes,
            page_seats=PAGE_SEATS,
            pages=PAGES.value + form.slides,
            split=SPLIT_POSITIONS,
            sight=(TOTAL if spec.sees_later else TEXT if spec.text_only else LENGTH).value,
            scale=spec.score_scale,
            soft_cap=float(spec.soft_cap),
            window=spec.window,
            gate_planes=0 if gates is None else len(gates.planes),
            positions=max(self._gpu.tiles.positions * 128 // max(main, 128), 16),
            main=main,
            tail=power_of_two(heads.size - rank, 16) if rank else 0,
        )

    def __call__(self, queries: Tensor, batch: Batch, gates: Rows | None = None) -> Rows:
        gpu, sizes, (form, layer_offset) = self._gpu, batch.sizes, batch.layers[self._layer]
        shape, rows, gating = self._shape(form, gates), sizes.rows, None if gates is None else gates.source
        out = gpu.empty(rows, shape.heads * shape.value_size, dtype=torch.float16)
        apart = rows <= FEW_ROWS and 4 * sizes.splits * out.numel() <= PARTIAL_BYTES
        splits = ONLY if sizes.splits == 1 else OWN if apart else ALL
        parts, totals = out, None
        if splits is OWN:
            parts, totals = (
                gpu.empty(sizes.splits, rows * shape.heads, each) for each in (shape.value_size, 2)
            )
        wanted, most = rows * shape.group, _most_pairs(shape, joins=splits is ALL)
        pairs = _LEAST_PAIRS if wanted <= _LEAST_PAIRS else min(power_of_two(wanted, 64), most)
        grid = pieces(wanted, pairs), sizes.splits if splits is OWN else 1, sizes.sequences * form.shape.heads
        gpu.launch(
            attend_kernel, grid, queries, self._sinks, gating, parts, totals,
            batch.sequences, batch.rows, batch.lists, layer_offset, rows, shape, pairs, splits.value,
            num_warps=8 if pairs > 64 or shape.main > 128 else 4, num_stages=2, maxnreg=255,
        )  # fmt: skip
        if splits is OWN:
            pairs = max(gpu.tiles.values // 4 // shape.main, 1)
            gpu.launch(
                merge_kernel, (pieces(rows * shape.heads, pairs),),
                parts, totals, self._sinks, gating, out, batch.rows, rows, shape, pairs,
            )  # fmt: skip
        return Rows(gpu, out)


class Attention:
    def __init__(self, gpu: Gpu, layer: int, spec: AttentionSpec) -> None:
        self._spec, self._attend = spec, _Attender(gpu, layer, spec)
        norms = spec.query_norm, spec.key_norm
        self._spanning = [Normalisation(gpu, norm) for norm in norms if norm and spec.norms_span_heads]
        own = (None, None) if self._spanning else norms
        self._position = Positioner(gpu, layer, spec.rope, (*own, spec.value_norm), spec.query_growth)
        self._width = spec.heads.key_value * spec.heads.size

    def _keys_and_values(self, x: Rows) -> tuple[Rows, Rows]:
        return x.columns(-2 * self._width, -self._width), x.columns(-self._width)

    def inject(self, keys_and_values: Rows, batch: Batch, /) -> None:
        self._position(batch, None, *self._keys_and_values(keys_and_values))

    def __call__(self, qkv: Rows, batch: Batch, /) -> Rows:
        if self._spec.reads_only:
            queries, keys, values = qkv, None, None
        else:
            queries, (keys, values) = qkv.columns(0, -2 * self._width), self._keys_and_values(qkv)
            if self._spanning:
                queries, keys = self._spanning[0](queries), self._spanning[1](keys)
        turned = self._position(batch, queries, keys, values, self._spec.heads.query)
        return self._attend(turned, batch, queries if self._spec.gated else None)


class LatentAttention:
    def __init__(self, gpu: Gpu, layer: int, spec: LatentSpec) -> None:
        heads = Heads(spec.heads, 1, len(spec.norm.weight) + 2 * len(spec.rope.frequencies))
        self._heads, self._attend = spec.heads, _Attender(gpu, layer, AttentionSpec(heads, scale=spec.scale))
        self._position = Positioner(gpu, layer, spec.rope, (None, spec.norm, None))

    def __call__(self, queries: Rows, entries: Rows, batch: Batch, /) -> Rows:
        return self._attend(self._position(batch, queries, entries, None, self._heads), batch)
