"""From a target and prompts to a trained drafter."""

import hashlib
import logging
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from spec.chat.prompt_file import FilePrompt, read_prompts
from spec.drafters.learning import Training
from spec.drafters.recipe import Recipe
from spec.drafters.replies import TAP_BYTES, Taps, write_reply
from spec.engine.engine import MAX_SLOTS
from spec.engine.generation import Request
from spec.engine.recording import record
from spec.engine.sampling import Sampling
from spec.loading.load import load
from spec.support.errors import SpecError, first_line
from spec.support.host import available_memory, default_threads
from spec.support.progress import Pace
from spec.support.ranges import check_ranges, within
from spec.support.text import byte_size
from spec.target.model import Model
from spec.training.checkpoint import require_same_run
from spec.training.folder import TrainingFolder, digest, fingerprint
from spec.training.overlap import RUN, overlapping
from spec.training.ranks import Ranks, joined
from spec.training.taps import taps_among, taps_to_store
from spec.training.trainer import Trainer

log = logging.getLogger(__name__)

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 48
# For each parameter: two checkpoints while one replaces the other, and the two exports.
_DISK_BYTES = 2 * 12 + 2 + 2
# Weight, gradient and two moments, and a checkpoint as it is written.
_MEMORY_BYTES = 16 + 12

Tokens = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    output: Path
    prompts: Sequence[str]
    replies: Path | None = None  # an earlier run's folder, which is only read
    eval_prompts: Sequence[str] = ()
    max_prompts: int | None = within(None, 2, 1 << 30)
    max_tokens: int = within(256, 2, 1 << 20)
    temperature: float = within(0.0, 0.0, 1e6)
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    taps: tuple[int, ...] | None = None
    max_disk: float = within(100.0, 1e-6, 1e9)  # GB
    save_every: int = within(500, 1, 1 << 30)
    parallel: int = within(32, 1, MAX_SLOTS)
    threads: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_ranges(self)


class Trained(NamedTuple):
    file: Path
    acceptance: list[float]  # on the held-out replies, by position


def _training_prompts(job: Job) -> list[FilePrompt]:
    prompts = [prompt for name in job.prompts for prompt in read_prompts(name)]
    if evaluation := [prompt.text for name in job.eval_prompts for prompt in read_prompts(name)]:
        found = overlapping([prompt.text for prompt in prompts], evaluation)
        log.log(
            logging.WARNING if found else logging.INFO,
            "%d of %d training prompts equal an evaluation prompt or share %d words in a row with one%s",
            *(len(found), len(prompts), RUN),
            f", and are left out (the first: {prompts[found[0]].place})" if found else "",
        )
        prompts = [prompts[index] for index in sorted(set(range(len(prompts))).difference(found))]
    else:
        log.info("Overlap with evaluation prompts is not checked; --eval-prompts does that")
    random.Random(0).shuffle(prompts)
    return prompts[: job.max_prompts]


def _split(
    prompts: list[FilePrompt], model: Model, job: Job, ranks: int
) -> tuple[list[Tokens], list[Tokens]]:
    """Different prompts to train on, and to hold out."""
    texts = {tuple(prompt.encode(model, job.chat_template_kwargs)): prompt.text for prompt in prompts}
    usable = [tokens for tokens in texts if 0 < len(tokens) <= model.config.context_length - 2]
    if len(usable) < len(prompts):
        log.warning(
            "leaving out %d prompts that are repeats, or fill the context", len(prompts) - len(usable)
        )
    if len(usable) <= ranks:
        raise SpecError(
            f"training needs at least {ranks + 1} different prompts, not {len(usable)}; give more"
        )
    count = min(_MOST_HELD_OUT, max(1, int(_HELD_OUT_SHARE * len(usable))), len(usable) - ranks)
    training, held_out = usable[count:], usable[:count]
    near = overlapping([texts[tokens] for tokens in training], [texts[tokens] for tokens in held_out])
    log.info(
        "%d prompts to train on, and %d held out, which %d of the others overlap",
        len(training),
        count,
        len(near),
    )
    return training, held_out


def _require_resources(
    job: Job, method: Training, recipe: Recipe, model: Model, taps: Taps, prompts: list[Tokens], ranks: Ranks
) -> None:
    config, folder = model.config, TrainingFolder(job.output)
    with torch.device("meta"):
        network = method.network(config, len(taps.read), recipe)
    parameters = sum(weight.numel() for weight in network.parameters())

    def disk(prompts: list[Tokens]) -> int:
        tokens = sum(min(len(prompt) + job.max_tokens, config.context_length) for prompt in prompts)
        replies = tokens * (len(taps.stored) * config.width * TAP_BYTES + 8) + 4096 * len(prompts)
        return replies + parameters * _DISK_BYTES

    log.info(
        "The drafter has %s parameters, and the run takes at most %s of disk",
        f"{parameters:,}",
        byte_size(disk(prompts)),
    )
    if disk(prompts) > job.max_disk * 1e9:
        raise SpecError(
            f"the run may take {byte_size(disk(prompts))} of disk, over the limit of {job.max_disk:g} GB; "
            "lower --max-prompts or -n, or raise --max-disk"
        )
    folder.require_room(
        disk([each for each in prompts[ranks.index :: ranks.count] if not folder.reply(each).exists()])
    )
    memory = parameters * _MEMORY_BYTES + 4 * config.vocabulary_rows * config.width
    if ranks.device.type == "cpu" and memory > (free := available_memory()):
        raise SpecError(
            f"training needs over {byte_size(memory)} of memory, but only {byte_size(free)} is available; "
            "make the drafter smaller, as with --mlp-width"
        )


def _generate(job: Job, model: Model, taps: Sequence[int], prompts: list[Tokens]) -> None:
    """A reply depends on its prompt alone, so those of an earlier run stay."""
    folder, sampling = (
        TrainingFolder(job.output),
        Sampling(temperature=job.temperature, max_tokens=job.max_tokens),
    )
    missing = [prompt for prompt in prompts if not folder.reply(prompt).exists()]
    requests = (Request(prompt, sampling.replace(seed=int(digest(prompt)[:16], 16))) for prompt in missing)
    pace = Pace(done := len(prompts) - len(missing), len(prompts))
    for count, recording in enumerate(record(model, requests, taps, job.parallel), done + 1):
        write_reply(folder.reply(recording.prompt), *recording)
        if progress := pace.report(count):
            log.info("Reply %s", progress)


def _run(job: Job, method: Training, recipe: Recipe, ranks: Ranks) -> Trained | None:
    prompts, folder = _training_prompts(job), TrainingFolder(job.output)
    threads = job.threads or max(1, default_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    model = load(job.model, spec_type="none", threads=threads, backend="cpu", mmproj_auto=False).model
    target, source = model.file, TrainingFolder(job.replies or job.output)
    torch.set_num_threads(threads)
    training, held_out = _split(prompts, model, job, ranks.count)
    own = slice(ranks.index, None, ranks.count)

    of_replies = {"target": fingerprint(target), "max_tokens": job.max_tokens, "temperature": job.temperature}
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
