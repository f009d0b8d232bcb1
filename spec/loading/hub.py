"""Finds models on the Hugging Face hub, through its client's cache."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import constants

from spec.support.errors import SpecError, first_line
from spec.support.text import byte_size
from spec.target.conversion.hf_folder import INDEX_FILE, SINGLE_FILE, translate_any_config, weight_files
from spec.target.conversion.quantize import QUANT_TYPES
from spec.target.files.dflash_layouts import is_dflash
from spec.target.files.gguf_reader import SHARD_NAME
from spec.target.files.model_file import read_json
from spec.target.vision.projector import PREPROCESSOR_FILE

log = logging.getLogger(__name__)

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<tag>[\w.-]+))?", re.ASCII)
_PREFERRED_TAGS = ("Q4_K_M", "Q4_0", "Q8_0")
_REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SMALL_FILES = (
    *_REQUIRED_FILES,
    "generation_config.json",
    "chat_template.jinja",
    PREPROCESSOR_FILE,
    INDEX_FILE,
)
_WEIGHT_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-\d+\.safetensors")
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class HubModel:
    repo: str
    gguf: str | None  # the file, or None for a safetensors folder
    quantize: str | None  # the type that the name's tag asks of safetensors
    folder: Path | None = None  # set if all of it is in the cache
    files: Sequence[str] = ()
    missing: dict[str, int] = field(default_factory=dict)  # files to download, with their sizes


def _tag_of(file: str) -> str:
    shard = SHARD_NAME.fullmatch(file)
    stem = shard["stem"] if shard else file.removesuffix(".gguf")
    return re.split(r"[-./]", stem)[-1].upper()


def _first_parts(files: Sequence[str]) -> list[str]:
    models = (f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
    return sorted(
        (f for f in models if not (shard := SHARD_NAME.fullmatch(f)) or int(shard["number"]) == 1), key=len
    )


def _all_parts(first: str) -> list[str]:
    if not (shard := SHARD_NAME.fullmatch(first)):
        return [first]
    return [f"{shard['stem']}-{i:05}-of-{shard['count']}.gguf" for i in range(1, int(shard["count"]) + 1)]


def _tagged(files: Sequence[str], tag: str) -> str | None:
    pattern = re.compile(rf"(^|[-./_]){re.escape(tag)}(-\d{{5}}-of-\d{{5}})?(\.gguf)?$", re.IGNORECASE)
    return next((file for file in _first_parts(files) if pattern.search(file)), None)


def choose_files(repo: str, tag: str | None, files: Sequence[str]) -> tuple[str | None, list[str]]:
    """The GGUF that a name means (None for safetensors), and every file that it needs, weights last."""
    weights = [SINGLE_FILE] if SINGLE_FILE in files else sorted(filter(_WEIGHT_SHARD.fullmatch, files))
    ggufs = _first_parts(files)
    if tag:
        chosen = _tagged(files, tag)
    else:
        preferred = filter(None, [*(_tagged(files, each) for each in _PREFERRED_TAGS), *ggufs])
        chosen = None if weights else next(preferred, None)
    if chosen:
        return chosen, _all_parts(chosen)
    if weights and (tag is None or tag.upper() in QUANT_TYPES):
        return None, [name for name in _SMALL_FILES if name in files] + weights
    if tags := sorted({*map(_tag_of, ggufs), *(QUANT_TYPES if weights else ())}):
        raise SpecError(f"{repo} has no {tag} weights; choose from {', '.join(tags)}")
    raise SpecError(f"{repo} holds neither GGUF nor safetensors weights; choose another repository")


def _snapshot(repo: str) -> Path:
    """The folder of whatever the cache holds of a repository."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repo, allow_patterns=[], local_files_only=True))


def _cached(repo: str, tag: str | None) -> HubModel | None:
    """A complete copy in the cache is used as it is, without asking the network."""
    try:
        folder = _snapshot(repo)
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        gguf, needed = choose_files(repo, tag, files)
        if gguf is None:
            small = () if is_dflash(read_json(folder / "config.json")) else _REQUIRED_FILES
            needed = [*small, *(path.name for path in weight_files(folder))]
    except (OSError, ValueError, SpecError):
        return None
    return HubModel(repo, gguf, None if gguf else tag, folder) if set(needed) <= set(files) else None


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
        raise SpecError(
            f"cannot download {repo} ({first_line(error)}); "
            "check the network and free disk space, or give a local path"
        ) from error


def locate(name: str) -> HubModel:
    """Work out what `repo` or `repo:TAG` needs, downloading nothing."""
    parts = HUB_NAME.fullmatch(name)
    assert parts is not None
    repo, tag = parts["repo"], parts["tag"]
    if cached := _cached(repo, tag):
        return cached

    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    with _hub_errors(repo):
        info = HfApi().model_info(repo, files_metadata=True, timeout=_TIMEOUT_SECONDS)
        sizes = {file.rfilename: file.size for file in info.siblings or []}
        gguf, needed = choose_files(repo, tag, list(sizes))
        # Mirrors may leave sizes out of the listing.
        missing = {
            file: sizes.get(file)
            or get_hf_file_metadata(hf_hub_url(repo, file), timeout=_TIMEOUT_SECONDS).size
            or 0
            for file in needed
            if not isinstance(try_to_load_from_cache(repo, file), str)
        }
    return HubModel(repo, gguf, None if gguf else tag, files=needed, missing=missing)


def announce(models: Sequence[HubModel]) -> None:
    sizes = {model.repo: sum(model.missing.values()) for model in models if model.missing}
    if sizes:
        each = ", ".join(f"{repo} ({byte_size(size)})" for repo, size in sizes.items())
        log.info("Downloading %s into %s: %s", byte_size(sum(sizes.values())), constants.HF_HUB_CACHE, each)


def download(model: HubModel) -> Path:
    """The model's file or folder. The client moves a file into place only once it is whole."""
    if not (folder := model.folder):
        from huggingface_hub import hf_hub_download

        for file in model.files:
            with _hub_errors(model.repo):
                path = Path(hf_hub_download(model.repo, file))
            if file == "config.json":
                # Refuses a model that we cannot run before its weights come.
                translate_any_config(read_json(path))
        folder = path.parents[file.count("/")]
    return folder / model.gguf if model.gguf else folder
