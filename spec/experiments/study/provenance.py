"""The hardware, versions and hashes that a result came from."""

import hashlib
import importlib.metadata
import platform
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from spec.experiments.study.workloads import digest
from spec.support.host import processor_name
from spec.target.files.model_file import ModelFile


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def machine_facts() -> dict[str, Any]:
    return {
        "processor": processor_name(),
        "cores": psutil.cpu_count(logical=False),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("specdraft", "numpy", "tokenizers")},
    }


def model_facts(file: ModelFile) -> dict[str, Any]:
    """The hashes are of the files as they were given, before any quantizing."""
    sizes = Counter[str]()
    for tensor in file.tensors.values():
        sizes[tensor.type] += tensor.size
    return {
        "architecture": file.architecture,
        "parameters": sizes.total(),
        "type": sizes.most_common(1)[0][0],
        "chat_template_sha256": digest(file.metadata.text("tokenizer.chat_template", "")),
        **{f"sha256 of {path.name}": sha256_of(path) for path in file.paths},
    }
