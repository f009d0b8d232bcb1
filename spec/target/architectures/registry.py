"""The architectures that run."""

import importlib
from collections.abc import Iterable

from spec.support.errors import SpecError
from spec.target.architectures.parts.config import Config
from spec.target.architectures.parts.record import Architecture
from spec.target.files.model_file import ModelFile, Settings

# Each of these files ends with its `ARCHITECTURES`.
_FILES = (
    "llama",
    "qwen2",
    "qwen3",
    "qwen35",
    "deepseek2",
    "smollm3",
    "gemma3",
    "gemma4",
    "gpt_oss",
    "glm4moe",
    "minimax_m2",
    "mistral3",
    "qwen3next",
    "qwen3vl",
)
ARCHITECTURES: dict[str, Architecture] = {
    architecture.name: architecture
    for file in _FILES
    for architecture in importlib.import_module(f"{__package__}.{file}").ARCHITECTURES
}


def _unknown(source: str, name: str, known: Iterable[str]) -> SpecError:
    return SpecError(f"{source} has the architecture {name[:60]!r}; spec runs {', '.join(known)}")


def architecture_of(model: ModelFile) -> Architecture:
    if model.architecture not in ARCHITECTURES:
        raise _unknown(model.name, model.architecture, ARCHITECTURES)
    return ARCHITECTURES[model.architecture]


def architecture_of_checkpoint(config: Settings) -> Architecture:
    by_type = {name: each for each in ARCHITECTURES.values() for name in each.model_types}
    if (name := config.text("model_type")) not in by_type:
        raise _unknown(config.source, name, by_type)
    return by_type[name]


def config_of(model: ModelFile) -> Config:
    return architecture_of(model).config(model)
