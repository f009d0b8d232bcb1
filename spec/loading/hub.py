"""Finds models on the Hugging Face hub. Its client owns the cache, and gives every path."""

import contextlib
import functools
import logging
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import huggingface_hub as client
from huggingface_hub import constants

from spec.drafters.registry import kind_of_checkpoint
from spec.loading.hub_files import SMALL_FILES, TOKENIZER_FILES, choose_files, named_file
from spec.support.errors import SpecError, first_line
from spec.support.text import byte_size
from spec.target.files.checkpoint import weight_files
from spec.target.files.model_file import RemoteFile, read_json

log = logging.getLogger(__name__)

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<tag>[\w.-]+))?", re.ASCII)
_TIMEOUT_SECONDS = 20

# From the names of a repository's files: the GGUF or None for safetensors, and all the files needed.
Choose = Callable[[Sequence[str]], tuple[str | None, list[str]]]


@dataclass(frozen=True)
class HubModel:
    repo: str
    gguf: str | None  # the file, or None for a safetensors folder
    folder: Path | None = None  # set if all of it is in the cache
    sizes: Mapping[str, int] = field(default_factory=dict)  # otherwise, every file that it needs
    missing_bytes: int = 0


class UnreachableError(SpecError):
    pass


@contextlib.contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except (SpecError, MemoryError):
        raise
    except Exception as error:  # the client lets its HTTP library's errors through, and has changed library
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise SpecError(
                f"{repo} is not a local path, and the hub has no such model that you may read "
                f"(HTTP {status}); check the name, or set HF_TOKEN for a gated model"
            ) from error
        raise UnreachableError(
            f"cannot download {repo} ({first_line(error)}); "
            "check the network and free disk space, or give a local path"
        ) from error


def _cached_files(repo: str) -> tuple[Path, list[str]]:
    """The folder and the names of whatever the cache holds of a repository."""
    folder = Path(client.snapshot_download(repo, allow_patterns=[], local_files_only=True))
    return folder, [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _cached(repo: str, choose: Choose) -> HubModel | None:
    """A complete copy in the cache is used as it is, without asking the network."""
    try:
        folder, files = _cached_files(repo)
        gguf, needed = choose(files)
        if gguf is None:
            has_tokenizer = kind_of_checkpoint(read_json(folder / "config.json")).runs_alone
            needed = [
                *(TOKENIZER_FILES if has_tokenizer else ()),
                *(path.name for path in weight_files(folder)),
            ]
    except (OSError, ValueError, SpecError):  # the client raises the first two for what it does not hold
        return None
    return HubModel(repo, gguf, folder) if set(needed) <= set(files) else None


def _listed(repo: str, choose: Choose) -> HubModel:
    def size_of(file: str) -> int:
        """Mirrors may leave sizes out of the listing."""
        url = client.hf_hub_url(repo, file)
        return listing.get(file) or client.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).size or 0

    with _hub_errors(repo):
        info = client.HfApi().model_info(repo, files_metadata=True, timeout=_TIMEOUT_SECONDS)
        listing = {file.rfilename: file.size for file in info.siblings or []}
        gguf, needed = choose(list(listing))
        if absent := [file for file in needed if file not in listing]:
            raise SpecError(f"{repo} lacks {absent[0]}, a part of the model; choose another type")
        sizes = {file: size_of(file) for file in needed}
        missing = [file for file in needed if not isinstance(client.try_to_load_from_cache(repo, file), str)]
    return HubModel(repo, gguf, None, sizes, sum(sizes[file] for file in missing))


def locate(repo: str, tag: str | None, file: str | None, or_drafters: bool) -> HubModel:
    """Work out which files a name means, downloading nothing. A `file` overrides the tag."""
    choose: Choose = functools.partial(choose_files, repo, tag, or_drafters=or_drafters)
    if file is not None:
        choose = functools.partial(named_file, repo, file)
    return _cached(repo, choose) or _listed(repo, choose)


class _NothingBesideError(SpecError):
    pass


def locate_beside(model: HubModel, pick: Callable[[str, Sequence[str]], str | None]) -> HubModel | None:
    """What was published beside a GGUF. `pick` is given its name and the repository's files."""

    def choose(files: Sequence[str]) -> tuple[str, list[str]]:
        if not (model.gguf and (picked := pick(model.gguf, files))):
            raise _NothingBesideError
        return named_file(model.repo, picked, files)

    try:
        return _cached(model.repo, choose) or (
            None if constants.HF_HUB_OFFLINE else _listed(model.repo, choose)
        )
    except _NothingBesideError:
        return None


def _read_start(repo: str, file: str, count: int) -> bytes:
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    headers = build_hf_headers() | {"Range": f"bytes=0-{count - 1}", "Accept-Encoding": "identity"}
    url, data = client.hf_hub_url(repo, file), bytearray()
    with (
        _hub_errors(repo),
        client.get_session().stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        ) as response,
    ):
        response.raise_for_status()
        # A mirror that ignores the range would send the whole file.
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) >= count:
                break
    return bytes(data[:count])


def remote_weights(model: HubModel) -> list[RemoteFile]:
    """The large files of a model that is not in the cache."""
    return [
        RemoteFile(
            f"{model.repo}/{file}", size or sys.maxsize, functools.partial(_read_start, model.repo, file)
        )
        for file, size in model.sizes.items()
        if file not in SMALL_FILES
    ]


def _download(repo: str, files: Sequence[str]) -> Path:
    """Returns the repository's folder. The client moves a file into place only once it is whole.

    No commit is pinned, since a mirror may serve its files under another than the one that it lists.
    """
    for _ in range(2):  # if the repository changes meanwhile, a second turn brings the earlier files along
        with _hub_errors(repo):
            folders = {Path(client.hf_hub_download(repo, file)).parents[file.count("/")] for file in files}
        if len(folders) == 1:
            return folders.pop()
    raise SpecError(f"{repo} keeps changing while it is downloaded; try again later")


def download_small_files(model: HubModel) -> Path:
    """A checkpoint's settings and tokenizer, which with its weights' headers say whether it can run."""
    if "config.json" not in model.sizes:
        raise SpecError(f"{model.repo} has no config.json; choose another repository")
    return _download(model.repo, [file for file in model.sizes if file in SMALL_FILES])


def announce(models: Sequence[HubModel]) -> None:
    """State the size of the downloads, and refuse them if the disk cannot take them."""
    sizes = Counter[str]()
    for model in models:
        sizes[model.repo] += model.missing_bytes
    if not (total := sizes.total()):
        return
    cache = Path(constants.HF_HUB_CACHE).absolute()
    free = shutil.disk_usage(next(each for each in (cache, *cache.parents) if each.exists())).free
    each = ", ".join(f"{repo} ({byte_size(size)})" for repo, size in sizes.items() if size)
    if total > free:
        raise SpecError(
            f"{cache} has {byte_size(free)} free, too little for {each}; make room, or set HF_HOME"
        )
    log.info("Downloading %s into %s: %s", byte_size(total), cache, each)


def download(model: HubModel) -> Path:
    """The model's file or folder."""
    folder = model.folder or _download(model.repo, [*model.sizes])
    return folder / model.gguf if model.gguf else folder
