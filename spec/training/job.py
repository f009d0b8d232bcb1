"""The prompts of a run of `spec train`, and the target's replies to them."""

import logging
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

from spec.chat.prompt_file import FilePrompt, read_prompts
from spec.engine.engine import MAX_SLOTS
from spec.engine.generation import Request
from spec.engine.recording import Recording, record
from spec.engine.sampling import Sampling
from spec.loading.load import load
from spec.support.errors import SpecError
from spec.support.host import default_threads
from spec.support.progress import Pace
from spec.support.ranges import check_ranges, within
from spec.support.text import byte_size
from spec.target.model import Model
from spec.training.folder import TrainingFolder, digest, fingerprint
from spec.training.overlap import RUN, overlapping

log = logging.getLogger(__name__)

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 48

Tokens = tuple[int, ...]
Item = TypeVar("Item")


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

    def of_replies(self, model: Model) -> dict[str, Any]:
        """What decides a prompt's reply."""
        return {
            "target": fingerprint(model.file),
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
        }

    def reply_bytes(self, model: Model, prompts: Sequence[Tokens], token_bytes: int) -> int:
        """The most that these prompts' files can take."""
        tokens = sum(min(len(prompt) + self.max_tokens, model.config.context_length) for prompt in prompts)
        return tokens * token_bytes + 4096 * len(prompts)

    def require_disk(self, whole: int, still_needed: int) -> None:
        if whole > self.max_disk * 1e9:
            raise SpecError(
                f"the run may take {byte_size(whole)} of disk, over the limit of {self.max_disk:g} GB; "
                "lower --max-prompts or -n, or raise --max-disk"
            )
        TrainingFolder(self.output).require_room(still_needed)


def load_target(job: Job) -> Model:
    """Torch is given as many threads as the target."""
    threads = job.threads or max(1, default_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    model = load(job.model, spec_type="none", threads=threads, backend="cpu", mmproj_auto=False).model
    torch.set_num_threads(threads)
    return model


def training_prompts(job: Job) -> list[FilePrompt]:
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


def split(prompts: list[FilePrompt], model: Model, job: Job, ranks: int) -> tuple[list[Tokens], list[Tokens]]:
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


def answers(job: Job, model: Model, taps: Sequence[int], prompts: Sequence[Tokens]) -> Iterator[Recording]:
    """A reply depends on its prompt alone, so those of an earlier run can stay."""
    sampling = Sampling(temperature=job.temperature, max_tokens=job.max_tokens)
    requests = (Request(prompt, sampling.replace(seed=int(digest(prompt)[:16], 16))) for prompt in prompts)
    return record(model, requests, taps, job.parallel)


def reporting(replies: Iterable[Item], done: int, total: int) -> Iterator[Item]:
    pace = Pace(done, total)
    for count, reply in enumerate(replies, done + 1):
        yield reply
        if progress := pace.report(count):
            log.info("Reply %s", progress)
