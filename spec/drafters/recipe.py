"""The settings that decide a trained drafter's weights."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from spec.support.ranges import check_ranges, within
from spec.target.architectures.parts.config import Config

_WARM_UP = 0.04  # of the steps


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """A kind adds its own fields. Each is a flag of `spec train`, with its `meaning` and any `aliases`."""

    tap_count: ClassVar[int | None] = None  # if the kind reads a fixed number of taps
    distils: ClassVar[bool] = False  # it learns the target's distribution, given the final norm's output

    mlp_width: int | None = within(None, 1, 1 << 17, meaning="The feed-forward width (the target's).")
    anchors: int = within(32, 1, 4096, meaning="Drafts from each reply in a step (32).")
    epochs: float = within(6.0, 1e-6, 1e4, meaning="Passes over the replies (6).")
    batch: int = within(4, 1, 4096, meaning="Replies in a step, on each rank (4).")
    learning_rate: float = within(6e-4, 1e-9, 1e30, meaning="AdamW's peak rate (0.0006).", aliases=["--lr"])
    seed: int = within(0, 0, 2**32 - 1, meaning="For the weights and the batches (0).", aliases=["-s"])

    def __post_init__(self) -> None:
        check_ranges(self)

    @property
    @abstractmethod
    def depth(self) -> int:
        """How many drafted positions are trained and scored."""

    @abstractmethod
    def default_taps(self, target: Config) -> tuple[int, ...]: ...

    def rate_at(self, step: int, steps: int) -> float:
        warm = min(1.0, (step + 1) / math.ceil(_WARM_UP * steps))
        return self.learning_rate * warm * (1 + math.cos(math.pi * step / steps)) / 2
