"""The places in replies that drafts start from, and the tokens that follow them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spec.drafters.replies import Reply


class Chains(NamedTuple):
    """Those of all the replies, one after another."""

    anchors: list[Tensor]  # for each reply, their positions
    previous: Tensor  # [chains, depth]: the token before each label, so the anchor's comes first
    labels: Tensor
    labelled: Tensor  # false past the reply's end

    def tally(self, guesses: Tensor) -> Tensor:
        """[2, depth]: by position, the chains that are right up to it, and those that reach it."""
        right = (guesses == self.labels) & self.labelled
        return torch.stack([right.cumprod(1).sum(0), self.labelled.sum(0)]).cpu()


def draw_chains(
    replies: Sequence[Reply], count: int, depth: int, random: np.random.Generator, device: torch.device
) -> Chains:
    """Up to `count` from each reply."""
    anchors, spans, labelled = [], [], []
    for reply in replies:
        drawn = torch.from_numpy(random.permutation(reply.anchors)[:count])
        positions = drawn[:, None] + torch.arange(depth + 1)
        anchors.append(drawn.to(device))
        spans.append(reply.tokens[positions.clamp(max=len(reply.tokens) - 1)])
        labelled.append(positions[:, 1:] < len(reply.tokens))
    tokens = torch.cat(spans).to(device)
    return Chains(anchors, tokens[:, :-1], tokens[:, 1:], torch.cat(labelled).to(device))
