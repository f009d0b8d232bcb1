"""The settings that decide a trained drafter's weights."""

import math
from dataclasses import dataclass

from spec.support.errors import SettingError
from spec.support.ranges import check_ranges, within
from spec.target.architectures.config import Config
from spec.target.architectures.dflash import MAX_BLOCK

_DEFAULT_TAPS = 5
_WARM_UP = 0.04  # of the steps


@dataclass(frozen=True, kw_only=True)
class Recipe:
    layers: int = within(2, 1, 64)
    mlp_width: int | None = within(None, 1, 1 << 17)  # None takes the target's
    block_size: int = within(8, 2, MAX_BLOCK)
    window: int = within(0, 0, 1 << 24)  # 0 sees the whole text
    markov_rank: int = within(0, 0, 4096)  # 0 has no Markov head
    epochs: float = within(6.0, 1e-6, 1e4)
    batch: int = within(4, 1, 4096)  # replies in a step, on each rank
    anchors: int = within(32, 1, 4096)  # blocks from each of them
    negatives: int = within(1024, 0, 1 << 24)  # 0 scores the whole vocabulary
    learning_rate: float = within(6e-4, 1e-9, 1e30)
    seed: int = within(0, 0, 2**32 - 1)

    def __post_init__(self) -> None:
        check_ranges(self)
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

    def rate_at(self, step: int, steps: int) -> float:
        warm = min(1.0, (step + 1) / math.ceil(_WARM_UP * steps))
        return self.learning_rate * warm * (1 + math.cos(math.pi * step / steps)) / 2


def choose_taps(target: Config, wanted: tuple[int, ...] | None) -> tuple[int, ...]:
    """By default they are spread as z-lab spreads them, from layer 1 to the third from the end."""
    last = target.layers - 2
    if wanted is None:
        first = min(1, max(last - 2, 0))
        span = max(last - 1 - first, min(last, 1))
        wanted = tuple(sorted({round(first + span * j / (_DEFAULT_TAPS - 1)) for j in range(_DEFAULT_TAPS)}))
    if not wanted or len(set(wanted)) < len(wanted) or not all(0 <= tap <= last for tap in wanted):
        raise SettingError("taps", f"must be different layers of the target, from 0 to {last}")
    return wanted
