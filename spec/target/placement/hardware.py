"""What a plan needs to know of the devices."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from spec.kernels.backend import CPU
from spec.kernels.cards import Card, Cards
from spec.kernels.operations import Heads

NO_GPU = "the described machine has no [[gpu]]"
# Assumed for a card that cannot be timed.
USUAL_LAUNCH_US, USUAL_ROUND_TRIP_US = 2.0, 30.0


class Work(NamedTuple):
    """What a device's speed is asked for: products like an MLP's, on so many rows."""

    type: str
    width: int
    inner: int
    rows: int


class Rate(NamedTuple):
    """A second's worth."""

    bytes: float  # of weights, with one row
    operations: float  # a multiply and an add are two


class Device(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def memory(self) -> int:
        """Free bytes."""

    @property
    def bandwidth(self) -> float: ...

    def rate(self, work: Work) -> Rate: ...

    def attention_rate(self, heads: Heads) -> float:
        """Operations a second."""


class GpuDevice(Device, Protocol):
    @property
    def link(self) -> float:
        """Bytes a second from the host's pinned memory."""

    @property
    def launch(self) -> float:
        """The seconds that each kernel adds to a replayed graph, apart from its work."""

    @property
    def round_trip(self) -> float:
        """The seconds that it takes to bring a few bytes to the host, and to send a few back."""


class Hardware(NamedTuple):
    cpu: Device
    gpus: Mapping[str, GpuDevice]  # by their cards' names, which need not start at CUDA0

    @property
    def devices(self) -> dict[str, Device]:
        return {CPU: self.cpu, **self.gpus}

    @property
    def cards(self) -> Cards:
        return {
            name: Card(int(name.removeprefix("CUDA")), gpu.label, gpu.memory)
            for name, gpu in self.gpus.items()
        }
