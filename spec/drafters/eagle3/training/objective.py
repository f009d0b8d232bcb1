"""Scores the head's unrolled chains against the target's replies."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spec.drafters.eagle3.training.network import Network, Text
from spec.drafters.eagle3.training.recipe import UnrolledRecipe
from spec.drafters.learning import Survey
from spec.drafters.replies import Reply
from spec.drafters.trainable.chains import Chains, draw_chains
from spec.drafters.trainable.tables import embedding_and_head
from spec.target.files.model_file import ModelFile

log = logging.getLogger(__name__)

_DECAY = 0.8  # a step weighs so much of the one before, as it counts only if that one is accepted


class Objective:
    """The target's embedding stays as it is."""

    def __init__(self, network: Network, recipe: UnrolledRecipe, embedding: Tensor, head: Tensor) -> None:
        self._network, self._recipe, self._device = network, recipe, embedding.device
        self._embedding, self._head = embedding, head[network.token_ids]

    def draft(self, replies: Sequence[Reply], random: np.random.Generator) -> tuple[Chains, Tensor]:
        """Each step is given the reply's own token, as a draft counts only while it is right."""
        recipe, device, texts = self._recipe, self._device, []
        chains = draw_chains(replies, recipe.anchors, recipe.depth, random, device)
        for reply, anchors in zip(replies, chains.anchors, strict=True):
            rows = int(anchors.max())
            embedded = self._embedding[reply.tokens[1 : rows + 1].to(device)]
            texts.append(Text(reply.taps[:rows].to(device), embedded, anchors - 1))
        return chains, self._network(texts, self._embedding[chains.previous])

    def _distributions(self, final: Tensor, anchors: Tensor) -> Tensor:
        """The target's, over the head's tokens, for each step of a reply's chains."""
        positions = anchors[:, None] + torch.arange(self._recipe.depth, device=self._device)
        # Chains overlap, so there are fewer positions than steps.
        needed, places = torch.unique(positions.clamp(max=len(final) - 1), return_inverse=True)
        return (final.to(self._device)[needed] @ self._head.T).float().softmax(-1)[places]

    def loss(self, replies: Sequence[Reply], random: np.random.Generator) -> Tensor:
        (chains, logits), ids = self.draft(replies, random), self._network.token_ids
        rows = torch.searchsorted(ids, chains.labels.contiguous()).clamp(max=len(ids) - 1)
        wanted = [
            self._distributions(reply.final, anchors)
            for reply, anchors in zip(replies, chains.anchors, strict=True)
            if reply.final is not None
        ]
        scores = logits.log_softmax(-1)
        gains = (torch.cat(wanted) * scores).sum(-1) if wanted else scores.gather(-1, rows[..., None])[..., 0]
        # A label that the head lacks has nothing to teach it.
        counted = chains.labelled & (ids[rows] == chains.labels)
        weights = counted * _DECAY ** torch.arange(self._recipe.depth, device=self._device)
        return -(gains * weights).sum() / weights.sum().clamp(min=1e-9)

    @torch.no_grad()
    def tally(self, reply: Reply, random: np.random.Generator) -> Tensor:
        chains, logits = self.draft([reply], random)
        return chains.tally(self._network.token_ids[logits.argmax(-1)])


def commonest(survey: Survey, count: int, rows: int) -> Tensor:
    """So many of `rows` token ids, in order. Ties go to the prompts' tokens, and then to low ids."""
    counts = (
        np.pad(each.numpy(), (0, rows - len(each))) for each in (survey.token_counts, survey.reply_counts)
    )
    return torch.from_numpy(np.sort(np.lexsort([-each for each in counts])[:count]))


def start(network: Network, target: ModelFile, recipe: UnrolledRecipe, survey: Survey) -> Objective:
    """Fit a new network to the replies, and give its objective."""
    ids = commonest(survey, len(network.token_ids), network.sizes.vocabulary_rows)
    counts = survey.reply_counts
    covered = float(counts[ids[ids < len(counts)]].sum() / counts.sum())
    log.info("The head's %d tokens make up %.1f%% of the replies", len(ids), 100 * covered)
    embedding, head = embedding_and_head(target, network.tap_scales.device)
    network.tap_scales.copy_(survey.tap_scales)
    network.token_ids.copy_(ids)
    # Rare tokens are seen too seldom for their rows to be learned from nothing.
    network.lm_head.weight.detach().copy_(head[network.token_ids])
    return Objective(network, recipe, embedding, head)
