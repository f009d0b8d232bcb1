"""Files that appear whole or not at all."""

import contextlib
import glob
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from spec.support.errors import SpecError, WriteError, first_line

PARTIAL_SUFFIX = ".partial"


def _is_abandoned(partial: Path, writer: int) -> bool:
    import psutil

    try:
        # A process that is younger than the file only has the writer's number. Start times are to a second.
        return psutil.Process(writer).create_time() > partial.stat().st_mtime + 2
    except (psutil.NoSuchProcess, OverflowError):
        return True
    except psutil.Error:
        return False


def _sweep(path: Path) -> None:
    """Remove what killed processes left of this file. A partial file's name has its writer's number."""
    start = f"{path.name[:100]}."
    with contextlib.suppress(OSError):
        for partial in path.parent.glob(f"{glob.escape(start)}{'[0-9a-f]' * 8}*{PARTIAL_SUFFIX}"):
            if _is_abandoned(partial, int(partial.name[len(start) :][:8], 16)):
                partial.unlink()


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which replaces `path` if the block succeeds."""
    _sweep(path)
    partial = path.with_name(f"{path.name[:100]}.{os.getpid():08x}{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = error.strerror or first_line(error)
        raise WriteError(f"cannot write {path}: {reason}; check the folder and its free space") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(text.encode(errors="backslashreplace"))


def is_in_use(folder: Path, marker: str, what: str) -> bool:
    """Whether the folder holds the file that marks it as `what`. Fails if it holds something else."""
    names = [each.name for each in folder.iterdir()] if folder.is_dir() else []
    if marker in names:
        return True
    if folder.is_file() or any(not name.endswith((".lock", PARTIAL_SUFFIX)) for name in names):
        raise SpecError(f"{folder} holds something else than {what}; name a new folder")
    return False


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
