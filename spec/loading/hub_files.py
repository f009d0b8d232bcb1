"""Chooses among a repository's files, by their names, as llama.cpp's `-hf` does."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from spec.drafters.registry import KINDS
from spec.support.errors import SpecError, unknown_choice
from spec.target.conversion.quantize import QUANT_TYPES
from spec.target.files.checkpoint import INDEX_FILE, SINGLE_FILE
from spec.target.files.gguf_reader import SHARD_NAME
from spec.target.vision.projector import PREPROCESSOR_FILE

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
SMALL_FILES = (
    "config.json",
    *TOKENIZER_FILES,
    "generation_config.json",
    "chat_template.jinja",
    PREPROCESSOR_FILE,
    INDEX_FILE,
)
_PREFERRED_TAGS = ("Q4_K_M", "Q4_0", "Q8_0")
_PREFERRED_PROJECTOR_TAGS = ("F16", "BF16", "Q8_0")
_WEIGHT_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-\d+\.safetensors")
_TYPE_NAME = re.compile(r"(?<![a-z0-9])([it]?q\d|b?f16|f32|mxfp4)", re.IGNORECASE)
_DRAFTER_WORDS = "|".join(word for kind in KINDS.values() for word in kind.file_prefixes)
_PERHAPS_SIDE_FILE = re.compile(rf"{_DRAFTER_WORDS}|imatrix", re.IGNORECASE)


def _drafter_pattern(words: str) -> re.Pattern[str]:
    """In capitals inside a name, such a word may also mean a model that has the drafter within it."""
    return re.compile(rf"(^|/)(?i:{words})[-_./]|[-_.]({words})[-_.]")


def _tag_of(file: str) -> str:
    shard = SHARD_NAME.fullmatch(file)
    stem = shard["stem"] if shard else file.removesuffix(".gguf")
    return re.split(r"[-./]", stem)[-1].upper()


def _first_parts(files: Sequence[str]) -> list[str]:
    """The GGUFs, each by its first part. The plainest names come first."""
    shards = {file: SHARD_NAME.fullmatch(file) for file in files if file.endswith(".gguf")}
    firsts = (file for file, shard in shards.items() if not shard or int(shard["number"]) == 1)
    return sorted(firsts, key=lambda file: (len(file), file))


def _is_projector(file: str) -> bool:
    return "mmproj" in file.lower()


def _is_importance_matrix(file: str) -> bool:
    """A model that was quantized with one may say so in its name, but then it names its type too."""
    name = PurePosixPath(file).name.lower()
    return name.startswith("imatrix") or ("imatrix" in name and not _TYPE_NAME.search(name))


def _candidates(files: Sequence[str], or_drafters: bool) -> list[list[str]]:
    """The GGUFs that a name may mean, in groups from the surest."""
    weights = [
        file for file in _first_parts(files) if not _is_projector(file) and not _is_importance_matrix(file)
    ]
    models = [file for file in weights if not _drafter_pattern(_DRAFTER_WORDS).search(file)]
    plain = [file for file in models if not _PERHAPS_SIDE_FILE.search(file)]
    return [plain, models, weights] if or_drafters else [plain, models]


def _all_parts(file: str) -> list[str]:
    if not (shard := SHARD_NAME.fullmatch(file)):
        return [file]
    return [f"{shard['stem']}-{i:05}-of-{shard['count']}.gguf" for i in range(1, int(shard["count"]) + 1)]


def _tagged(ggufs: Sequence[str], tag: str) -> str | None:
    pattern = re.compile(rf"(^|[-./_]){re.escape(tag)}(-\d{{5}}-of-\d{{5}})?(\.gguf)?$", re.IGNORECASE)
    return next(filter(pattern.search, ggufs), None)


def _preferred(ggufs: Sequence[str], tags: Sequence[str]) -> str | None:
    return next(filter(None, [*(_tagged(ggufs, tag) for tag in tags), *ggufs]), None)


def choose_files(
    repo: str, tag: str | None, files: Sequence[str], or_drafters: bool = False
) -> tuple[str | None, list[str]]:
    """The GGUF that a name means (None for safetensors), and every file that it needs, weights last.

    The files beside a model are never taken for it. With `or_drafters`, a drafter's is, if no model fits.
    """
    weights = [SINGLE_FILE] if SINGLE_FILE in files else sorted(filter(_WEIGHT_SHARD.fullmatch, files))
    groups = _candidates(files, or_drafters)
    for ggufs in groups:
        if chosen := _tagged(ggufs, tag) if tag else None if weights else _preferred(ggufs, _PREFERRED_TAGS):
            return chosen, _all_parts(chosen)
    if weights and (tag is None or tag.upper() in QUANT_TYPES):
        return None, [name for name in SMALL_FILES if name in files] + weights
    if tags := sorted({*map(_tag_of, groups[-1]), *(QUANT_TYPES if weights else ())}):
        raise SpecError(f"{repo} has no {tag} weights; choose from {', '.join(tags)}")
    if others := _first_parts(files):
        raise SpecError(
            f"{repo} holds no model, only files that go beside one, such as {others[0]}; "
            "name a drafter with -md, or choose the file with -hff"
        )
    raise SpecError(f"{repo} holds neither GGUF nor safetensors weights; choose another repository")


def named_file(repo: str, file: str, files: Sequence[str]) -> tuple[str, list[str]]:
    """Like `choose_files`, for the GGUF that a user named. Any part of a split model will do."""
    if file in files and file.endswith(".gguf"):
        return _all_parts(file)[0], _all_parts(file)
    if not (ggufs := _first_parts(files)):
        raise SpecError(f"{repo} holds no GGUF file; leave out -hff")
    raise unknown_choice(f"file of {repo}", file, ggufs)


def _nearest(model: str, ggufs: Sequence[str], tags: Sequence[str]) -> str | None:
    """From the model's folder, or else one above."""
    for folder in PurePosixPath(model).parents:
        if here := [file for file in ggufs if PurePosixPath(file).parent == folder]:
            return _preferred(here, tags)
    return None


def choose_projector(model: str, files: Sequence[str]) -> str | None:
    return _nearest(model, list(filter(_is_projector, _first_parts(files))), _PREFERRED_PROJECTOR_TAGS)


def choose_side_drafter(words: Sequence[str], model: str, files: Sequence[str]) -> str | None:
    """It may also have a folder of its own. The model's type is preferred, and then a small one."""
    named = _drafter_pattern("|".join(words))
    ggufs, tags = [*filter(named.search, _first_parts(files))], (_tag_of(model), *_PREFERRED_TAGS)
    return _nearest(model, ggufs, tags) or _preferred(ggufs, tags)
