"""A Hugging Face folder's settings and tensors, under their own names."""

import itertools
import json
import operator
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from spec.kernels.stored import FLOAT_TYPES, StoredTensor
from spec.support.errors import SpecError, first_line
from spec.target.files.model_file import (
    ModelFile,
    RemoteFile,
    Settings,
    read_json,
    tensor_in_file,
    unreadable,
)
from spec.target.files.packed_weights import CODES, holds_codes, is_fp8, unpacked

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_LENGTH_BYTES = 8  # before a safetensors header
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_FIRST_REMOTE_BYTES = 1 << 18
_REMOTE_READERS = 8
_TABLE_TYPES = {"BOOL": "I8", "I32": "I32", "I64": "I64"}  # as GGUF names them


def weight_files(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX_FILE).is_file():
        raise SpecError(
            f"{folder} has no {SINGLE_FILE}; download it (spec never loads pickled .bin or .pt files)"
        )
    index = read_json(folder / INDEX_FILE).section("weight_map")
    names = sorted({index.text(tensor) for tensor in index.values})
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise SpecError(f"{folder} lacks {name[:80]!r}, which its index lists; download the model again")
    return [folder / name for name in names]


def _damaged(source: Path | str, error: Exception) -> SpecError:
    return SpecError(f"{source} is damaged or incomplete ({first_line(error)}); download it again")


def _type_and_shape(source: Path | str, name: str, entry: dict[str, Any]) -> tuple[str, tuple[int, ...]]:
    if holds_codes(name, entry["dtype"]) and len(entry["shape"]) > 1:
        return CODES, tuple(map(operator.index, entry["shape"]))
    if entry["dtype"] in _TABLE_TYPES and len(entry["shape"]) == 1:
        return _TABLE_TYPES[entry["dtype"]], (operator.index(entry["shape"][0]),)
    if entry["dtype"] not in FLOAT_TYPES:
        raise SpecError(
            f"{source} holds {entry['dtype']!s:.20} weights; use a GGUF, "
            f"or a checkpoint in {', '.join(FLOAT_TYPES)} or FP8"
        )
    return entry["dtype"], tuple(map(operator.index, entry["shape"])) or (1,)


def _read_safetensors(path: Path) -> dict[str, StoredTensor]:
    try:
        # The library checks the header. It does not give the offsets, which we need to read in chunks.
        with path.open("rb") as file, safe_open(path, framework="numpy") as checked:
            header_bytes = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            header = json.loads(file.read(header_bytes))
            names = checked.keys()
    except SafetensorError as error:
        raise _damaged(path, error) from error
    except OSError as error:
        raise unreadable(path, error) from error
    start = _LENGTH_BYTES + header_bytes
    return {
        name: tensor_in_file(
            path, start + header[name]["data_offsets"][0], *_type_and_shape(path, name, header[name])
        )
        for name in names
    }


def _read_remote_safetensors(file: RemoteFile) -> dict[str, StoredTensor]:
    data = file.start(_FIRST_REMOTE_BYTES)
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    try:
        if end > min(_MAX_HEADER_BYTES, file.size):
            raise ValueError("its header is too long")
        header = json.loads((data if end <= len(data) else file.start(end))[_LENGTH_BYTES:end])
        header.pop("__metadata__", None)
        if any(end + entry["data_offsets"][1] > file.size for entry in header.values()):
            raise ValueError("it ends before its last tensor")
        return {
            name: StoredTensor.zeros(*_type_and_shape(file.name, name, entry))
            for name, entry in header.items()
        }
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise _damaged(file.name, error) from error


class Checkpoint:
    """A model's folder. If the weights are `remote`, it holds only the small files."""

    def __init__(self, folder: Path, name: str | None = None, remote: Sequence[RemoteFile] = ()) -> None:
        self.folder, self.name, self._remote = folder, name or str(folder), remote
        self.config, self._is_fp8 = read_json(folder / "config.json"), False

    def tensors(self) -> dict[str, StoredTensor]:
        if self._remote:
            with ThreadPoolExecutor(_REMOTE_READERS) as pool:
                shards = list(pool.map(_read_remote_safetensors, self._remote))
        else:
            shards = list(map(_read_safetensors, weight_files(self.folder)))
        stored = {name: tensor for shard in shards for name, tensor in shard.items()}
        self._is_fp8 = any(itertools.starmap(is_fp8, stored.items()))
        return unpacked(stored, self.config)

    def model_file(self, metadata: dict[str, Any], tensors: dict[str, StoredTensor]) -> ModelFile:
        """The checkpoint, once it has been translated."""
        paths = () if self._remote else (*weight_files(self.folder), self.folder / "config.json")
        named = metadata | {"general.name": Path(self.name).name or self.folder.resolve().name}
        return ModelFile(
            self.name,
            paths,
            Settings(self.name, named),
            tensors,
            header_only=bool(self._remote),
            usual_type="Q8_0" if self._is_fp8 else None,
        )
