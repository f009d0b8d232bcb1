"""Reads text that a user supplies in a file or a pipe."""

import codecs
import json
import sys
from pathlib import Path
from typing import Any

from spec.errors import SpecError, first_line

MAX_TEXT_BYTES = 64 << 20


def read_text(name: str) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, as Windows shells write. `-` is stdin."""
    label = "stdin" if name == "-" else name
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise SpecError(
            f"cannot read {label}: {error.strerror}; check the path and its permissions"
        ) from error
    if len(data) > MAX_TEXT_BYTES:
        raise SpecError(f"{label} is over the limit of {MAX_TEXT_BYTES >> 20} MiB; give a shorter text")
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
