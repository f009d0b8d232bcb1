"""Safetensors files of torch's tensors, which are written whole or not at all."""

from pathlib import Path

import safetensors.torch
import torch

from spec.support.atomic import atomic_path
from spec.support.errors import SpecError, first_line

Tensors = dict[str, torch.Tensor]


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path, cure: str) -> tuple[Tensors, dict[str, str]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise SpecError(f"{path} is damaged or unreadable ({first_line(error)}); {cure}") from error
