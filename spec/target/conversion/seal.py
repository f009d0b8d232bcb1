"""Notices damage to a large file that is written once, without reading all of it at every start.

A record beside the file has its checksum. While the file's times are as recorded, only samples are read.
"""

import contextlib
import json
import zlib
from pathlib import Path

from spec.support.atomic import write_text
from spec.support.errors import SpecError

_VERSION = 1
_SAMPLES, _SAMPLE_BYTES, _READ_BYTES = 512, 4096, 1 << 22


def _stamp(path: Path) -> list[int]:
    facts = path.stat()
    return [facts.st_size, facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns]


def _checksum(path: Path, sampled: bool) -> int:
    size, checksum = path.stat().st_size, 0
    step, count = (
        (max(size // _SAMPLES, _SAMPLE_BYTES), _SAMPLE_BYTES) if sampled else (_READ_BYTES, _READ_BYTES)
    )
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, step):
            file.seek(start)
            checksum = zlib.crc32(file.read(count), checksum)
    return checksum


def seal(path: Path, whole: int | None = None) -> None:
    whole = _checksum(path, sampled=False) if whole is None else whole
    record = {
        "version": _VERSION,
        "stamp": _stamp(path),
        "whole": whole,
        "samples": _checksum(path, sampled=True),
    }
    with contextlib.suppress(SpecError):  # a cache may be read-only
        write_text(path.with_suffix(".seal"), json.dumps(record))


def is_intact(path: Path) -> bool:
    """A file without a record, as earlier releases left them, is taken as it is."""
    try:
        record = json.loads(path.with_suffix(".seal").read_bytes())
        if record["stamp"] == _stamp(path):
            return bool(record["samples"] == _checksum(path, sampled=True))
        if record["whole"] != _checksum(path, sampled=False):
            return False
        seal(path, record["whole"])
    except FileNotFoundError:
        seal(path)
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return True
