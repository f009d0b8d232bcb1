"""The settings that decide a DFlash drafter's weights."""

import math
from dataclasses import dataclass

from spec.drafters.dflash.header import MAX_BLOCK
from spec.drafters.recipe import Recipe
from spec.support.errors import SettingError
from spec.support.ranges import within
from spec.target.architectures.parts.config import Config

_DEFAULT_TAPS = 5


@dataclass(frozen=True, kw_only=True)
class BlockRecipe(Recipe):
    layers: int = within(2, 1, 64, meaning="The drafter's layers (2).")
    block_size: int = within(8, 2, MAX_BLOCK, meaning="Rows in a block (8).")
    window: int = within(0, 0, 1 << 24, meaning="Attend to the last N positions only (all).")
    markov_rank: int = within(0, 0, 4096, meaning="Add DSpark's Markov head, of this rank (none).")
    negatives: int = within(
        1024,
        0,
        1 << 24,
        meaning="Score the batch's tokens, the N commonest and N random ones; 0 scores all (1024).",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.window < self.block_size:
            raise SettingError("window", f"must be 0, or at least the block size, {self.block_size}")

    @property
    def from_anchor(self) -> bool:
        """A drafter with a Markov head has DSpark's rows, which predict the token after their own."""
        return self.markov_rank > 0

    @property
    def depth(self) -> int:
        return self.block_size - 1 + self.from_anchor

    @property
    def position_weights(self) -> list[float]:
        """The decay is the paper's at block sizes 8 and 16."""
        return [math.exp(-position / (1 + 3 * self.block_size / 8)) for position in range(self.depth)]

    def default_taps(self, target: Config) -> tuple[int, ...]:
        """They are spread as z-lab spreads them, from layer 1 to the third from the end."""
        last = max(target.layers - 2, 0)
        first = min(1, max(last - 2, 0))
        span = max(last - 1 - first, min(last, 1))
        return tuple(sorted({round(first + span * j / (_DEFAULT_TAPS - 1)) for j in range(_DEFAULT_TAPS)}))
