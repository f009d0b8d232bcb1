"""`spec.load`"""

import inspect
from collections.abc import Callable
from typing import ParamSpec

from spec.engine.engine import Engine
from spec.loading.build import build
from spec.loading.plan import plan
from spec.loading.resolve import resolve
from spec.loading.settings import EngineSettings

Fields = ParamSpec("Fields")


def engine_for(settings: EngineSettings) -> Engine:
    return build(plan(resolve(settings)))


def _with_the_fields_of(record: Callable[Fields, EngineSettings]) -> Callable[Fields, Engine]:
    """Make `load` take the record's fields, so that they are listed once."""

    def load(*models: Fields.args, **settings: Fields.kwargs) -> Engine:
        """Load a GGUF file, a Hugging Face folder or a hub name; by default, SmolLM2-1.7B with its drafter.

        `spec_type` chooses among the built-in drafters: "auto" is n-grams, plus `draft` or else the
        model's own head. Your own `drafters`, objects or names of plug-ins, propose after those.
        `placement` steers the use of GPUs. The rest are as `spec serve`'s flags.
        """
        return engine_for(record(*models, **settings))

    load.__signature__ = inspect.signature(record).replace(return_annotation=Engine)  # type: ignore[attr-defined]
    load.__qualname__ = load.__name__  # by which pickle finds it
    return load


load = _with_the_fields_of(EngineSettings)
