"""Saves a sequence's state, so that a long prompt survives a restart.

Version 1, little-endian:

    "SPECSLOT", uint32 version, uint32 header size
    header: JSON with "model" (a fingerprint), "name", "cache" (its type) and "tokens" (their count)
    int32 tokens[count]
    for each layer: entries[count][key or value][heads]
    uint32 CRC-32 of all the above

An f16 entry is its numbers. A quantized one is a float16 scale for each 32 numbers, and then the codes
of each, as in GGUF's blocks.
"""

import contextlib
import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spec.atomic import atomic_path
from spec.errors import SpecError
from spec.target.model import Model
from spec.target.state import SequenceState

VERSION = 1
_MAGIC = b"SPECSLOT"
_LLAMA_CPP_MAGIC = b"qsgg"
_START = struct.Struct("<8sII")
_MAX_HEADER_BYTES = 1 << 20


def fingerprint(model: Model) -> str:
    """A row of each tensor tells fine-tunes and quantizations apart, wherever the file has moved."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.file.tensors.items()):
        digest.update(f"{name} {tensor.type} {tensor.shape}".encode())
        digest.update(tensor.read(tensor.rows // 2, 1).tobytes())
    return digest.hexdigest()


def _require_replaceable(path: Path) -> None:
    """The folder may hold other things, such as the model."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(len(_MAGIC))
        if not _MAGIC.startswith(start) and not start.startswith(_LLAMA_CPP_MAGIC):
            raise SpecError(f"{path.name} exists and is not a saved slot; choose another name")


class SlotFiles:
    """Make this when the model is loaded: its file may be replaced later."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._fingerprint = fingerprint(model)

    def _parts(self, state: SequenceState) -> Iterator[bytes]:
        model, count = self._model, len(state.tokens)
        facts = {"model": self._fingerprint, "name": Path(model.file.name).name}
        header = json.dumps(facts | {"cache": model.cache_format, "tokens": count}).encode()
        yield _START.pack(_MAGIC, VERSION, len(header)) + header
        yield np.array(state.tokens, "<i4").tobytes()
        entries = np.empty((count, state.cache.slot_bytes), np.uint8)
        for layer in range(model.config.layers):
            state.cache.read_layer(layer, entries)
            yield entries.tobytes()

    def save(self, state: SequenceState, path: Path) -> int:
        """Returns the bytes written."""
        _require_replaceable(path)
        with atomic_path(path) as partial, partial.open("wb") as file:
            checksum = 0
            for part in self._parts(state):
                file.write(part)
                checksum = zlib.crc32(part, checksum)
            file.write(checksum.to_bytes(4, "little"))
            return file.tell()

    def restore(self, path: Path, context_size: int) -> tuple[SequenceState, int]:
        """A new state, and the bytes read."""
        model, checksum = self._model, 0
        damaged = SpecError(f"{path.name} is truncated or damaged; save the slot again")

        def read(size: int) -> bytes:
            nonlocal checksum
            if len(data := file.read(size)) < size:
                raise damaged
            checksum = zlib.crc32(data, checksum)
            return data

        try:
            with path.open("rb") as file:
                magic, version, header_size = _START.unpack(read(_START.size))
                if magic != _MAGIC:
                    raise SpecError(f"{path.name} was not saved by spec; send the prompt and save it again")
                if version != VERSION:
                    raise SpecError(f"{path.name} has the format version {version}; upgrade spec")
                header = json.loads(read(min(header_size, _MAX_HEADER_BYTES)))
                count = self._check(header, path.name, context_size)
                state = model.new_state()
                size = state.cache.slot_bytes
                state.tokens = np.frombuffer(read(4 * count), "<i4").tolist()
                for layer in range(model.config.layers):
                    state.cache.write_layer(
                        layer, np.frombuffer(read(count * size), np.uint8).reshape(count, size)
                    )
                if file.read(5) != checksum.to_bytes(4, "little"):
                    raise damaged
                return state, file.tell()
        except OSError as error:
            raise SpecError(f"cannot read {path.name}: {error.strerror}; check the name") from error
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise damaged from error

    def _check(self, header: dict[str, Any], name: str, context_size: int) -> int:
        """Returns the count of tokens."""
        cache, count = self._model.cache_format, header["tokens"]
        if header["model"] != self._fingerprint:
            raise SpecError(f"{name} belongs to another model ({header['name']!s:.80}); load that one")
        if header["cache"] != cache:
            raise SpecError(f"{name} holds a {header['cache']!s:.20} cache, not {cache}; match -ctk and -ctv")
        if count > context_size:
            raise SpecError(f"{name} holds {count} tokens, and a slot {context_size}; raise -c")
        if count < 0:
            raise ValueError(count)
        return int(count)
