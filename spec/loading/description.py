"""Describes a model file from its header, whether or not we can run it."""

import contextlib
import math
from collections import Counter
from typing import Any

import numpy as np

from spec.drafters.registry import kind_of
from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config, read_config
from spec.target.architectures.registry import ARCHITECTURES
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.tokenizer import Tokenizer


def _config(file: ModelFile) -> Config:
    """An architecture that we do not run still has the usual keys."""
    kind = kind_of(file)
    return (
        read_config(file) if kind.runs_alone and file.architecture not in ARCHITECTURES else kind.config(file)
    )


def _head(model: ModelFile) -> dict[str, Any] | None:
    if (head := model.head) is None:
        return None
    own = [tensor for name, tensor in head.tensors.items() if name not in model.tensors]
    kind, problem = kind_of(head), None
    try:
        kind.operations(head)
    except SpecError as error:
        problem = str(error)
    return {
        "kind": kind.name,
        "description": kind.description,
        "parameters": sum(tensor.size for tensor in own),
        "bytes": sum(tensor.nbytes for tensor in own),
        "problem": problem,
    }


def describe(file: ModelFile, remote_bytes: int = 0) -> dict[str, Any]:
    """The facts, as plain values. Sizes that the header does not give are left out."""
    values = file.metadata.values
    parameters: Counter[str] = Counter()
    for tensor in file.tensors.values():
        parameters[tensor.type] += tensor.size
    facts: dict[str, Any] = {
        "name": plain(values.get("general.name", file.name)),
        "architecture": plain(values.get("general.architecture")),
        "bytes": remote_bytes or sum(path.stat().st_size for path in file.paths),
        "tensors": len(file.tensors),
        "parameters": parameters.total(),
        "parameters_by_type": dict(parameters.most_common()),
        "tokenizer": plain(values.get("tokenizer.ggml.model")),
        "pretokenizer": plain(values.get("tokenizer.ggml.pre")),
        "chat_template": "tokenizer.chat_template" in file.metadata,
        "head": _head(file),
        "problem": None,
    }
    with contextlib.suppress(SpecError):
        config = _config(file)
        facts |= {
            "layers": config.layers,
            "width": config.width,
            "query_heads": config.heads.query,
            "key_value_heads": config.heads.key_value,
            "head_size": config.heads.size,
            "context_length": config.context_length,
            "vocabulary": config.vocabulary_rows,
            "cache_bytes_per_token": config.cache_bytes_per_token,
            "recurrent_layers": len(config.recurrent_layers),
            "recurrent_bytes": config.recurrent_bytes,
            "sliding_window": config.window or None,
            "window_bytes": config.window_bytes,
            "latent_rank": config.latent_rank or None,
            "experts": config.experts and config.experts.count,
            "experts_used": config.experts and config.experts.routing.used,
        }
    try:
        (kind := kind_of(file)).operations(file)
        if kind.runs_alone:
            Tokenizer(file)
    except SpecError as error:
        facts["problem"] = str(error)
    return facts


def plain(value: Any, most_items: int = 16) -> Any:
    """A metadata value as JSON can hold it. A long list becomes its length."""
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value] if len(value) <= most_items else f"[{len(value)} items]"
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
