"""The drafters that can be named without a model file."""

from spec.drafters.drafter import Drafter
from spec.drafters.ngram import NgramDrafter
from spec.support.plugins import Registry

DRAFTERS: Registry[Drafter] = Registry("drafter", Drafter, {"ngram": NgramDrafter})
