"""Writes the target's replies, taps and best tokens, for training code of the user's own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from spec.drafters.replies import TAP_BYTES, Reply, Taps, read_reply, rounded
from spec.kernels.scores import HostScores
from spec.support.atomic import is_in_use, locked_folder, write_text
from spec.support.errors import SettingError, SpecError
from spec.support.ranges import check_number
from spec.support.tensor_files import write_tensors
from spec.target.model import Model
from spec.training.checkpoint import first_change
from spec.training.exported import MANIFEST, REPLIES, Manifest, read_manifest
from spec.training.folder import TrainingFolder, digest
from spec.training.job import Job, Tokens, answers, load_target, reporting, split, training_prompts
from spec.training.ranks import joined
from spec.training.taps import check_taps

DEFAULT_TOP_K = 32
_MOST_TOP_K = 1024
_ROWS_AT_ONCE = 64


def _file_name(prompt: Sequence[int]) -> str:
    return f"{digest(prompt)}.safetensors"


def _write(path: Path, reply: Reply, model: Model, top_k: int) -> None:
    assert reply.final is not None
    ids, logprobs = [], []
    for rows in torch.split(reply.final[reply.start - 1 :], _ROWS_AT_ONCE):
        for row in HostScores(model.head(rows.numpy())):
            best = row.best(top_k)
            ids.append([*best])
            logprobs.append(np.subtract([*best.values()], row.log_total(), dtype=np.float32))
    tensors = {
        "tokens": reply.tokens,
        "start": torch.tensor(reply.start),
        "taps": rounded(reply.taps).reshape(len(reply.taps), -1, model.width),
        "top_ids": torch.tensor(ids, dtype=torch.int32),
        "top_logprobs": torch.from_numpy(np.stack(logprobs)),
    }
    write_tensors(path, tensors)


def _generated(job: Job, model: Model, taps: tuple[int, ...], prompts: list[Tokens]) -> Iterator[Reply]:
    layers = [*dict.fromkeys([*taps, model.layers])]
    for prompt, reply, rows in answers(job, model, layers, prompts):
        parts = torch.split(torch.from_numpy(rows), model.width, dim=1)
        read, final = torch.cat(parts[: len(taps)], dim=1), parts[layers.index(model.layers)]
        yield Reply(torch.tensor([*prompt, *reply]), read, len(prompt), final)


def _borrowed(job: Job, model: Model, taps: tuple[int, ...], prompts: list[Tokens]) -> Iterator[Reply]:
    assert job.replies
    source = TrainingFolder(job.replies)
    stored = source.stored_taps(job.of_replies(model))
    if not {*taps, model.layers} <= set(stored):
        raise SettingError(
            "replies",
            f"has the taps {list(stored)}, and the export needs {sorted({*taps, model.layers})}; "
            "leave it out to generate new replies",
        )
    source.require_replies(prompts)
    wanted = Taps(stored, taps, model.layers)
    return (read_reply(source.reply(each), model.vocabulary_size, model.width, wanted) for each in prompts)


def _require_own_folder(folder: Path, manifest: Manifest) -> None:
    if is_in_use(folder, MANIFEST, "an export"):
        settings = manifest.model_dump(exclude={"training", "held_out"})
        if change := first_change(read_manifest(folder).model_dump(), settings):
            raise SpecError(f"{folder} holds another export: {change}; repeat that, or name a new folder")


def export(job: Job, top_k: int = DEFAULT_TOP_K) -> Manifest:
    """Replies that the folder has already are kept."""
    check_number("top_k", top_k, 1, _MOST_TOP_K)
    with joined("cpu") as ranks:
        prompts, model = training_prompts(job), load_target(job)
        taps = check_taps(model.config, job.taps or (model.layers,))
        check_number("top_k", top_k, 1, model.vocabulary_size)
        training, held_out = split(prompts, model, job, ranks.count)
        manifest = Manifest(
            **job.of_replies(model),
            layers=model.layers,
            width=model.width,
            vocabulary_size=model.vocabulary_size,
            taps=list(taps),
            top_k=top_k,
            training=list(map(_file_name, training)),
            held_out=list(map(_file_name, held_out)),
        )
        _require_own_folder(job.output, manifest)
        own, folder = (held_out + training)[ranks.index :: ranks.count], job.output / REPLIES
        missing = [prompt for prompt in own if not (folder / _file_name(prompt)).exists()]
        token_bytes = len(taps) * model.width * TAP_BYTES + 8 + 8 * top_k
        job.require_disk(
            *(job.reply_bytes(model, each, token_bytes) for each in (held_out + training, missing))
        )
        replies = (_borrowed if job.replies else _generated)(job, model, taps, missing)
        with locked_folder(job.output, f"rank{ranks.index}.lock"):
            write_text(job.output / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
            folder.mkdir(exist_ok=True)
            for reply in reporting(replies, len(own) - len(missing), len(own)):
                _write(folder / _file_name(reply.tokens[: reply.start].tolist()), reply, model, top_k)
        return manifest
