"""A model's settings and tensors, before any weight is read."""

import errno
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spec.kernels.stored import Bytes, StoredTensor, row_bytes
from spec.support.errors import SpecError, first_line

MAX_JSON_BYTES = 256 << 20


@dataclass(frozen=True)
class Settings:
    """Values from a file, checked as they are asked for. A default of None makes a key required."""

    source: str
    values: dict[str, Any]

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def _get(self, key: str, default: Any, wanted: str, valid: Callable[[Any], bool]) -> Any:
        value = self.values[key] if key in self else default
        if value is None:
            raise SpecError(f"{self.source} has no {key}; download or convert the model again")
        if isinstance(value, np.generic):
            value = value.item()
        if not valid(value):
            found = " ".join(repr(value)[:60].split())
            raise SpecError(
                f"{self.source}: {key} is {found}, not {wanted}; download or convert the model again"
            )
        return value

    def integer(self, key: str, default: int | None = None, least: int = 1, most: int = 1 << 24) -> int:
        wanted = f"a whole number from {least} to {most}"
        return int(self._get(key, default, wanted, lambda v: type(v) is int and least <= v <= most))

    def number(self, key: str, default: float | None = None, or_zero: bool = False) -> float:
        def valid(value: Any) -> bool:
            return type(value) in (int, float) and (0 < value < 1e30 or (or_zero and value == 0))

        return float(self._get(key, default, "a positive number", valid))

    def flag(self, key: str, default: bool | None = None) -> bool:
        return bool(self._get(key, default, "true or false", lambda v: type(v) is bool))

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._get(key, default, "text", lambda v: isinstance(v, str)))

    def texts(self, key: str) -> list[str]:
        return list(
            self._get(
                key, None, "a list of texts", lambda v: isinstance(v, list) and set(map(type, v)) <= {str}
            )
        )

    def numbers(self, key: str, length: int) -> list[Any]:
        wanted = f"a list of {length} numbers"
        return list(
            self._get(key, None, wanted, lambda v: isinstance(v, np.ndarray) and len(v) == length).tolist()
        )

    def integers(self, key: str, least: int, most: int) -> list[int]:
        def valid(value: Any) -> bool:
            items = value.tolist() if isinstance(value, np.ndarray) else value
            is_list = isinstance(items, list) and len(items) > 0
            return is_list and all(type(item) in (int, bool) and least <= item <= most for item in items)

        return list(map(int, self._get(key, None, f"a list of whole numbers from {least} to {most}", valid)))

    def by_layer(self, key: str, layers: int, least: int = 1, most: int = 1 << 24) -> list[int]:
        """A whole number for each layer, given as a list or as one for all."""
        if not isinstance(self.values.get(key), list | np.ndarray):
            return [self.integer(key, least=least, most=most)] * layers
        self._get(key, None, f"a list for {layers} layers", lambda v: len(v) >= layers)
        return self.integers(key, least, most)[:layers]

    def section(self, key: str) -> "Settings":
        return Settings(self.source, self._get(key, {}, "an object", lambda v: isinstance(v, dict)))


@dataclass(frozen=True)
class ModelFile:
    name: str  # what the user called it
    paths: tuple[Path, ...]
    metadata: Settings  # numbers are numpy values of the type that a GGUF stores
    tensors: dict[str, StoredTensor]
    tokenizer_json: Path | None = None
    header_only: bool = False  # its weights are still on the hub, and read as zeros
    head: "ModelFile | None" = None  # the drafter that came within it
    usual_type: str | None = (
        None  # what it is quantized to unless a type is named, as floats would be too large
    )
    changes: Mapping[str, Any] = field(default_factory=dict)  # that settings made to its metadata

    @property
    def architecture(self) -> str:
        return self.metadata.text("general.architecture")

    def changed(self, changes: Mapping[str, Any]) -> "ModelFile":
        """With these keys, which lack the architecture's prefix, and its head too."""
        if not changes:
            return self
        values = self.metadata.values | {
            f"{self.architecture}.{key}": value for key, value in changes.items()
        }
        metadata, head = Settings(self.metadata.source, values), self.head and self.head.changed(changes)
        return replace(self, metadata=metadata, head=head, changes=changes)

    def only_looked_up(self, name: str) -> bool:
        """Whether a token reads just one row of a tensor: an embedding that is not also the head."""
        return name.endswith("token_embd.weight") and (
            name != "token_embd.weight" or "output.weight" in self.tensors
        )


class RemoteFile(NamedTuple):
    """A file whose start can be read without downloading the rest."""

    name: str
    size: int
    start: Callable[[int], bytes]  # its first bytes, up to so many


def fingerprint(model: ModelFile) -> str:
    """A row of each tensor tells fine-tunes and quantizations apart, wherever the file has moved."""
    digest = hashlib.sha256(
        "".join(f"{key} {value}" for key, value in sorted(model.changes.items())).encode()
    )
    for name, tensor in sorted(model.tensors.items()):
        digest.update(f"{name} {tensor.type} {tensor.shape}".encode())
        digest.update(tensor.read(tensor.rows // 2, 1).tobytes())
    return digest.hexdigest()


def unreadable(path: Path, error: OSError) -> SpecError:
    return SpecError(
        f"cannot read {path}: {error.strerror or first_line(error)}; check the path and its permissions"
    )


def read_json(path: Path) -> Settings:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise SpecError(
                f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB; check that it is the right file"
            )
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise SpecError(
            f"{path} is not valid JSON ({first_line(error)}); mend it or download it again"
        ) from error
    if not isinstance(values, dict):
        raise SpecError(f"{path} does not hold a JSON object; mend it or download it again")
    return Settings(str(path), values)


def tensor_in_file(path: Path, offset: int, type_name: str, shape: tuple[int, ...]) -> StoredTensor:
    # Read unless memory is short: mapped pages would count as our memory beside their repacked copy,
    # and a file that shrank would crash the process.
    def read(first: int, count: int) -> Bytes:
        data = np.empty((count, row_bytes(type_name, shape[-1])), np.uint8)
        try:
            with path.open("rb") as file:
                file.seek(offset + first * data.shape[1])
                received = file.readinto(data.data)
        except OSError as error:
            raise unreadable(path, error) from error
        if received != math.prod(data.shape):
            raise SpecError(f"{path} became shorter while it was being read; wait until it is whole")
        return data

    def map() -> Bytes:
        try:
            return np.memmap(
                path, np.uint8, "r", offset, (math.prod(shape[:-1]), row_bytes(type_name, shape[-1]))
            )
        except OSError as error:
            raise MemoryError if error.errno == errno.ENOMEM else unreadable(path, error) from error

    return StoredTensor(type_name, shape, read, map)
