"""The settings that decide an EAGLE-3 head's weights."""

from dataclasses import dataclass

from spec.drafters.eagle3.header import USUAL_TAP_COUNT, usual_taps
from spec.drafters.recipe import Recipe
from spec.support.ranges import within
from spec.target.architectures.parts.config import Config


@dataclass(frozen=True, kw_only=True)
class UnrolledRecipe(Recipe):
    tap_count = USUAL_TAP_COUNT
    distils = True

    unroll: int = within(5, 1, 64, meaning="Steps in a chain (5).", aliases=["--ttt-length"])
    draft_vocab_size: int = within(
        32000, 2, 1 << 24, meaning="Draft only the replies' N commonest tokens (32000)."
    )

    @property
    def depth(self) -> int:
        return self.unroll

    def default_taps(self, target: Config) -> tuple[int, ...]:
        """The published ones. A target too shallow for them to differ gives its first, middle and last."""
        low, middle, high = usual_taps(target.layers)
        if low < middle < high:
            return low, middle, high
        return 0, target.layers // 2, max(target.layers - 1, 2)
