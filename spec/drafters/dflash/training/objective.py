"""Scores the drafter's blocks against the target's replies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spec.drafters.dflash.training.network import Blocks, Network
from spec.drafters.dflash.training.recipe import BlockRecipe
from spec.drafters.learning import Survey
from spec.drafters.replies import Reply
from spec.kernels.stored import to_floats
from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary

_VALUES_PER_CHUNK = 1 << 22


class _Drafted(NamedTuple):
    """What the network drafted, and its labels. Each is [blocks, depth, ...]."""

    hidden: Tensor
    previous: Tensor
    labels: Tensor
    labelled: Tensor  # false past the reply's end


def _table(target: ModelFile, name: str, device: torch.device) -> Tensor:
    stored = target.tensors[name]
    table, first = torch.empty(stored.shape, device=device), 0
    for chunk in stored.chunks(_VALUES_PER_CHUNK, row_multiple=4):
        table[first : first + len(chunk)] = torch.tensor(to_floats(chunk, stored.type))
        first += len(chunk)
    if not table.sum().isfinite():
        raise SpecError(f"{target.name} has values in {name} that are not finite; download it again")
    return table


class Objective:
    """The target's embedding and head stay as they are."""

    def __init__(
        self, network: Network, target: ModelFile, recipe: BlockRecipe, token_counts: Tensor
    ) -> None:
        self._network, self._recipe = network, recipe
        self._device = device = network.tap_scales.device
        self._embedding = head = _table(target, "token_embd.weight", device)
        if "output.weight" in target.tensors:
            head = _table(target, "output.weight", device)
        self._head = head[: len(Vocabulary(target.metadata))]
        self._common = token_counts.argsort(descending=True, stable=True)[: recipe.negatives].numpy()
        self._position_weights = torch.tensor(recipe.position_weights, device=device)

    def _draft(self, replies: Sequence[Reply], random: np.random.Generator) -> _Drafted:
        recipe, device = self._recipe, self._device
        texts, spans, labelled = [], [], []
        for reply in replies:
            anchors = torch.from_numpy(random.permutation(reply.anchors)[: recipe.anchors])
            inputs = self._network.mask_token.repeat(len(anchors), recipe.block_size)
            inputs[:, 0] = reply.tokens[anchors].to(device)
            taps = reply.taps[: int(anchors.max())]
            texts.append(Blocks(taps.to(device), anchors.to(device), self._embedding[inputs]))
            positions = anchors[:, None] + torch.arange(recipe.depth + 1)
            spans.append(reply.tokens[positions.clamp(max=len(reply.tokens) - 1)])
            labelled.append(positions[:, 1:] < len(reply.tokens))
        tokens = torch.cat(spans).to(device)
        hidden = self._network(texts)[:, -recipe.depth :]
        return _Drafted(hidden, tokens[:, :-1], tokens[:, 1:], torch.cat(labelled).to(device))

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
        hidden, previous, labels, labelled = self._draft(replies, random)
        columns, log_counts = self._columns(replies, random)
        logits = self._network.logits(hidden[labelled], previous[labelled], self._head, columns) + log_counts
        losses = functional.cross_entropy(
            logits, torch.searchsorted(columns, labels[labelled]), reduction="none"
        )
        weights = self._position_weights.expand_as(labelled)[labelled]
        return (losses * weights).sum() / weights.sum()

    @torch.no_grad()
    def tally(self, reply: Reply, random: np.random.Generator) -> Tensor:
        """[2, depth]: by position, the blocks that are right up to it, and those that reach it."""
        hidden, previous, labels, labelled = self._draft([reply], random)
        hidden = hidden.contiguous()  # or torch would read the head once for each block
        right = (
            self._network.logits(hidden, previous, self._head, slice(len(self._head))).argmax(-1) == labels
        )
        return torch.stack([(right & labelled).cumprod(1).sum(0), labelled.sum(0)]).cpu()


def _mask_token(vocabulary: Vocabulary, counts: torch.Tensor) -> int:
    """The rarest token, and of several, a control token that ends no reply."""
    spare = set(vocabulary.control.values()) - vocabulary.end_tokens
    return max((counts == counts.min()).nonzero().ravel().tolist(), key=lambda token: (token in spare, token))  # type: ignore[no-any-return]


def start(network: Network, target: ModelFile, recipe: BlockRecipe, survey: Survey) -> Objective:
    """Fit a new network to the replies, and give its objective."""
    network.tap_scales.copy_(survey.tap_scales)
    network.mask_token.fill_(_mask_token(Vocabulary(target.metadata), survey.token_counts))
    return Objective(network, target, recipe, survey.token_counts)
