"""The training loop."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spec.drafters.learning import Survey, Training
from spec.drafters.recipe import Recipe
from spec.drafters.replies import Reply, Taps, read_reply
from spec.support.errors import SpecError
from spec.support.progress import Pace
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.training.checkpoint import Checkpoint
from spec.training.ranks import Ranks

log = logging.getLogger(__name__)

_LARGEST_GRADIENT = 1.0


class Trainer:
    """`training` and `held_out` are this rank's files of replies."""

    def __init__(
        self,
        method: Training,
        target: ModelFile,
        taps: Taps,
        recipe: Recipe,
        ranks: Ranks,
        training: Sequence[Path],
        held_out: Sequence[Path],
    ) -> None:
        config, self._vocabulary = config_of(target), Vocabulary(target.metadata)
        self._recipe, self._ranks, self._held_out = recipe, ranks, held_out
        self._taps, self._width = taps, config.width
        torch.manual_seed(recipe.seed)
        self.network = network = method.network(config, len(taps.read), recipe).to(ranks.device)
        self._training, survey = self._survey(training)
        self._objective = method.objective(network, target, recipe, survey)
        replies = torch.tensor([len(self._training)])
        ranks.add_up([replies])
        self.steps = math.ceil(recipe.epochs * int(replies) / (recipe.batch * ranks.count))

    def _read(self, path: Path) -> Reply:
        return read_reply(path, len(self._vocabulary), self._width, self._taps)

    def _survey(self, paths: Sequence[Path]) -> tuple[list[Path], Survey]:
        """The replies with an anchor, and the survey of all ranks' replies."""
        usable, counts = [], torch.zeros(2, len(self._vocabulary), dtype=torch.int64)
        squares = torch.zeros(len(self._taps.read) * self._width, dtype=torch.float64)
        rows = torch.zeros(1, dtype=torch.float64)
        for path in paths:
            if (reply := self._read(path)).anchors:
                usable.append(path)
                for row, tokens in enumerate((reply.tokens, reply.tokens[reply.start :])):
                    counts[row] += tokens.bincount(minlength=counts.shape[1])
                # A text's first positions are attention sinks, whose taps are huge.
                squares += reply.taps[reply.start :].square().sum(0)
                rows += len(reply.anchors)
        if not usable:
            raise SpecError("no reply has two tokens, so there is nothing to learn; give other prompts")
        self._ranks.add_up([counts])
        self._ranks.add_up([squares, rows])
        mean = squares / rows
        return usable, Survey(counts[0], counts[1], (mean + 1e-4 * mean.median() + 1e-12).rsqrt())

    def _batch(self, step: int) -> list[Reply]:
        recipe, size, replies = self._recipe, len(self._training), []
        for draw in range(step * recipe.batch, (step + 1) * recipe.batch):
            order = np.random.default_rng([recipe.seed, draw // size]).permutation(size)
            replies.append(self._read(self._training[order[draw % size]]))
        return replies

    def _step(self, step: int, optimizer: torch.optim.AdamW) -> float:
        ranks, weights = self._ranks, list(self.network.parameters())
        random = np.random.default_rng([self._recipe.seed, step, ranks.index + 1])
        with torch.autocast("cuda", torch.bfloat16, enabled=ranks.device.type == "cuda"):
            loss = self._objective.loss(self._batch(step), random) / ranks.count
        gradients, loss = [each.contiguous() for each in torch.autograd.grad(loss, weights)], loss.detach()
        ranks.add_up([*gradients, loss])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        if not (loss + torch.nn.utils.clip_grad_norm_(weights, _LARGEST_GRADIENT)).isfinite():
            raise SpecError(
                f"the loss is not finite at step {step + 1}; train afresh with a lower --learning-rate"
            )
        optimizer.param_groups[0]["lr"] = self._recipe.rate_at(step, self.steps)
        optimizer.step()
        return float(loss)

    def acceptance(self) -> list[float]:
        """For each position, the share of held-out drafts that are right up to it."""
        tally, random = torch.zeros(2, self._recipe.depth, dtype=torch.int64), np.random.default_rng(0)
        for reply in map(self._read, self._held_out):
            if reply.anchors:
                tally += self._objective.tally(reply, random)
        self._ranks.add_up([tally])
        return [right / blocks for right, blocks in tally.T.tolist() if blocks]

    def run(self, path: Path, settings: Mapping[str, Any], save_every: int) -> list[float]:
        """Go on from the checkpoint at `path`, if there is one. Returns the final acceptance."""
        optimizer = torch.optim.AdamW(
            self.network.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True
        )
        checkpoint = Checkpoint(path, settings, self.network, optimizer, self._ranks)
        if done := checkpoint.restore():
            log.info("Resuming after step %d of %d", done, self.steps)
        pace, losses, rates = Pace(done, self.steps), [], None
        for step in range(done + 1, self.steps + 1):
            losses.append(self._step(step - 1, optimizer))
            if progress := pace.report(step):
                log.info("Step %s; loss %.3f", progress, np.mean(losses))
                losses.clear()
            if step % save_every == 0 or step == self.steps:
                checkpoint.save(step)
                rates = self.acceptance()
                shown = " ".join(f"{rate:.0%}" for rate in rates)
                log.info("Saved step %d; held-out acceptance by position: %s", step, shown)
        return self.acceptance() if rates is None else rates
