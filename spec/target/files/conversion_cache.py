"""Keeps weights that were quantized on load, so that each model is converted once."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from spec.atomic import PARTIAL_SUFFIX
from spec.errors import SpecError, first_line
from spec.target.files.gguf_reader import read_gguf
from spec.target.files.model_file import ModelFile
from spec.target.files.quantize import quant_type, write_quantized

log = logging.getLogger(__name__)

# Part of every entry's name. Raise it when a conversion would give other bytes.
_VERSION = 1


def cache_folder() -> Path:
    if chosen := os.environ.get("SPEC_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spec"


def _entry_path(model: ModelFile, type_name: str) -> Path:
    sources = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in model.paths]
    digest = hashlib.sha256(ascii(sources).encode()).hexdigest()[:16]
    label = re.sub(r"[^\w.-]", "_", Path(model.name).name, flags=re.ASCII)[:60]
    return cache_folder() / f"{label}-{type_name}-v{_VERSION}-{digest}.weights"


def _with_weights(model: ModelFile, path: Path) -> ModelFile | None:
    try:
        tensors = read_gguf(path).tensors
    except SpecError:
        return None
    return replace(model, tensors=tensors) if tensors.keys() == model.tensors.keys() else None


def quantized(model: ModelFile, type_name: str) -> ModelFile:
    """`model` with quantized tensors. A missing or damaged entry is made afresh."""
    type_name = quant_type(type_name)
    path = _entry_path(model, type_name)
    if cached := _with_weights(model, path):
        return cached
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            # Another process may have finished while we waited, or been killed half way.
            if cached := _with_weights(model, path):
                return cached
            for stale in path.parent.glob(f"{path.name}*{PARTIAL_SUFFIX}"):
                stale.unlink()
            log.info("Quantizing %s to %s, once, into %s", model.name, type_name, path.parent)
            write_quantized(model, type_name, path, weights_only=True)
    except OSError as error:
        raise SpecError(
            f"cannot use {path.parent} ({first_line(error)}); set SPEC_CACHE to a writable folder"
        ) from error
    return replace(model, tensors=read_gguf(path).tensors)
