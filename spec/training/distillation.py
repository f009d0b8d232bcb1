"""From a target and prompts to a trained drafter."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch

from spec.drafters.learning import Training
from spec.drafters.recipe import Recipe
from spec.drafters.replies import TAP_BYTES, Taps, write_reply
from spec.support.errors import SpecError, first_line
from spec.support.host import available_memory
from spec.support.text import byte_size
from spec.target.model import Model
from spec.training.checkpoint import require_same_run
from spec.training.folder import TrainingFolder, digest
from spec.training.job import Job, Tokens, answers, load_target, reporting, split, training_prompts
from spec.training.ranks import Ranks, joined
from spec.training.taps import taps_among, taps_to_store
from spec.training.trainer import Trainer

log = logging.getLogger(__name__)

# For each parameter: two checkpoints while one replaces the other, and the two exports.
_DISK_BYTES = 2 * 12 + 2 + 2
# Weight, gradient and two moments, and a checkpoint as it is written.
_MEMORY_BYTES = 16 + 12


class Trained(NamedTuple):
    file: Path
    acceptance: list[float]  # on the held-out replies, by position


def _require_resources(
    job: Job, method: Training, recipe: Recipe, model: Model, taps: Taps, prompts: list[Tokens], ranks: Ranks
) -> None:
    config, folder = model.config, TrainingFolder(job.output)
    with torch.device("meta"):
        network = method.network(config, len(taps.read), recipe)
    parameters = sum(weight.numel() for weight in network.parameters())

    def disk(prompts: list[Tokens]) -> int:
        token_bytes = len(taps.stored) * config.width * TAP_BYTES + 8
        return job.reply_bytes(model, prompts, token_bytes) + parameters * _DISK_BYTES

    log.info(
        "The drafter has %s parameters, and the run takes at most %s of disk",
        f"{parameters:,}",
        byte_size(disk(prompts)),
    )
    missing = [each for each in prompts[ranks.index :: ranks.count] if not folder.reply(each).exists()]
    job.require_disk(disk(prompts), disk(missing))
    memory = parameters * _MEMORY_BYTES + 4 * config.vocabulary_rows * config.width
    if ranks.device.type == "cpu" and memory > (free := available_memory()):
        raise SpecError(
            f"training needs over {byte_size(memory)} of memory, but only {byte_size(free)} is available; "
            "make the drafter smaller, as with --mlp-width"
        )


def _generate(job: Job, model: Model, taps: Sequence[int], prompts: list[Tokens]) -> None:
    folder = TrainingFolder(job.output)
    missing = [prompt for prompt in prompts if not folder.reply(prompt).exists()]
    for recording in reporting(answers(job, model, taps, missing), len(prompts) - len(missing), len(prompts)):
        write_reply(folder.reply(recording.prompt), *recording)


def _run(job: Job, method: Training, recipe: Recipe, ranks: Ranks) -> Trained | None:
    prompts, folder, model = training_prompts(job), TrainingFolder(job.output), load_target(job)
    target, source = model.file, TrainingFolder(job.replies or job.output)
    training, held_out = split(prompts, model, job, ranks.count)
    own = slice(ranks.index, None, ranks.count)

    of_replies = job.of_replies(model)
    if job.replies:
        taps = taps_among(source.stored_taps(of_replies), model.config, recipe, job.taps)
        source.require_replies([*held_out[own], *training[own]])
    else:
        taps = taps_to_store(model.config, recipe, job.taps)
    of_replies["taps"] = list(taps.stored)
    prompts_digest = hashlib.sha256("".join(map(digest, held_out + training)).encode()).hexdigest()[:16]
    of_weights = asdict(recipe) | {"prompts": prompts_digest, "ranks": ranks.count}
    # A checkpoint that names no taps reads all that are stored.
    of_weights["taps"] = None if taps.read == taps.stored else list(taps.read)
    folder.check(of_replies)
    require_same_run(folder.checkpoint, of_weights)
    _require_resources(job, method, recipe, model, taps, [] if job.replies else held_out + training, ranks)

    with folder.opened(of_replies, ranks):
        if not job.replies:
            _generate(job, model, taps.stored, held_out[own] + training[own])
        del model  # its memory is the trainer's now
        paths, held_paths = ([source.reply(prompt) for prompt in each[own]] for each in (training, held_out))
        trainer = Trainer(method, target, taps, recipe, ranks, paths, held_paths)
        rates = trainer.run(folder.checkpoint, of_weights, job.save_every)
        if ranks.index:
            return None
        return Trained(method.export(folder.path, trainer.network, target, taps.read, recipe), rates)


def distil(job: Job, method: Training, recipe: Recipe) -> Trained | None:
    """Generate the replies and train on them. Only the first rank has a result."""
    with joined(job.device) as ranks:
        if ranks.index:
            logging.getLogger("spec").setLevel(logging.ERROR)
        try:
            return _run(job, method, recipe, ranks)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                raise
            raise SpecError(
                f"out of memory ({first_line(error)}); train afresh with a lower --batch or --anchors"
            ) from error
