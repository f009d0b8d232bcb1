"""The folder that `spec train --export` writes. docs/training.md has its layout."""

import os
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import torch
from torch import Tensor

from spec.support.errors import SpecError, unknown_choice
from spec.support.tensor_files import read_tensors
from spec.support.text_input import json_object, read_text

VERSION = 1
MANIFEST = "export.json"
REPLIES = "replies"
_AGAIN = "delete it, and repeat `spec train --export`"

FileName = Annotated[str, pydantic.Field(pattern=r"^\w+\.safetensors$")]


class Manifest(pydantic.BaseModel):
    version: int = VERSION
    target: str  # a fingerprint of its weights
    layers: int
    width: int
    vocabulary_size: int
    taps: list[int]
    top_k: int
    max_tokens: int
    temperature: float
    training: list[FileName]
    held_out: list[FileName]


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / MANIFEST).is_file():
        raise SpecError(f"{folder} has no {MANIFEST}; name a folder that `spec train --export` wrote")
    values = json_object(read_text(str(path)), str(path))
    if values.get("version") != VERSION:
        raise SpecError(f"{path} has the version {values.get('version')!r:.20}, not {VERSION}; upgrade spec")
    try:
        return Manifest.model_validate(values)
    except pydantic.ValidationError as error:
        raise SpecError(f"{path} is damaged (see {error.errors()[0]['loc'][0]}); {_AGAIN}") from error


class ExportedReplies(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Each item is one reply's tensors, by name. Taps come as float32, and ids as int64."""

    def __init__(
        self, folder: str | os.PathLike[str], split: Literal["training", "held_out"] = "training"
    ) -> None:
        self._manifest = manifest = read_manifest(folder := Path(folder).expanduser())
        if split not in (splits := {"training": manifest.training, "held_out": manifest.held_out}):
            raise unknown_choice("split", str(split), splits)
        self.taps, self.width = tuple(manifest.taps), manifest.width
        self._paths = [folder / REPLIES / name for name in splits[split]]
        if missing := sum(not path.is_file() for path in self._paths):
            raise SpecError(f"{folder} lacks {missing} replies; repeat `spec train --export` to finish it")

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        tensors, _ = read_tensors(path := self._paths[index], _AGAIN)
        length, best = tensors.get("tokens", torch.empty(0)).numel(), tensors.get("top_ids", torch.empty(0))
        scored = (*best.shape[:1], self._manifest.top_k)
        shapes = {"tokens": (length,), "start": (), "taps": (length - 1, len(self.taps), self.width)}
        if {name: each.shape for name, each in tensors.items()} != shapes | dict.fromkeys(
            ("top_ids", "top_logprobs"), scored
        ):
            raise SpecError(f"{path} does not have the tensors that {MANIFEST} describes; {_AGAIN}")
        return {
            name: each.float() if each.is_floating_point() else each.long() for name, each in tensors.items()
        }
