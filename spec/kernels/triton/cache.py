"""Keys and values in pages on a GPU. Forks share a page until one of them would write to it."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spec.kernels.backend import CacheTypes, Heads
from spec.kernels.reference.rowwise import rotate
from spec.kernels.stored import Bytes
from spec.kernels.triton.device import Gpu, pieces

PAGE_SLOTS = 256


class HeadFormat(NamedTuple):
    """A head is float16 values; or else int8 codes, and then a float16 scale for each 32 of them."""

    size: int
    bits: int

    @property
    def padded(self) -> int:
        return pieces(self.size, 32) * 32

    @property
    def nbytes(self) -> int:
        """Whole 16-byte loads."""
        return pieces(2 * self.size if self.bits == 16 else self.padded + self.padded // 16, 16) * 16

    def decode(self, data: Tensor) -> Tensor:
        """From [..., nbytes] to [..., size]."""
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


class PagedCache:
    """A page is [layers, slots, slot_bytes]."""

    def __init__(self, gpu: Gpu, layers: int, heads: Heads, types: CacheTypes, latent: bool) -> None:
        self._gpu, self._layers, self.heads = gpu, layers, heads
        self.keys, self.values = (HeadFormat(heads.size, 16 if name == "f16" else 8) for name in types)
        self.key_bytes = heads.key_value * self.keys.nbytes
        self.slot_bytes = self.key_bytes + (0 if latent else heads.key_value * self.values.nbytes)
        self.pages: list[Tensor] = []
        self._shared: set[int] = set()

    def reserve(self, first: int, end: int) -> None:
        """Make these slots its own to write."""
        while len(self.pages) * PAGE_SLOTS < end:
            self.pages.append(self._new_page())
        for index in self._shared.intersection(range(first // PAGE_SLOTS, pieces(end, PAGE_SLOTS))):
            self.pages[index] = self._new_page().copy_(self.pages[index])
            self._shared.remove(index)

    def _new_page(self) -> Tensor:
        return self._gpu.empty(self._layers, PAGE_SLOTS, self.slot_bytes, dtype=torch.uint8)

    def _slot(self, slot: int) -> Tensor:
        return self.pages[slot // PAGE_SLOTS][:, slot % PAGE_SLOTS]

    def _cut(self, slots: int) -> None:
        self.pages = self.pages[: pieces(slots, PAGE_SLOTS)]
        self._shared = {index for index in self._shared if index < len(self.pages)}

    def keep(self, first: int, path: Sequence[int], /) -> None:
        for slot, row in enumerate(path, first):
            if slot != first + row:
                self.reserve(slot, slot + 1)
                self._slot(slot).copy_(self._slot(first + row))
        self._cut(first + len(path))

    def fork(self, slots: int, /) -> "PagedCache":
        self._shared.update(range(min(pieces(slots, PAGE_SLOTS), len(self.pages))))
        forked = copy.copy(self)
        forked._cut(slots)
        return forked

    def _read(self, layer: int, slots: int) -> Tensor:
        return torch.cat([page[layer] for page in self.pages[: pieces(slots, PAGE_SLOTS)]])[:slots]

    def _write(self, layer: int, entries: Tensor) -> None:
        self.reserve(0, len(entries))
        for page, some in zip(self.pages, entries.split(PAGE_SLOTS), strict=False):
            page[layer, : len(some)] = some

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
        back = self._gpu.send(-count * np.array(frequencies, np.float32))
        for layer in range(self._layers):
            entries = self._read(layer, slots)
            stored = entries[first + count :, : self.key_bytes].unflatten(1, (-1, self.keys.nbytes))
            keys = self.keys.decode(stored)
            keys[..., channel:] = rotate(keys[..., channel:], back.cos(), back.sin(), adjacent_pairs)
            self.keys.encode(keys, stored)
            self._write(layer, torch.cat([entries[:first], entries[first + count :]]))

    def read_layer(self, layer: int, out: Bytes, /) -> None:
        if len(out):
            out[:] = self._gpu.fetch([self._read(layer, len(out))])[0]

    def write_layer(self, layer: int, entries: Bytes, /) -> None:
        if len(entries):
            self._write(layer, self._gpu.send(entries))
