"""Finds the files that a plug-in reads, so that a study can tell when its results are out of date."""

import contextlib
import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

log = logging.getLogger(__name__)

_LIBRARIES = {"spec", *sys.stdlib_module_names}


def _existing(value: object, folder: Path = Path()) -> Path | None:
    """What the value names, if it is a path."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # most texts are none
        if (
            isinstance(value, str | os.PathLike)
            and value
            and (path := folder / Path(value).expanduser()).exists()
        ):
            return path.resolve()
    return None


def located(value: Any, folder: Path) -> Any:
    """With each path that exists only in the `folder` starting from there. A bare word is left alone."""
    if isinstance(value, dict):
        return {key: located(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(located(item, folder) for item in value)
    if isinstance(value, str) and {".", "/"} & set(value) and not _existing(value):
        return str(_existing(value, folder) or value)
    return value


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Mapping | list | tuple | set):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(item)
    elif path := _existing(value):
        yield path


def _files_of(path: Path) -> list[Path]:
    """A folder's subfolders are left out, as they hold replies and checkpoints rather than weights."""
    return [each for each in path.glob("[!.]*") if each.is_file()] if path.is_dir() else [path]


def _own_modules(module: ModuleType) -> dict[Path, ModuleType]:
    """The module, and those in or below its folder that it imports at its top, directly or not."""
    home = Path(module.__file__ or "").resolve().parent
    found, waiting = dict[Path, ModuleType](), [module]
    while waiting:
        each = waiting.pop()
        path = Path(vars(each).get("__file__") or "/").resolve()
        if path in found or not path.is_relative_to(home) or each.__name__.partition(".")[0] in _LIBRARIES:
            continue
        if each is module or "site-packages" not in (home.name, *path.relative_to(home).parts):
            found[path] = each
            named = (
                value for value in vars(each).values() if inspect.isclass(value) or inspect.isfunction(value)
            )
            waiting += filter(inspect.ismodule, vars(each).values())
            waiting += filter(None, (sys.modules.get(value.__module__) for value in named))
    return found


@functools.cache
def _warn_of_missing(name: str) -> None:
    log.warning("a plug-in has %s among its files, which does not exist; check the path", name)


def _declared(owner: object, home: Path) -> Iterator[Path]:
    files = getattr(owner, "files", ())
    for name in files if isinstance(files, list | tuple | set) else [files]:
        if path := _existing(name) or _existing(name, home):
            yield path
        elif isinstance(name, str | os.PathLike):
            _warn_of_missing(str(name))


def files_read(maker: Callable[..., object], arguments: Mapping[str, Any], made: object = None) -> list[Path]:
    """Apart from its own code. Until it is `made`, what its `__init__` declares is not known."""
    module = sys.modules[maker.__module__]
    modules, own = _own_modules(module), Path(module.__file__ or "").resolve()
    defaults = {name: each.default for name, each in inspect.signature(maker).parameters.items()}
    given = [*_paths_in(defaults | dict(arguments)), *_declared(made or maker, own.parent)]
    constants = (
        _existing(value)
        for holder in (maker, *modules.values())
        for name, value in vars(holder).items()
        if not name.startswith("__")
    )
    files = {*modules, *(each for path in given for each in _files_of(path)), *filter(None, constants)}
    return sorted(path for path in files - {own} if path.is_file())
