"""Finds the drafters, controllers and verification rules that users write.

A name is a built-in one, an entry point, `module:Class`, `file.py` or `file.py:Class`. Keyword arguments
may follow in brackets, as in `threshold(least_confidence=0.5)`.
"""

import ast
import contextlib
import hashlib
import importlib
import importlib.metadata
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from spec.support.errors import SpecError, first_line, unknown_choice
from spec.support.plugin_files import located

Kind = TypeVar("Kind")

_CODE = re.compile(r"(?P<file>.+\.py)(:(?P<in_file>\w+))?|(?P<module>\w+(\.\w+)*):(?P<in_module>\w+)")
_WITH_ARGUMENTS = re.compile(r"(.+?)\((\s*(?:\w+\s*=.*)?)\)", re.DOTALL)
_user_files: set[str] = set()


def split_arguments(name: str) -> tuple[str, dict[str, Any]]:
    """The values are Python literals, so nothing is run."""
    if not (parts := _WITH_ARGUMENTS.fullmatch(name)):
        return name, {}
    try:
        call = ast.parse(f"f({parts[2]})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            return parts[1], {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise SpecError(f"cannot read the arguments of {name[:80]!r}; write them like (width=3, mode='fast')")


def blame(error: BaseException) -> SpecError | None:
    """The error in one line, if it came through a plug-in's code."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in _user_files]
    if not frames:
        return None
    return SpecError(
        f"the plug-in {frames[-1].filename} failed at line {frames[-1].lineno}, in {frames[-1].name} "
        f"({type(error).__name__}: {first_line(error)}); mend it there"
    )


@contextlib.contextmanager
def blaming() -> Iterator[None]:
    """Turn a plug-in's errors into ours."""
    try:
        yield
    except SpecError:
        raise
    except Exception as error:
        if blamed := blame(error):
            raise blamed from error
        raise


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SpecError(f"the plug-in {path} does not exist; check the path")
    path, source = path.resolve(), path.read_bytes()
    name = f"_spec_plugin_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        _user_files.add(str(path))
        module = ModuleType(name)
        module.__file__ = str(path)
        # Dataclasses look their module up while it runs, and it may import the files beside it.
        sys.modules[name] = module
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import(name: str, folder: Path) -> ModuleType:
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    importlib.invalidate_caches()
    return importlib.import_module(name)


@dataclass(frozen=True)
class Plugin(Generic[Kind]):
    name: str
    maker: Callable[..., Kind]
    arguments: Mapping[str, Any]
    file: Path | None = None  # of a user's code

    @property
    def _wants_target(self) -> bool:
        return "target" in inspect.signature(self.maker).parameters and "target" not in self.arguments

    def check_arguments(self) -> None:
        signature = inspect.signature(self.maker)
        try:
            signature.bind(**self.arguments, **({"target": None} if self._wants_target else {}))
        except TypeError as error:
            known = ", ".join(name for name in signature.parameters if name != "target") or "none"
            raise SpecError(f"{self.name[:80]}: {error}; its arguments are {known}") from error

    def create(self, target: object = None) -> Kind:
        """A class with a parameter named `target` is given the target model."""
        try:
            return self.maker(**self.arguments, **({"target": target} if self._wants_target else {}))
        except SpecError:
            raise
        except Exception as error:
            raise blame(error) or SpecError(f"{self.name[:80]}: {first_line(error)}; mend it") from error


class Registry(Generic[Kind]):
    """Installed packages add names under the entry-point group `spec.<kind>s`."""

    def __init__(self, kind: str, base: type, built_in: Mapping[str, Callable[..., Kind]]) -> None:
        self._kind, self._base, self._built_in = kind, base, built_in

    def _entry_points(self) -> dict[str, importlib.metadata.EntryPoint]:
        return {each.name: each for each in importlib.metadata.entry_points(group=f"spec.{self._kind}s")}

    def knows(self, name: str) -> bool:
        """Whether it has the form of a plug-in's name. This runs none of the user's code."""
        bare = split_arguments(name)[0]
        return bare in self._built_in or bool(_CODE.fullmatch(bare)) or bare in self._entry_points()

    def is_built_in(self, name: str) -> bool:
        return split_arguments(name)[0] in self._built_in

    def check(self, name: str, also: tuple[str, ...] = ()) -> None:
        if not self.knows(name):
            choices = [*self._built_in, *self._entry_points(), *also, "FILE.py", "MODULE:CLASS"]
            raise unknown_choice(self._kind, name, choices)

    def find(self, name: str, folder: Path = Path()) -> Plugin[Kind]:
        """Files, modules and the paths among the arguments are looked for in `folder` too."""
        self.check(name)
        bare, arguments = split_arguments(name)
        if self.is_built_in(name):
            plugin = Plugin(name, self._built_in[bare], arguments)
        else:
            maker = self._load(bare, folder)
            if file := getattr(sys.modules.get(maker.__module__), "__file__", None):
                _user_files.add(file)
            plugin = Plugin(name, maker, located(arguments, folder), Path(file) if file else None)
        plugin.check_arguments()
        return plugin

    def _load(self, name: str, folder: Path) -> Any:
        try:
            if not (parts := _CODE.fullmatch(name)):
                return self._checked(self._entry_points()[name].load(), name)
            if parts["file"]:
                return self._choose(
                    _run_file(folder / Path(parts["file"]).expanduser()), parts["in_file"], name
                )
            return self._choose(_import(parts["module"], folder), parts["in_module"], name)
        except SpecError:
            raise
        except (Exception, SystemExit) as error:
            raise blame(error) or SpecError(
                f"cannot load the {self._kind} {name} ({type(error).__name__}: {first_line(error)}); "
                "check that it is installed and runs"
            ) from error

    def _choose(self, module: ModuleType, wanted: str | None, name: str) -> Any:
        if wanted and hasattr(module, wanted):
            return self._checked(getattr(module, wanted), name)
        own = {
            key: each
            for key, each in vars(module).items()
            if isinstance(each, type) and issubclass(each, self._base) and each.__module__ == module.__name__
        }
        if not own:
            raise SpecError(f"{name} defines no {self._kind}; derive a class from spec.{self._base.__name__}")
        if wanted:
            raise unknown_choice(f"{self._kind} class", wanted, own)
        whole = [key for key, each in own.items() if not inspect.isabstract(each)] or [*own]
        if len(whole) > 1:
            raise SpecError(f"{name} defines {' and '.join(whole)}; name one, as in {name}:{whole[0]}")
        return self._checked(own[whole[0]], name)

    def _checked(self, maker: object, name: str) -> Any:
        if not isinstance(maker, type) or not issubclass(maker, self._base):
            raise SpecError(f"{name} is no {self._kind}; derive it from spec.{self._base.__name__}")
        if missing := getattr(maker, "__abstractmethods__", None):
            raise SpecError(f"{name} lacks the method {', '.join(sorted(missing))}; write it")
        return maker
