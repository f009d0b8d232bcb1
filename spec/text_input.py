"""Reads text that a user supplies in a file or a pipe."""

import codecs
import gzip
import io
import json
import sys
import zlib
from pathlib import Path
from typing import Any

from spec.errors import SpecError, first_line

MAX_TEXT_BYTES = 64 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def read_text(name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, as Windows shells write. It may be gzipped. `-` is stdin."""
    label = "stdin" if name == "-" else name
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            data = file.read(limit + 1)
        if data.startswith(_GZIP_MAGIC) and len(data) <= limit:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise SpecError(f"{label} is a damaged gzip file; get or make it again") from error
    except OSError as error:
        raise SpecError(
            f"cannot read {label}: {error.strerror}; check the path and its permissions"
        ) from error
    if len(data) > limit:
        raise SpecError(f"{label} is over the limit of {limit >> 20} MiB; give a shorter text")
    try:
        text = data.decode(
            "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise SpecError(f"{label} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from error
    if "\0" in text:
        raise SpecError(f"{label} holds zero bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def json_value(text: str, label: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{label} is not valid JSON ({first_line(error)}); mend it there") from error


def json_object(text: str, label: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text, label), dict):
        raise SpecError(f"{label} must be a JSON object, in braces")
    return value
