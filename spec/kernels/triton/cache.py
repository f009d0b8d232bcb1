"""Keys and values in pages on a GPU. Forks share a page until one of them would write to it."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from spec.kernels.operations import CacheShape, CacheTypes, Rope
from spec.kernels.reference.rowwise import turned_back
from spec.kernels.stored import Bytes
from spec.kernels.triton.device import Gpu, Pointer, Value, pieces

PAGE_SEATS = 256


class HeadFormat(NamedTuple):
    """A head is float16 values; or else int8 codes, and then a float16 scale for each 32 of them."""

    size: int
    bits: int

    @property
    def padded(self) -> int:
        return pieces(self.size, 32) * 32

    @property
    def nbytes(self) -> int:
        """A head's size, in whole 16-byte loads."""
        return pieces(2 * self.size if self.bits == 16 else self.padded + self.padded // 16, 16) * 16

    def decode(self, data: Tensor) -> Tensor:
        """Decode [..., nbytes] to [..., size]."""
        if self.bits == 16:
            return data.view(torch.float16)[..., : self.size].float()
        scales = data.view(torch.float16)[..., self.padded // 2 :][..., : self.padded // 32].float()
        codes = data.view(torch.int8)[..., : self.padded]
        return (codes * scales.repeat_interleave(32, dim=-1))[..., : self.size]

    def encode(self, values: Tensor, data: Tensor) -> None:
        if self.bits == 16:
            data.view(torch.float16)[..., : self.size] = values
            return
        blocks = torch.nn.functional.pad(values, (0, self.padded - self.size)).unflatten(-1, (-1, 32))
        scales = blocks.abs().amax(dim=-1) / 127
        data.view(torch.int8)[..., : self.padded] = (
            (blocks / scales[..., None].clamp(1e-30)).round().flatten(-2)
        )
        data.view(torch.float16)[..., self.padded // 2 :][..., : self.padded // 32] = scales


class SeatFormat(NamedTuple):
    """One token's entry in one layer: every head's key, and then every head's value."""

    shape: CacheShape
    keys: HeadFormat
    values: HeadFormat

    @property
    def key_bytes(self) -> int:
        return self.shape.heads * self.keys.nbytes

    @property
    def nbytes(self) -> int:
        return self.key_bytes + (0 if self.shape.latent_rank else self.shape.heads * self.values.nbytes)


class CacheLayer(NamedTuple):
    form: SeatFormat
    offset: int  # of its seats in a page


@triton.jit(do_not_specialize=["moves"])
def move_kernel(TABLE: Pointer, moves: Value, WORDS: tl.constexpr) -> None:
    """TABLE has each move's source and target, as a page and a seat, then each layer's offset and size."""
    layer = TABLE + 4 * moves + 2 * tl.program_id(0)
    offset, size, word = tl.load(layer), tl.load(layer + 1), tl.program_id(1) * WORDS + tl.arange(0, WORDS)
    for index in range(moves):
        move = TABLE + 4 * index
        source = (tl.load(move) + offset + tl.load(move + 1) * size).to(tl.pointer_type(tl.int32))
        target = (tl.load(move + 2) + offset + tl.load(move + 3) * size).to(tl.pointer_type(tl.int32))
        tl.store(target + word, tl.load(source + word, 4 * word < size), 4 * word < size)


class PagedCache:
    """A page has [seats, seat bytes] for each layer."""

    def __init__(self, gpu: Gpu, shapes: Sequence[CacheShape], types: CacheTypes) -> None:
        key_bits, value_bits = (16 if name == "f16" else 8 for name in types)
        forms = [SeatFormat(s, HeadFormat(s.size, key_bits), HeadFormat(s.size, value_bits)) for s in shapes]
        *offsets, self._page_bytes = itertools.accumulate(
            (PAGE_SEATS * form.nbytes for form in forms), initial=0
        )
        self._gpu, self.layers = gpu, tuple(map(CacheLayer, forms, offsets))
        self.types, self.seat_bytes = types, [form.nbytes for form in forms]
        self.pages: list[Tensor] = []
        self._shared: set[int] = set()

    def reserve(self, first: int, end: int) -> None:
        """Make these seats its own to write."""
        while len(self.pages) * PAGE_SEATS < end:
            self.pages.append(self._new_page())
        for index in self._shared.intersection(range(first // PAGE_SEATS, pieces(end, PAGE_SEATS))):
            self.pages[index] = self._new_page().copy_(self.pages[index])
            self._shared.remove(index)

    def _new_page(self) -> Tensor:
        return self._gpu.empty(self._page_bytes, dtype=torch.uint8)

    def _in_page(self, page: Tensor, layer: int) -> Tensor:
        form, offset = self.layers[layer]
        return page[offset : offset + PAGE_SEATS * form.nbytes].view(PAGE_SEATS, -1)

    def _cut(self, seats: int) -> None:
        self.pages = self.pages[: pieces(seats, PAGE_SEATS)]
        self._shared = {index for index in self._shared if index < len(self.pages)}

    def keep(self, first: int, path: Sequence[int], /) -> None:
        moves = [(first + row, seat) for seat, row in enumerate(path, first) if seat != first + row]
        if moves and self.layers:
            self.reserve(moves[0][1], moves[-1][1] + 1)
            seats = (divmod(seat, PAGE_SEATS) for move in moves for seat in move)
            words = [word for page, seat in seats for word in (self.pages[page].data_ptr(), seat)]
            words += [word for form, offset in self.layers for word in (offset, form.nbytes)]
            tile = self._gpu.tiles.values
            grid = len(self.layers), pieces(max(self.seat_bytes), 4 * tile)
            self._gpu.launch(move_kernel, grid, self._gpu.send(np.array(words, np.int64)), len(moves), tile)
        self._cut(first + len(path))

    def fork(self, seats: int, /) -> "PagedCache":
        self._shared.update(range(min(pieces(seats, PAGE_SEATS), len(self.pages))))
        forked = copy.copy(self)
        forked._cut(seats)
        return forked

    def _read(self, layer: int, seats: int) -> Tensor:
        return torch.cat([self._in_page(page, layer) for page in self.pages[: pieces(seats, PAGE_SEATS)]])[
            :seats
        ]

    def _write(self, layer: int, entries: Tensor) -> None:
        self.reserve(0, len(entries))
        for page, some in zip(self.pages, entries.split(PAGE_SEATS), strict=False):
            self._in_page(page, layer)[: len(some)] = some

    def drop(self, first: int, count: int, seats: int, ropes: Sequence[Rope | None], /) -> None:
        for layer, rope in enumerate(ropes):
            entries, form = self._read(layer, seats), self.layers[layer].form
            if rope:
                stored = entries[first + count :, : form.key_bytes].unflatten(1, (-1, form.keys.nbytes))
                form.keys.encode(turned_back(form.keys.decode(stored), rope, count), stored)
            self._write(layer, torch.cat([entries[:first], entries[first + count :]]))

    def read_layer(self, layer: int, out: Bytes, /) -> None:
        if len(out):
            out[:] = self._gpu.fetch([self._read(layer, len(out))])[0]

    def write_layer(self, layer: int, entries: Bytes, /) -> None:
        if len(entries):
            self._write(layer, self._gpu.send(entries))
