"""A machine that a TOML file describes."""

from typing import Annotated

from pydantic import Field

from spec.kernels.operations import Heads
from spec.support.toml_file import Several, Table, checked, read_toml
from spec.target.placement.hardware import USUAL_LAUNCH_US, USUAL_ROUND_TRIP_US, Hardware, Rate, Work

Amount = Annotated[float, Field(ge=1e-6, le=1e9)]
Delay = Annotated[float, Field(ge=0, le=1e6)]


class _Described(Table):
    name: str = "as described"
    memory_gib: Amount
    bandwidth_gb_s: Amount
    tera_ops: Amount

    @property
    def label(self) -> str:
        return self.name

    @property
    def memory(self) -> int:
        return int(self.memory_gib * 2**30)

    @property
    def bandwidth(self) -> float:
        return self.bandwidth_gb_s * 1e9

    def rate(self, work: Work) -> Rate:
        return Rate(self.bandwidth, self.tera_ops * 1e12)

    def attention_rate(self, heads: Heads) -> float:
        return self.tera_ops * 1e12


class _DescribedGpu(_Described):
    link_gb_s: Amount
    launch_us: Delay = USUAL_LAUNCH_US
    round_trip_us: Delay = USUAL_ROUND_TRIP_US

    @property
    def link(self) -> float:
        return self.link_gb_s * 1e9

    @property
    def launch(self) -> float:
        return self.launch_us / 1e6

    @property
    def round_trip(self) -> float:
        return self.round_trip_us / 1e6


class _Machine(Table):
    cpu: _Described
    gpu: Annotated[Several[_DescribedGpu], Field(max_length=256)] = Field(default_factory=list)


def read_machine(name: str) -> Hardware:
    machine = checked(_Machine, read_toml(name), name)
    return Hardware(machine.cpu, {f"CUDA{number}": gpu for number, gpu in enumerate(machine.gpu)})
