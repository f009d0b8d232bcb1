"""Handles on hidden states. They are the back end's own rows until something asks for numpy."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from spec.kernels.backend import Backend, Resident, Rows
from spec.kernels.stored import Floats

if TYPE_CHECKING:
    from torch import Tensor


class PassTaps:
    """Every row of one pass, as it left each tapped layer."""

    def __init__(self, backend: Backend, by_layer: dict[int, Rows], alone: bool = False) -> None:
        """If `alone`, the pass had one row, so that keeping these keeps no other."""
        self.backend, self.by_layer, self.alone = backend, by_layer, alone

    @functools.cached_property
    def on_host(self) -> dict[int, Floats]:
        return dict(zip(self.by_layer, self.backend.all_to_numpy([*self.by_layer.values()]), strict=True))


class Taps(NamedTuple):
    """Some rows of some layers."""

    source: PassTaps
    layers: Sequence[int]
    rows: Sequence[int]  # of the pass, in rising order

    def select(self, layers: Sequence[int], rows: Sequence[int]) -> "Taps":
        """`rows` count among these."""
        return Taps(self.source, layers, [self.rows[row] for row in rows])

    def on_device(self) -> list[Rows]:
        """The back end's rows, for each layer."""
        return [self.source.backend.take(self.source.by_layer[layer], self.rows) for layer in self.layers]

    def resident(self) -> Resident | None:
        """What `numpy` gives, but left on a GPU. None if any of the layers is on the CPU."""
        parts = [self.source.backend.resident(self.source.by_layer[layer]) for layer in self.layers]
        if None in parts:
            return None
        first, *rest = cast(list[Resident], parts)
        return first.joined(rest, 1).take(self.rows)

    def torch(self) -> "Tensor":
        """A copy on the target's device, [rows, layers x width]."""
        import torch

        return torch.cat([self.source.backend.to_torch(rows) for rows in self.on_device()], dim=1)

    def numpy(self) -> Floats:
        """A copy on the host, [rows, layers x width]."""
        parts = [self.source.on_host[layer] for layer in self.layers]
        if len(self.rows) < len(parts[0]):
            parts = [part[list(self.rows)] for part in parts]
        return np.concatenate(parts, axis=1)
