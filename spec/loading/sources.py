"""From what a user typed to an open model file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spec.loading import hub
from spec.support.errors import SpecError
from spec.target.conversion.conversion_cache import quantized
from spec.target.conversion.hf_folder import read_folder
from spec.target.conversion.quantize import QUANT_TYPES, quant_type, stored_types
from spec.target.files.dflash_layouts import translate_dflash_gguf
from spec.target.files.gguf_reader import read_gguf
from spec.target.files.model_file import ModelFile, unreadable
from spec.target.files.variants import standardised

ModelName = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A model as it is stored, and the type that its name asks to quantize it to."""

    stored: ModelFile
    quantize: str | None

    def open(self) -> ModelFile:
        return quantized(self.stored, self.quantize) if self.quantize else self.stored

    def header(self) -> ModelFile:
        """With the types that `open` would give, and nothing converted. Its matrices must not be read."""
        if not self.quantize:
            return self.stored
        types, tensors = stored_types(self.stored, quant_type(self.quantize)), self.stored.tensors
        changed = {
            name: replace(each, type=types[name]) for name, each in tensors.items() if types[name] != "F32"
        }
        return replace(self.stored, tensors=tensors | changed)


def _locate(name: str) -> tuple[Path, str | None] | hub.HubModel:
    if not name:
        raise SpecError("the model's name is empty; give a GGUF file, a safetensors folder or a hub name")
    base, _, tag = name.rpartition(":")
    try:
        if (path := Path(name).expanduser()).exists():
            return path, None
        if base and (path := Path(base).expanduser()).exists():
            if tag.upper() not in QUANT_TYPES:
                raise SpecError(
                    f"{base} cannot be quantized to {tag} on load; choose from {', '.join(QUANT_TYPES)}"
                )
            return path, tag
    except OSError as error:
        raise unreadable(Path(name), error) from error
    if hub.HUB_NAME.fullmatch(name) and not name.partition(":")[0].endswith((".gguf", ".safetensors")):
        return hub.locate(name)
    raise SpecError(
        f"{name} does not exist; give a GGUF file, a safetensors folder or a hub name like owner/model"
    )


def _read(path: Path, name: str) -> ModelFile:
    if path.is_file():
        return standardised(translate_dflash_gguf(read_gguf(path, name)))
    if (path / "config.json").is_file():
        return read_folder(path, name)
    if inside := sorted(path.glob("*.gguf")):
        raise SpecError(f"{path} is a folder; name a file in it, such as {inside[0]}")
    raise SpecError(f"{path} is neither a GGUF file nor a folder with config.json; check the path")


def find_models(names: Sequence[ModelName]) -> list[Source]:
    """Read the models' headers. If any must be downloaded, the total size is logged first."""
    places = [_locate(os.fspath(name)) for name in names]
    hub.announce([place for place in places if isinstance(place, hub.HubModel)])
    sources = []
    for place in places:
        if isinstance(place, hub.HubModel):
            sources.append(Source(_read(hub.download(place), place.repo), place.quantize))
        else:
            sources.append(Source(_read(place[0], str(place[0])), place[1]))
    return sources
