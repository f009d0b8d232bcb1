"""How a split model's operations are run, and how activations get from one device to another."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from torch import Tensor

from spec.kernels.backend import CPU, Backend
from spec.kernels.triton import TritonBackend
from spec.kernels.triton.device import Gpu
from spec.kernels.triton.graphs import ROW_BUCKETS


class Located(NamedTuple):
    place: str
    rows: Any


ByPlace = Callable[[str], Located]  # what each device has its own form of: a batch, or indices


class Staging:
    """Pinned memory for one GPU. Short passes take turns with the same few buffers, which graphs point to."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._buffers, self._written_at = gpu, dict[Any, Tensor](), -1

    def _buffer(self, role: str, rows: int, width: int, **options: Any) -> Tensor:
        if rows > ROW_BUCKETS[-1]:
            return self._gpu.pinned(rows, width, **options)
        if (role, width) not in self._buffers:
            self._buffers[role, width] = self._gpu.pinned(ROW_BUCKETS[-1], width, **options).zero_()
        return self._buffers[role, width][:rows]

    def download(self, role: str, values: Tensor) -> Tensor:
        return self._gpu.download(self._buffer(role, *values.shape, dtype=values.dtype), values)

    def to_upload(self, rows: int, width: int) -> Tensor:
        """A buffer for the host to write."""
        if self._written_at == self._gpu.waits:  # the GPU may not have read the last one yet
            self._gpu.wait()
        self._written_at = self._gpu.waits
        return self._buffer("upload", rows, width)


class Runner:
    """Runs each operation as it is asked for."""

    def __init__(self, devices: Mapping[str, Backend]) -> None:
        self.devices = devices

    def gpu(self, place: str) -> Gpu:
        return cast(TritonBackend, self.devices[place]).gpu

    def run(self, place: str, operation: Callable[..., Any], *inputs: Located) -> Located:
        return Located(place, operation(*(each.rows for each in inputs)))

    def live_rows(self, x: Located) -> Located:
        """How many of a GPU's rows are not padding; None for all of them."""
        return Located(CPU, None)

    def moved(self, x: Located, place: str) -> Located:
        if x.place == place:
            return x
        source, target = self.devices[x.place], self.devices[place]
        rows = source.resident(x.rows)
        return Located(
            place, target.from_numpy(source.to_numpy(x.rows)) if rows is None else target.from_resident(rows)
        )
