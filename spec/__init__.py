"""Adaptive speculative decoding. The names in `__all__` are the public interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spec.adaptive.controller import Controller, Lane, Round
    from spec.drafters.draft_tree import ROOT, DraftTree
    from spec.drafters.drafter import Draft, Drafter, DraftJob
    from spec.engine.engine import Engine
    from spec.engine.generation import Generation, Token
    from spec.engine.rules import Proposal, VerificationRule
    from spec.engine.sampling import Sampling
    from spec.engine.statistics import Statistics
    from spec.loading.load import load
    from spec.support.errors import SpecError
    from spec.target.lent import Target
    from spec.target.placement.options import Placement
    from spec.training.exported import ExportedReplies

__all__ = [
    "ROOT",
    "Controller",
    "Draft",
    "DraftJob",
    "DraftTree",
    "Drafter",
    "Engine",
    "ExportedReplies",
    "Generation",
    "Lane",
    "Placement",
    "Proposal",
    "Round",
    "Sampling",
    "SpecError",
    "Statistics",
    "Target",
    "Token",
    "VerificationRule",
    "load",
]

# Searched in order, and only when a name is asked for, so that `spec --help` imports none of them.
_MODULES = (
    "support.errors",
    "drafters.draft_tree",
    "adaptive.controller",
    "target.placement.options",
    "drafters.drafter",
    "engine.sampling",
    "engine.rules",
    "target.lent",
    "engine.generation",
    "engine.engine",
    "loading.load",
    "training.exported",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        modules = (importlib.import_module(f"spec.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module 'spec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
