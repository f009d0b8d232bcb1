"""Files that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from spec.support.errors import SpecError, first_line

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which replaces `path` if the block succeeds."""
    partial = path.with_name(f"{path.name[:100]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = error.strerror or first_line(error)
        raise SpecError(f"cannot write {path}: {reason}; check the folder and its free space") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def locked_folder(path: Path, lock_name: str) -> Iterator[None]:
    """Create the folder if need be, and keep other runs out of it."""
    import filelock

    lock = filelock.FileLock(path / lock_name, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise SpecError(f"another run is using {path}; wait for it, or name a new folder") from error
    except OSError as error:
        raise SpecError(f"cannot use {path} ({first_line(error)}); name a writable folder") from error
    try:
        yield
    finally:
        lock.release()
