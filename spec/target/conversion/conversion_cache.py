"""Keeps weights that were quantized on load, so that each model is converted once."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

import platformdirs
from filelock import FileLock

from spec.support.errors import SpecError, first_line
from spec.target.conversion.quantize import quant_type, write_quantized
from spec.target.conversion.seal import is_intact, seal
from spec.target.conversion.shipped_head import is_head
from spec.target.files.gguf_reader import read_gguf
from spec.target.files.model_file import ModelFile

log = logging.getLogger(__name__)

# Part of every entry's name. Raise it when a conversion would give other bytes.
_VERSION = 1


def _cache_folders() -> list[Path]:
    """New entries go into the first. Release 0.1 used the second on every system."""
    if chosen := os.environ.get("SPEC_CACHE"):
        return [Path(chosen)]
    older = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spec"
    return [platformdirs.user_cache_path("spec", appauthor=False), older]


def _entry_name(model: ModelFile, type_name: str) -> str:
    sources = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in model.paths]
    digest = hashlib.sha256(ascii(sources).encode()).hexdigest()[:16]
    label = re.sub(r"[^\w.-]", "_", Path(model.name).name, flags=re.ASCII)[:60]
    part = "-head" * is_head(model)  # which has its model's paths
    return f"{label}{part}-{type_name}-v{_VERSION}-{digest}.weights"


def _with_weights(model: ModelFile, path: Path) -> ModelFile | None:
    try:
        tensors = read_gguf(path).tensors
    except SpecError:
        return None
    return (
        replace(model, tensors=tensors)
        if tensors.keys() == model.tensors.keys() and is_intact(path)
        else None
    )


def quantized(model: ModelFile, type_name: str) -> ModelFile:
    """`model` with quantized tensors. A missing or damaged entry is made afresh."""
    type_name = quant_type(type_name)
    paths = [folder / _entry_name(model, type_name) for folder in _cache_folders()]
    for path in paths:
        if cached := _with_weights(model, path):
            return cached
    path = paths[0]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            # Another process may have finished while we waited.
            if cached := _with_weights(model, path):
                return cached
            if path.exists():
                log.warning("%s is damaged, so it is made again", path)
            log.info("Quantizing %s to %s, once, into %s", model.name, type_name, path.parent)
            write_quantized(model, type_name, path, weights_only=True)
            seal(path)
    except OSError as error:
        raise SpecError(
            f"cannot use {path.parent} ({first_line(error)}); set SPEC_CACHE to a writable folder"
        ) from error
    return replace(model, tensors=read_gguf(path).tensors)
