"""From what a user typed to a model's header, and then to its weights."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spec.drafters.registry import kind_of, kind_of_checkpoint
from spec.kernels.stored import StoredTensor
from spec.loading import hub
from spec.loading.hub_files import choose_projector, choose_side_drafter
from spec.support.errors import SettingError, SpecError
from spec.target.conversion.conversion_cache import quantized
from spec.target.conversion.quantize import QUANT_TYPES, quant_type, stored_types
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.gguf_reader import read_gguf, read_remote_gguf
from spec.target.files.model_file import ModelFile, unreadable

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A model as it is stored, and the type that its name asks to quantize it to."""

    stored: ModelFile  # only a header, if it is still on the hub
    quantize: str | None = None
    origin: hub.HubModel | None = None
    within: bool = False  # it is the head within the origin's model

    @property
    def _type(self) -> str | None:
        return self.quantize or self.stored.usual_type

    def changed(self, changes: Mapping[str, Any]) -> "Source":
        return replace(self, stored=self.stored.changed(changes))

    def own_head(self) -> "Source | None":
        return replace(self, stored=self.stored.head, within=True) if self.stored.head else None

    def header(self) -> ModelFile:
        """The model with the types that `open` would give. Nothing is downloaded or converted."""
        if not self._type:
            return self.stored
        types, tensors = stored_types(self.stored, quant_type(self._type)), self.stored.tensors
        tensors = {name: StoredTensor.zeros(types[name], each.shape) for name, each in tensors.items()}
        return replace(self.stored, tensors=tensors, header_only=True)

    def open(self) -> ModelFile:
        (local,) = downloaded([self])
        if not self._type:
            return local.stored
        kind_of(local.stored).operations(local.stored)  # what cannot run is not worth converting
        return quantized(local.stored, self._type)


def _from_gguf(file: ModelFile) -> ModelFile:
    return kind_of(file).from_gguf(file)


def _from_checkpoint(checkpoint: Checkpoint) -> ModelFile:
    return kind_of_checkpoint(checkpoint.config).from_checkpoint(checkpoint)


def _read(path: Path, name: str) -> ModelFile:
    if path.is_file():
        return _from_gguf(read_gguf(path, name))
    if (path / "config.json").is_file():
        return _from_checkpoint(Checkpoint(path, name))
    if inside := sorted(each for each in path.glob("*") if each.suffix.lower() == ".gguf"):
        raise SpecError(f"{path} is a folder; name a file in it, such as {inside[0]}")
    raise SpecError(f"{path} is neither a GGUF file nor a folder with config.json; check the path")


def _on_hub(model: hub.HubModel, name: str, tag: str | None = None) -> Source:
    if model.folder:
        file = _read(hub.download(model), name)
    elif model.gguf:
        file = _from_gguf(read_remote_gguf(hub.remote_weights(model), name))
    else:
        file = _from_checkpoint(Checkpoint(hub.download_small_files(model), name, hub.remote_weights(model)))
    return Source(file, None if model.gguf else tag, model)


def _local_path(name: str) -> tuple[Path, str | None] | None:
    """The path that a name means, if it exists, and the type after its colon."""
    base, _, tag = name.rpartition(":")
    try:
        if (path := Path(name).expanduser()).exists():
            return path, None
        if not base or not (path := Path(base).expanduser()).exists():
            return None
    except OSError as error:
        raise unreadable(Path(name), error) from error
    if tag.upper() not in QUANT_TYPES:
        raise SpecError(f"{base} cannot be quantized to {tag} on load; choose from {', '.join(QUANT_TYPES)}")
    return path, tag


def find_model(given: ModelName, hub_file: str | None = None, or_drafters: bool = True) -> Source:
    """Read a model's header. Without `or_drafters`, a repository's drafters are passed over."""
    if not (name := os.fspath(given)):
        raise SpecError("the model's name is empty; give a GGUF file, a safetensors folder or a hub name")
    if local := _local_path(name):
        if hub_file is not None:
            raise SettingError("hf_file", f"chooses a file on the hub, but {local[0]} is here; leave it out")
        return Source(_read(local[0], str(local[0])), local[1])
    parts = hub.HUB_NAME.fullmatch(name)
    if not parts or parts["repo"].lower().endswith((".gguf", ".safetensors")):
        raise SpecError(
            f"{name} does not exist; give a GGUF file, a safetensors folder or a hub name like owner/model"
        )
    if hub_file is not None and parts["tag"]:
        log.warning(":%s has no effect: -hff chooses the file", parts["tag"])
    return _on_hub(
        hub.locate(parts["repo"], parts["tag"], hub_file, or_drafters), parts["repo"], parts["tag"]
    )


def find_projector(model: Source) -> Source | None:
    """The image encoder that the hub has beside a model's GGUF."""
    found = model.origin and model.origin.gguf and hub.locate_beside(model.origin, choose_projector)
    return _on_hub(found, f"{found.repo}/{found.gguf}") if found else None


def find_side_drafter(model: Source, prefixes: Sequence[str]) -> Source | None:
    """A drafter that the hub has beside a model's GGUF, whose name has one of these words."""
    choose = functools.partial(choose_side_drafter, prefixes)
    found = model.origin and model.origin.gguf and hub.locate_beside(model.origin, choose)
    return _on_hub(found, f"{found.repo}/{found.gguf}") if found else None


def _arrived(source: Source, origin: hub.HubModel) -> Source:
    file = _read(hub.download(origin), source.stored.name).changed(source.stored.changes)
    return replace(source, stored=replace(file.head, name=file.name) if source.within and file.head else file)


def downloaded(sources: Sequence[Source]) -> list[Source]:
    """The same models, on this machine. The total size of any downloads is logged first."""
    remote = [each.origin if each.stored.header_only else None for each in sources]
    hub.announce([each for index, each in enumerate(remote) if each and each not in remote[:index]])
    return [
        _arrived(source, origin) if origin else source for source, origin in zip(sources, remote, strict=True)
    ]
