"""Reads text that a user supplies in a file or a pipe."""

import io
import json
import sys
from pathlib import Path
from typing import IO, Any

import webencodings

from spec.support.errors import SpecError, first_line

MAX_TEXT_BYTES = 64 << 20
_BYTES_PER_READ = 1 << 24


def _read_within(file: IO[bytes], limit: int, label: str) -> bytes:
    """Read in pieces, since one read would set aside the whole limit."""
    whole = io.BytesIO()
    while piece := file.read(_BYTES_PER_READ):
        whole.write(piece)
        if whole.tell() > limit:
            raise SpecError(f"{label} is over the limit of {limit >> 20} MiB; give a shorter text")
    return whole.getvalue()


def _decompressed(data: bytes, limit: int, label: str) -> bytes:
    """Data that is not compressed stays as it is."""
    from xopen import xopen

    try:
        with xopen(io.BytesIO(data), "rb", threads=0) as file:
            return _read_within(file, limit, label)
    except (SpecError, MemoryError):
        raise
    except Exception as error:  # each of the library's decompressors has errors of its own
        raise SpecError(f"{label} is a damaged gzip file or other archive; get or make it again") from error


def read_text(name: str, limit: int = MAX_TEXT_BYTES, with_zeros: bool = False) -> str:
    """Read UTF-8, or UTF-16 with a byte-order mark, as Windows shells write. `-` is stdin.

    Windows' line ends become plain ones, since they would be other tokens.
    """
    label = "stdin" if name == "-" else name
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            data = _read_within(file, limit, label)
    except OSError as error:
        raise SpecError(
            f"cannot read {label}: {error.strerror}; check the path and its permissions"
        ) from error
    try:
        text: str = webencodings.decode(_decompressed(data, limit, label), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise SpecError(f"{label} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from error
    if "\0" in text and not with_zeros:
        raise SpecError(f"{label} holds zero bytes, so it is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n")


def json_value(text: str, label: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{label} is not valid JSON ({first_line(error)}); mend it there") from error


def json_object(text: str, label: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text, label), dict):
        raise SpecError(f"{label} must be a JSON object, in braces")
    return value
