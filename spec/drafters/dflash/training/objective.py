"""Scores the drafter's blocks against the target's replies."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spec.drafters.dflash.training.network import Blocks, Network
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.learning import Survey
from spec.drafters.replies import Reply
from spec.drafters.trainable.chains import Chains, draw_chains
from spec.drafters.trainable.tables import embedding_and_head
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary


class Objective:
    """The target's embedding and head stay as they are."""

    def __init__(
        self, network: Network, target: ModelFile, recipe: BlockRecipe, token_counts: Tensor
    ) -> None:
        self._network, self._recipe = network, recipe
        self._device = device = network.tap_scales.device
        self._embedding, head = embedding_and_head(target, device)
        self._head = head[: len(Vocabulary(target.metadata))]
        self._common = token_counts.argsort(descending=True, stable=True)[: recipe.negatives].numpy()
        self._position_weights = torch.tensor(recipe.position_weights, device=device)

    def _draft(self, replies: Sequence[Reply], random: np.random.Generator) -> tuple[Chains, Tensor]:
        """The blocks' labels, and their hidden states, [blocks, depth, width]."""
        recipe, device, texts = self._recipe, self._device, []
        chains = draw_chains(replies, recipe.anchors, recipe.depth, random, device)
        for reply, anchors in zip(replies, chains.anchors, strict=True):
            inputs = self._network.mask_token.repeat(len(anchors), recipe.block_size)
            inputs[:, 0] = reply.tokens.to(device)[anchors]
            texts.append(
                Blocks(reply.taps[: int(anchors.max())].to(device), anchors, self._embedding[inputs])
            )
        return chains, self._network(texts)[:, -recipe.depth :]

    def _columns(self, replies: Sequence[Reply], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The tokens to score, in order, and the log of how many each stands for.

        A small drafter's head costs more than its layers. So the commonest tokens and the batch's own
        are scored, and a random sample stands for the others.
        """
        size, negatives = len(self._head), self._recipe.negatives
        counts = np.zeros(size)
        counts[np.concatenate([self._common, *(reply.tokens.numpy() for reply in replies)])] = 1
        others = np.flatnonzero(counts == 0)
        sample = random.permutation(others)[: negatives or size]
        counts[sample] = len(others) / max(len(sample), 1)
        columns = np.flatnonzero(counts)
        return torch.from_numpy(columns).to(self._device), torch.from_numpy(counts[columns]).log().float().to(
            self._device
        )

    def loss(self, replies: Sequence[Reply], random: np.random.Generator) -> Tensor:
        (_, previous, labels, labelled), hidden = self._draft(replies, random)
        columns, log_counts = self._columns(replies, random)
        logits = self._network.logits(hidden[labelled], previous[labelled], self._head, columns) + log_counts
        losses = functional.cross_entropy(
            logits, torch.searchsorted(columns, labels[labelled]), reduction="none"
        )
        weights = self._position_weights.expand_as(labelled)[labelled]
        return (losses * weights).sum() / weights.sum()

    @torch.no_grad()
    def tally(self, reply: Reply, random: np.random.Generator) -> Tensor:
        chains, hidden = self._draft([reply], random)
        hidden = hidden.contiguous()  # or torch would read the head once for each block
        logits = self._network.logits(hidden, chains.previous, self._head, slice(len(self._head)))
        return chains.tally(logits.argmax(-1))


def _mask_token(vocabulary: Vocabulary, counts: torch.Tensor) -> int:
    """The rarest token, and of several, a control token that ends no reply."""
    spare = set(vocabulary.control.values()) - vocabulary.end_tokens
    return max((counts == counts.min()).nonzero().ravel().tolist(), key=lambda token: (token in spare, token))  # type: ignore[no-any-return]


def start(network: Network, target: ModelFile, recipe: BlockRecipe, survey: Survey) -> Objective:
    """Fit a new network to the replies, and give its objective."""
    network.tap_scales.copy_(survey.tap_scales)
    network.mask_token.fill_(_mask_token(Vocabulary(target.metadata), survey.token_counts))
    return Objective(network, target, recipe, survey.token_counts)
