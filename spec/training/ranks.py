"""The processes that train together. Without torchrun there is one."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from spec.support.errors import SettingError, SpecError, first_line

# One rank may wait while another generates its replies.
_PATIENCE = timedelta(days=1)


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise SpecError(
            f"cannot reach another rank ({first_line(error)}); start all with torchrun, and see their logs"
        ) from error


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        """Sum over the ranks, in place. One buffer fixes the order, so that a resumed run repeats it."""
        if self.count == 1:
            return
        flat = torch.cat([tensor.ravel() for tensor in tensors]).to(self.device)
        with _talking():
            dist.all_reduce(flat)
        for tensor, total in zip(tensors, torch.split(flat, [each.numel() for each in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def take_from_first(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            with _talking():
                dist.broadcast(shared := tensor.detach().to(self.device), 0)
            tensor.detach().copy_(shared)

    def wait(self) -> None:
        self.add_up([torch.zeros(1)])


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (parts := re.fullmatch(r"auto|cuda(?::(\d{1,3}))?", name)):
        raise SettingError("device", f"must be auto, cpu, cuda or cuda:N, not {name!r:.40}")
    index = int(parts[1] or os.environ.get("LOCAL_RANK", 0))
    if index >= (count := torch.cuda.device_count()):
        raise SettingError("device", f"needs CUDA device {index}, but torch sees {count}; use --device cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextlib.contextmanager
def joined(device_name: str) -> Iterator[Ranks]:
    device = _device(device_name)
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield Ranks(device)
        return
    with _talking():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
