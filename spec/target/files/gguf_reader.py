"""Reads GGUF headers. The `gguf` package's reader takes many seconds on a large vocabulary."""

import contextlib
import mmap
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spec.kernels.stored import OTHER_TYPE_NAMES, TYPE_NAMES, StoredTensor, block_size, rows_together
from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile, RemoteFile, Settings, tensor_in_file, unreadable

MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 18
MAX_ARRAY_ITEMS = 1 << 23
MAX_STRING_BYTES = 1 << 27
MAX_NESTING = 4
MAX_REMOTE_HEADER_BYTES = 1 << 28
_FIRST_REMOTE_BYTES = 1 << 16

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")
STRING, ARRAY = 8, 9
NUMBER_TYPES: dict[int, np.dtype[Any]] = {
    kind: np.dtype(code)
    for kind, code in enumerate(
        ["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?", "", "", "<u8", "<i8", "<f8"]
    )
    if code
}
_LENGTH = struct.Struct("<Q")
_Shard = tuple[Settings, dict[str, StoredTensor]]


class _NeedsMoreError(Exception):
    """The header goes on past the bytes that are at hand."""


class _Header:
    """`data` is the file, or its start. Tensors can be read only from a file that has a path."""

    def __init__(self, source: Path | str, data: mmap.mmap | bytes, size: int) -> None:
        self.source, self.data, self.size = source, data, size
        self.at = 0

    def damaged(self, problem: str) -> SpecError:
        return SpecError(f"{self.source} is damaged or incomplete: {problem}; download it again")

    def past_the_end(self, end: int, problem: str) -> Exception:
        return _NeedsMoreError() if len(self.data) < end <= self.size else self.damaged(problem)

    def take(self, size: int) -> bytes:
        if self.at + size > len(self.data):
            raise self.past_the_end(self.at + size, "it ends inside its header")
        self.at += size
        return self.data[self.at - size : self.at]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self, what: str, limit: int, size: int = 8) -> int:
        count = self.unsigned(size)
        if count > limit:
            raise self.damaged(f"it claims {count} {what}, and the limit is {limit}")
        return count

    def strings(self, count: int) -> list[str]:
        # A vocabulary is half a million of these, hence the locals.
        data, at, last, strings = self.data, self.at, len(self.data), []
        for _ in range(count):
            start = at + 8
            at = start + _LENGTH.unpack_from(data, at)[0] if start <= last else start
            if at > last or at - start > MAX_STRING_BYTES:
                raise self.past_the_end(at, "a text in its header runs past the end")
            strings.append(data[start:at].decode(errors="replace"))
        self.at = at
        return strings

    def values(self, kind: int, count: int, depth: int = 0) -> Any:
        if kind == STRING:
            return self.strings(count)
        if kind in NUMBER_TYPES:
            return np.frombuffer(self.take(count * NUMBER_TYPES[kind].itemsize), NUMBER_TYPES[kind])
        if kind != ARRAY:
            raise self.damaged(f"its header has a value of unknown type {kind}")
        if depth == MAX_NESTING or count > MAX_KEYS:
            raise self.damaged(f"its header nests over {MAX_NESTING} arrays deep, or over {MAX_KEYS} wide")
        return [
            self.values(self.unsigned(4), self.count("items", MAX_ARRAY_ITEMS), depth + 1)
            for _ in range(count)
        ]

    def metadata(self, keys: int) -> Settings:
        values = {}
        for _ in range(keys):
            (key,) = self.strings(1)
            if key in values:
                raise self.damaged(f"the key {key[:80]!r} appears twice")
            (values[key],) = self.values(self.unsigned(4), 1)
        return Settings(str(self.source), values)

    def tensors(self, count: int, alignment: int) -> dict[str, StoredTensor]:
        entries = []
        for _ in range(count):
            (name,) = self.strings(1)
            sizes = [
                self.count("values in a row", 1 << 40) for _ in range(self.count("dimensions", 4, size=4))
            ]
            entries.append((name[:200], tuple(reversed(sizes)) or (1,), self.unsigned(4), self.unsigned(8)))
        start = -(-self.at // alignment) * alignment

        tensors = {}
        for name, shape, type_id, offset in entries:
            if name in tensors or offset % alignment:
                raise self.damaged(f"the tensor {name!r} is repeated or misplaced")
            type_name = TYPE_NAMES.get(type_id) or OTHER_TYPE_NAMES.get(type_id, f"#{type_id}")
            tensor = tensors[name] = (
                tensor_in_file(self.source, start + offset, type_name, shape)
                if isinstance(self.source, Path)
                else StoredTensor.zeros(type_name, shape)
            )
            # An unknown type's size is unknown too. It can be listed, and fails the load by name.
            if type_id not in TYPE_NAMES:
                continue
            if shape[-1] % block_size(type_name)[0] or tensor.rows % rows_together(type_name):
                raise self.damaged(f"the rows of {name!r} are not whole {type_name} blocks")
            if start + offset + tensor.nbytes > self.size:
                raise self.damaged(f"it ends after {self.size} bytes, before the end of {name!r}")
        return tensors

    def read(self) -> _Shard:
        if self.take(4) != b"GGUF":
            raise _foreign(Path(self.source), self.data[:32])
        if (version := self.unsigned(4)) not in (2, 3):
            raise SpecError(
                f"{self.source} has GGUF version {version}; use a little-endian file of version 2 or 3"
            )
        tensor_count = self.count("tensors", MAX_TENSORS)
        metadata = self.metadata(self.count("keys", MAX_KEYS))
        return metadata, self.tensors(tensor_count, metadata.integer("general.alignment", 32))


def _foreign(path: Path, start: bytes) -> SpecError:
    if path.suffix == ".safetensors":
        return SpecError(f"{path} is not a GGUF file; name its folder, which also holds config.json")
    if start.startswith(b"version https://git-lfs"):
        return SpecError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    if start[:4] in (b"lmgg", b"fmgg", b"tjgg"):
        return SpecError(f"{path} is in the old GGML format; get a GGUF of this model")
    found = f"starts with {start[:8]!r}" if start else "is empty"
    return SpecError(
        f"{path} is not a GGUF file (it {found}); give a GGUF, a safetensors folder or a hub name"
    )


def _read_shard(path: Path) -> _Shard:
    try:
        with path.open("rb") as file:
            if not (start := file.read(32)).startswith(b"GGUF"):
                raise _foreign(path, start)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Header(path, data, len(data)).read()
    except OSError as error:
        raise unreadable(path, error) from error


def _read_remote_shard(file: RemoteFile) -> _Shard:
    """A header does not give its own length, so ever longer starts are tried."""
    count = _FIRST_REMOTE_BYTES
    while count <= MAX_REMOTE_HEADER_BYTES:
        with contextlib.suppress(_NeedsMoreError):
            data = file.start(count)
            return _Header(file.name, data, file.size if len(data) == count else len(data)).read()
        count *= 4
    raise SpecError(
        f"{file.name} has a header of over {MAX_REMOTE_HEADER_BYTES >> 20} MiB; choose another file"
    )


def _joined(shards: Sequence[_Shard], source: Path | str) -> _Shard:
    metadata, count = shards[0][0], len(shards)
    tensors = {key: tensor for _, some in shards for key, tensor in some.items()}
    in_order = [settings.integer("split.no", least=0) for settings, _ in shards] == list(range(count))
    counts = {len(tensors), sum(len(some) for _, some in shards), metadata.integer("split.tensors.count")}
    if not in_order or len(counts) > 1:
        raise SpecError(f"the {count} parts of {source} do not belong together; download them again")
    return metadata, tensors


def _shard_paths(path: Path, count: int) -> list[Path]:
    name = SHARD_NAME.fullmatch(path.name)
    if name is None or int(name["count"]) != count:
        raise SpecError(
            f"{path} is one of {count} parts; restore their names, like NAME-00001-of-{count:05}.gguf"
        )
    paths = [
        path.with_name(f"{name['stem']}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)
    ]
    for shard in paths:
        if not shard.is_file():
            raise SpecError(f"{shard} is missing; put all {count} parts of the model in one folder")
    return paths


def read_gguf(path: Path, name: str | None = None) -> ModelFile:
    """Open a GGUF file, or a split model by any of its parts."""
    metadata, tensors = _read_shard(path)
    count = metadata.integer("split.count", 1, least=0, most=99999)
    if count <= 1:
        return ModelFile(name or str(path), (path,), metadata, tensors)

    paths = _shard_paths(path, count)
    shards = [(metadata, tensors) if shard == path else _read_shard(shard) for shard in paths]
    return ModelFile(name or str(path), tuple(paths), *_joined(shards, path))


def read_remote_gguf(parts: Sequence[RemoteFile], name: str) -> ModelFile:
    """Read the header of a file, or of all the parts of a split model."""
    shards = list(map(_read_remote_shard, parts))
    metadata, tensors = _joined(shards, parts[0].name) if len(shards) > 1 else shards[0]
    return ModelFile(name, (), metadata, tensors, header_only=True)
