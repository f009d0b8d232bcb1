"""The kinds of drafter that come in files, and the drafters that can be named without one."""

import importlib
from typing import Any

from spec.drafters.drafter import Drafter
from spec.drafters.kind import DrafterKind
from spec.drafters.ngram import NgramDrafter
from spec.support.plugins import Registry
from spec.target.files.model_file import ModelFile, Settings

# Each of these has a `KIND`. The first that owns a file gets it, and a draft model may be any model.
_MODULES = (
    "dflash.kind",
    "assistant.kind",
    "mtp.kind",
    "eagle3.kind",
    "draft_model",
)
KINDS: dict[str, DrafterKind[Any]] = {
    kind.name: kind for kind in (importlib.import_module(f"{__package__}.{name}").KIND for name in _MODULES)
}
SHIPPED_KINDS = {name: kind for name, kind in KINDS.items() if kind.comes_with_models}
DRAFTERS: Registry[Drafter] = Registry("drafter", Drafter, {"ngram": NgramDrafter})


def kind_of(file: ModelFile) -> DrafterKind[Any]:
    return next(kind for kind in KINDS.values() if kind.owns(file))


def kind_of_checkpoint(config: Settings) -> DrafterKind[Any]:
    return next(kind for kind in KINDS.values() if kind.owns_checkpoint(config))
