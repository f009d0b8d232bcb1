"""What a chain of drafts would gain, from the times of passes on this machine."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from spec.doctor.replay import Trial


class Forecast(NamedTuple):
    break_even: float | None  # the least chance of each token at which some depth pays
    depth: int  # the best one
    tokens_per_round: float
    speed_up: float


def forecast(trial: Trial, pass_seconds: Mapping[int, float], max_depth: int) -> Forecast:
    """`pass_seconds` is the target's time by rows."""
    depths = np.arange(1, max_depth + 1)
    drafting = statistics.median(trial.fixed_seconds) + statistics.median(trial.step_seconds or [0]) * depths
    costs = (
        np.interp(depths + 1, list(pass_seconds), list(pass_seconds.values())) + drafting
    ) / pass_seconds[1]
    chances = (percent / 100 for percent in range(101))
    break_even = next((each for each in chances if (1 + np.cumsum(each**depths) >= costs).any()), None)
    tokens = [trial.tokens_per_round(depth) for depth in depths.tolist()]
    best = int(np.argmax(tokens / costs))
    return Forecast(break_even, best + 1, tokens[best], float(tokens[best] / costs[best]))
