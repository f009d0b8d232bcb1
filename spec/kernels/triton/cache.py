"""Keys and values in pages on a GPU. Forks share a page until one of them would write to it."""

import copy
import math
from collections.abc import Iterator, Sequence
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
    def slides(self) -> bool:
        return self.shape.window > 0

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


class PageSet:
    """The pages of the layers that slide, or of the others. A page has [seats, seat bytes] for each."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._page_bytes, self._window = gpu, 0, 0
        self.layers: list[CacheLayer] = []
        self.pages: dict[int, Tensor] = {}  # by their place in the text
        self._shared: set[int] = set()

    def add_layer(self, form: SeatFormat) -> CacheLayer:
        self.layers.append(CacheLayer(form, self._page_bytes))
        self._page_bytes += PAGE_SEATS * form.nbytes
        self._window = max(self._window, form.shape.window)
        return self.layers[-1]

    def _new_page(self) -> Tensor:
        page = self._gpu.empty(self._page_bytes, dtype=torch.uint8)
        # A window may start in a page whose first seats were never written, and those are read as well.
        return page.zero_() if self._window else page

    def reserve(self, read: int, first: int, end: int) -> None:
        """Have the seats from `read` on, and make those from `first` on its own to write."""
        start = read // PAGE_SEATS if self._window else len(self.pages)
        for index in range(start, pieces(end, PAGE_SEATS)):
            if index not in self.pages:
                self.pages[index] = self._new_page()
        for index in self._shared.intersection(range(first // PAGE_SEATS, pieces(end, PAGE_SEATS))):
            self.pages[index] = self._new_page().copy_(self.pages[index])
            self._shared.remove(index)

    def addresses(self, committed: int, first: int, end: int) -> list[int]:
        """Of every page, for a pass that writes these seats. A released one has 0."""
        if not self.layers:
            return []
        self.reserve(max(committed + 1 - self._window, 0), first, end)
        pages = map(self.pages.get, range(pieces(end, PAGE_SEATS)))
        return [0 if page is None else page.data_ptr() for page in pages]

    def remove(self, first: int, end: float) -> None:
        """The pages that lie wholly within these seats."""
        self.pages = {
            at: page for at, page in self.pages.items() if not first <= at * PAGE_SEATS <= end - PAGE_SEATS
        }
        self._shared = self._shared & self.pages.keys()

    def move(self, moves: Sequence[tuple[int, int]]) -> None:
        self.reserve(moves[0][1], moves[0][1], moves[-1][1] + 1)
        seats = (divmod(seat, PAGE_SEATS) for move in moves for seat in move)
        words = [word for page, seat in seats for word in (self.pages[page].data_ptr(), seat)]
        words += [word for form, offset in self.layers for word in (offset, form.nbytes)]
        tile = self._gpu.tiles.values
        grid = len(self.layers), pieces(max(form.nbytes for form, _ in self.layers), 4 * tile)
        self._gpu.launch(move_kernel, grid, self._gpu.send(np.array(words, np.int64)), len(moves), tile)

    def fork(self, seats: int) -> "PageSet":
        self._shared.update(at for at in self.pages if at * PAGE_SEATS < seats)
        forked = copy.copy(self)
        forked.remove(seats, math.inf)
        return forked

    def runs(self, layer: CacheLayer, first: int, end: int) -> Iterator[Tensor]:
        """Views of some of a layer's seats, page by page."""
        size = PAGE_SEATS * layer.form.nbytes
        for at in range(first // PAGE_SEATS, pieces(end, PAGE_SEATS)):
            seats = self.pages[at][layer.offset : layer.offset + size].view(PAGE_SEATS, -1)
            yield seats[max(first - at * PAGE_SEATS, 0) : end - at * PAGE_SEATS]


class PagedCache:
    def __init__(self, gpu: Gpu, shapes: Sequence[CacheShape], types: CacheTypes) -> None:
        key_bits, value_bits = (16 if name == "f16" else 8 for name in types)
        forms = [SeatFormat(s, HeadFormat(s.size, key_bits), HeadFormat(s.size, value_bits)) for s in shapes]
        self._gpu, self.sets = gpu, [PageSet(gpu), PageSet(gpu)]  # by whether their layers slide
        self.layers = tuple(self.sets[form.slides].add_layer(form) for form in forms)
        self.types, self.seat_bytes = types, [form.nbytes for form in forms]

    def keep(self, first: int, path: Sequence[int], /) -> None:
        moves = [(first + row, seat) for seat, row in enumerate(path, first) if seat != first + row]
        for pages in self.sets:
            if moves and pages.layers:
                pages.move(moves)
            pages.remove(first + len(path), math.inf)

    def release(self, first: int, end: int, /) -> None:
        self.sets[True].remove(first, end)

    def fork(self, seats: int, /) -> "PagedCache":
        forked = copy.copy(self)
        forked.sets = [pages.fork(seats) for pages in self.sets]
        return forked

    def _read(self, layer: CacheLayer, first: int, end: int) -> Tensor:
        return torch.cat([*self.sets[layer.form.slides].runs(layer, first, end)])

    def _write(self, layer: CacheLayer, first: int, entries: Tensor) -> None:
        (pages := self.sets[layer.form.slides]).reserve(first, first, end := first + len(entries))
        for run in pages.runs(layer, first, end):
            run[:], entries = entries[: len(run)], entries[len(run) :]

    def drop(self, first: int, count: int, seats: int, ropes: Sequence[Rope | None], /) -> None:
        for layer, rope in zip(self.layers, ropes, strict=True):
            entries, form = self._read(layer, 0, seats), layer.form
            if rope:
                stored = entries[first + count :, : form.key_bytes].unflatten(1, (-1, form.keys.nbytes))
                form.keys.encode(turned_back(form.keys.decode(stored), rope, count), stored)
            self._write(layer, 0, torch.cat([entries[:first], entries[first + count :]]))

    def read_layer(self, layer: int, out: Bytes, first: int = 0, /) -> None:
        if len(out):
            out[:] = self._gpu.fetch([self._read(self.layers[layer], first, first + len(out))])[0]

    def write_layer(self, layer: int, entries: Bytes, first: int = 0, /) -> None:
        if len(entries):
            self._write(self.layers[layer], first, self._gpu.send(entries))
