"""Saves a text with all that the models know of it, so that a long prompt survives a restart.

Version 2, little-endian:

    "SPECSLOT", uint32 version, uint32 header size
    header: JSON with "model" (a fingerprint), "name", "cache" (its type), "checkpoints", "reply_start",
        "drafters", and the target's "tokens" (their count), "images" "snapshots" (their positions) and "gaps"
    the target's state
    for each of "drafters": its state, and float32 taps[count][width]
    uint32 CRC-32 of all the above

A state is int32 tokens[count]; for each layer with a cache, entries[count][key or value][heads]; and if the
model is recurrent, the float32 state at the end and at each snapshot (kernels/recurrent_state.h).
A layer that slides has no entries for the seats in the gaps, each of which is [first, end].
An f16 entry is its numbers. A quantized one is a float16 scale for each 32 numbers, and then the codes
of each, as in GGUF's blocks.

Version 1 is the same, with only "model", "name", "cache" and "tokens".
"""

import contextlib
import json
import logging
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spec.drafters.drafter import Drafter
from spec.drafters.model_drafter import ModelMemory
from spec.engine.cached_text import CachedText
from spec.engine.checkpoints import PINNED
from spec.kernels.backend import Recurrent
from spec.support.atomic import atomic_path
from spec.support.errors import SpecError
from spec.target.files.model_file import fingerprint
from spec.target.model import Model
from spec.target.state import SequenceState
from spec.target.vision.places import ImagePlace

log = logging.getLogger(__name__)

VERSION = 2
_MAGIC = b"SPECSLOT"
_LLAMA_CPP_MAGIC = b"qsgg"
_START = struct.Struct("<8sII")
_MAX_HEADER_BYTES = 1 << 20
_SKIPPED_BYTES_PER_READ = 1 << 24
Facts = dict[str, Any]


def _require_replaceable(path: Path) -> None:
    """The folder may hold other things, such as the model."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(len(_MAGIC))
        if not _MAGIC.startswith(start) and not start.startswith(_LLAMA_CPP_MAGIC):
            raise SpecError(f"{path.name} exists and is not a saved slot; choose another name")


def _state_facts(state: SequenceState) -> Facts:
    facts = {"tokens": len(state.tokens), "images": state.images, "snapshots": sorted(state.snapshots)}
    return facts | ({"gaps": state.window.gaps} if state.window else {})


def _memory_facts(memory: ModelMemory) -> Facts:
    state, ring, rows = memory.state, memory.ring, memory.ring.end - memory.ring.start
    size = 4 * len(state.tokens) + sum(size * (end - first) for _, size, first, end in state.held_runs())
    size += (1 + len(state.snapshots)) * state.recurrent.nbytes if state.recurrent else 0
    taps = [ring.start, rows, ring.nbytes // 4 // max(rows, 1)]
    own = {"model": memory.identity, "skipped": memory.skipped, "taps": taps, "bytes": size + ring.nbytes}
    return _state_facts(state) | own


def _state_parts(state: SequenceState) -> Iterator[np.ndarray]:
    yield np.array(state.tokens, "<i4")
    for layer, size, first, end in state.held_runs():
        state.cache.read_layer(layer, entries := np.empty((end - first, size), np.uint8), first)
        yield entries
    if state.recurrent:
        yield state.recurrent.numpy()
        yield from (state.snapshots[at].numpy() for at in sorted(state.snapshots))


def _whole(value: Any, most: int = 1 << 30) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(value)
    return value


class _Reader:
    """Raises ValueError, TypeError or KeyError if the file is damaged."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.left, self.checksum = file, size, 0

    def read(self, size: int) -> bytes:
        if size > self.left or len(data := self._file.read(size)) < size:
            raise ValueError(size)
        self.left, self.checksum = self.left - size, zlib.crc32(data, self.checksum)
        return data

    def array(self, dtype: str, *shape: int) -> np.ndarray:
        return np.frombuffer(self.read(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)

    def fill_state(self, state: SequenceState, facts: Facts) -> None:
        count = _whole(facts["tokens"])
        state.tokens = self.array("<i4", count).tolist()
        state.images = [
            ImagePlace(_whole(start), _whole(rows), _whole(columns), str(digest))
            for start, rows, columns, digest in facts.get("images", ())
        ]
        if state.window:
            edges = [_whole(edge, count) for first, end in facts["gaps"] for edge in (first, end)]
            if edges != sorted(set(edges)):
                raise ValueError(edges)
            state.window.gaps = [*zip(edges[::2], edges[1::2], strict=True)]
        for layer, size, first, end in state.held_runs():
            state.cache.write_layer(layer, self.array("u1", end - first, size), first)
        if state.recurrent:
            self.fill_recurrent(state.recurrent)
            for position in facts["snapshots"]:
                self.fill_recurrent(snapshot := state.recurrent.blank())
                state.snapshots[_whole(position, count)] = snapshot

    def fill_recurrent(self, recurrent: Recurrent) -> None:
        values = recurrent.numpy()
        values[:] = self.array("<f4", len(values))

    def fill_memory(self, memory: ModelMemory, facts: Facts, tap_width: int) -> None:
        self.fill_state(memory.state, facts)
        memory.skipped = _whole(facts["skipped"])
        memory.ring.start, rows, _ = map(_whole, facts["taps"])
        if rows and not tap_width:
            raise ValueError("taps for a drafter that takes none")
        if rows:
            memory.ring.write(memory.ring.start, self.array("<f4", rows, tap_width))

    def skip(self, size: int) -> None:
        for done in range(0, size, _SKIPPED_BYTES_PER_READ):
            self.read(min(_SKIPPED_BYTES_PER_READ, size - done))


class SlotFiles:
    """Make this when the model is loaded: its file may be replaced later."""

    def __init__(self, model: Model, drafters: Sequence[Drafter] = ()) -> None:
        self._model, self._drafters = model, {drafter.name: drafter for drafter in drafters}
        self._fingerprint = fingerprint(model.file)

    def _parts(self, text: CachedText) -> Iterator[np.ndarray]:
        model, memories = self._model, text.model_memories()
        facts = {
            "model": self._fingerprint,
            "name": Path(model.file.name).name,
            "cache": model.cache_format,
            "checkpoints": list(text.checkpoints.items()),
            "reply_start": text.reply_start,
            "drafters": {name: _memory_facts(memory) for name, memory in memories.items()},
        }
        header = json.dumps(facts | _state_facts(text.state)).encode()
        yield np.frombuffer(_START.pack(_MAGIC, VERSION, len(header)) + header, np.uint8)
        yield from _state_parts(text.state)
        for memory in memories.values():
            yield from _state_parts(memory.state)
            if memory.ring.nbytes:
                yield memory.ring.read(memory.ring.start, memory.ring.end)

    def save(self, text: CachedText, path: Path) -> int:
        """Returns the bytes written."""
        _require_replaceable(path)
        with atomic_path(path) as partial, partial.open("wb") as file:
            checksum = 0
            for part in self._parts(text):
                file.write(data := part.reshape(-1).view(np.uint8).data)
                checksum = zlib.crc32(data, checksum)
            file.write(checksum.to_bytes(4, "little"))
            return file.tell()

    def restore(self, path: Path, context_size: int) -> tuple[CachedText, int]:
        """A new text, and the bytes read."""
        try:
            with path.open("rb") as file:
                reader = _Reader(file, size := path.stat().st_size)
                magic, version, header_size = _START.unpack(reader.read(_START.size))
                if magic != _MAGIC:
                    raise SpecError(f"{path.name} was not saved by spec; send the prompt and save it again")
                if not 1 <= version <= VERSION:
                    raise SpecError(f"{path.name} has the format version {version}; upgrade spec")
                header = json.loads(reader.read(min(header_size, _MAX_HEADER_BYTES)))
                self._check(header, path.name, context_size)
                text = self._read_text(reader, header, path.name)
                if file.read(5) != reader.checksum.to_bytes(4, "little"):
                    raise ValueError(path)
                return text, size
        except OSError as error:
            raise SpecError(f"cannot read {path.name}: {error.strerror}; check the name") from error
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise SpecError(f"{path.name} is truncated or damaged; save the slot again") from error

    def _check(self, header: Facts, name: str, context_size: int) -> None:
        cache, count = self._model.cache_format, header["tokens"]
        if header["model"] != self._fingerprint:
            raise SpecError(f"{name} belongs to another model ({header['name']!s:.80}); load that one")
        if header["cache"] != cache:
            raise SpecError(f"{name} holds a {header['cache']!s:.20} cache, not {cache}; match -ctk and -ctv")
        if count > context_size:
            raise SpecError(f"{name} holds {count} tokens, and a slot {context_size}; raise -c")

    def _read_text(self, reader: _Reader, header: Facts, file_name: str) -> CachedText:
        text = CachedText(self._model.new_state())
        reader.fill_state(text.state, header)
        count = len(text.state.tokens)
        text.reply_start = _whole(header.get("reply_start", count))
        for name, facts in header.get("drafters", {}).items():
            drafter = self._drafters.get(name)
            memory = drafter and drafter.begin(None, [])
            if drafter and isinstance(memory, ModelMemory) and memory.identity == facts["model"]:
                reader.fill_memory(memory, facts, len(drafter.taps) * self._model.config.width)
                text.memories[name] = memory
            else:
                reader.skip(_whole(facts["bytes"], reader.left))
                log.warning(
                    "%s holds the state of a drafter that is not loaded; only the target's is restored",
                    file_name,
                )
        text.set_checkpoints(
            {_whole(at, count): _whole(worth, PINNED) for at, worth in header.get("checkpoints", ())}
        )
        return text
