"""The hardware, versions and hashes that a result came from."""

import functools
import hashlib
import importlib.metadata
import platform
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from spec.experiments.study.workloads import digest
from spec.support.host import processor_name
from spec.support.plugin_files import files_read
from spec.support.plugins import Plugin
from spec.target.files.model_file import ModelFile

READS = "reads "  # before the path of a file that a plug-in reads


@functools.lru_cache(4096)
def _hashed(path: Path, _version: tuple[int, int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of(path: Path) -> str:
    """A file is read once, unless it changes."""
    try:
        status = path.stat()
        return _hashed(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        return f"unreadable ({error.strerror})"


def plugin_facts(plugin: Plugin[Any], folder: Path, made: object = None) -> dict[str, str]:
    """Paths start from the study's `folder` where they can, so that it may move."""
    assert plugin.file
    folder, facts = folder.resolve(), {"sha256": sha256_of(plugin.file)}
    for path in files_read(plugin.maker, plugin.arguments, made):
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        facts[READS + name.as_posix()] = sha256_of(path)
    return facts


def machine_facts() -> dict[str, Any]:
    return {
        "processor": processor_name(),
        "cores": psutil.cpu_count(logical=False),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("specdraft", "numpy", "tokenizers")},
    }


def model_hashes(file: ModelFile) -> dict[str, str]:
    """Of the files as they were given, before any quantizing."""
    template = digest(file.metadata.text("tokenizer.chat_template", ""))
    return {"chat_template_sha256": template} | {
        f"sha256 of {path.name}": sha256_of(path) for path in file.paths
    }


def model_facts(file: ModelFile) -> dict[str, Any]:
    sizes = Counter[str]()
    for tensor in file.tensors.values():
        sizes[tensor.type] += tensor.size
    facts = {
        "architecture": file.architecture,
        "parameters": sizes.total(),
        "type": sizes.most_common(1)[0][0],
    }
    return facts | model_hashes(file)
