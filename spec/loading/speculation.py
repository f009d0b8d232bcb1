"""The speculation types: which of the built-in drafters to load."""

from collections.abc import Sequence

from spec.drafters.ngram import NgramDrafter
from spec.drafters.registry import KINDS
from spec.support.errors import SpecError, unknown_choice

AUTO, NONE, NGRAM = "auto", "none", NgramDrafter.name
TYPES = (AUTO, NONE, NGRAM, *sorted(KINDS))
# What llama.cpp and its forks call them.
_NGRAM_ALIASES = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache", "suffix")
_ALIASES = dict.fromkeys(_NGRAM_ALIASES, NGRAM) | {
    alias: kind.name for kind in KINDS.values() for alias in kind.aliases
}


def speculation_types(spec_type: str | Sequence[str]) -> set[str]:
    """The types in a `--spec-type` list, without aliases. It is empty for "none"."""
    types = set()
    for name in spec_type.split(",") if isinstance(spec_type, str) else spec_type:
        spelling = name.strip().lower().replace("_", "-")
        if (found := _ALIASES.get(spelling, spelling)) not in TYPES:
            raise unknown_choice("speculation type", name, TYPES)
        types.add(found)
    if NONE in types and len(types) > 1:
        raise SpecError("the speculation type none cannot be combined with others; choose one or the other")
    return types - {NONE}
