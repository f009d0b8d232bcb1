"""What a kind of drafter gives the training loop."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from spec.drafters.replies import Reply
from spec.target.architectures.parts.config import Config
from spec.target.files.model_file import ModelFile


class Survey(NamedTuple):
    """What the replies of all ranks are like."""

    token_counts: Tensor  # with the prompts'
    reply_counts: Tensor  # without
    tap_scales: Tensor  # they bring each channel of the taps to a mean square of about 1


class Objective(Protocol):
    def loss(self, replies: Sequence[Reply], random: np.random.Generator) -> Tensor: ...

    def tally(self, reply: Reply, random: np.random.Generator) -> Tensor:
        """[2, depth]: by position, the drafts that are right up to it, and those that reach it."""


class Training(NamedTuple):
    """Each `Any` is the kind's own network or recipe."""

    # (the target's sizes, the number of taps, recipe) -> a new network
    network: Callable[[Config, int, Any], nn.Module]
    # (network, target, recipe, survey)
    objective: Callable[[Any, ModelFile, Any, Survey], Objective]
    # (folder, network, target, taps, recipe) -> the file to draft with
    export: Callable[[Path, Any, ModelFile, Sequence[int], Any], Path]
