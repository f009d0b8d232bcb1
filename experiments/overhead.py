"""The share of decoding that is spent outside the models' passes, with a vocabulary of 248,320 tokens.

The default models get that many by adding tokens with small random embeddings, which they never choose.
"""

import argparse
import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import gguf
import numpy as np

import spec
from spec.drafters.draft_model import DraftModel
from spec.drafters.ngram import NgramDrafter
from spec.kernels import create_backend
from spec.kernels.stored import StoredTensor
from spec.loading.settings import DEFAULT_DRAFT, DEFAULT_MODEL
from spec.loading.sources import find_model
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model, Output, Segment

VOCABULARY = 248_320


def widened(file: ModelFile) -> ModelFile:
    table, values = file.tensors["token_embd.weight"], dict(file.metadata.values)
    added, width = VOCABULARY - table.rows, table.shape[1]
    noise = np.float32(np.random.default_rng(0).normal(0, 0.002, (4096, width)))
    rows = gguf.quantize(noise, gguf.GGMLQuantizationType[table.type])
    data = np.concatenate([table.read(0, table.rows), np.resize(rows, (added, rows.shape[1]))])
    values["tokenizer.ggml.tokens"] = [*values["tokenizer.ggml.tokens"], *(f"<{i}>" for i in range(added))]
    values["tokenizer.ggml.token_type"] = np.append(
        values["tokenizer.ggml.token_type"], np.ones(added, np.int32)
    )
    tensors = file.tensors | {
        "token_embd.weight": StoredTensor.from_bytes(table.type, (VOCABULARY, width), data)
    }
    return replace(file, metadata=Settings(file.name, values), tensors=tensors)


class TimedModel(Model):
    seconds = 0.0

    def score(self, segments: Sequence[Segment], layers: Collection[int] = ()) -> list[Output]:
        start = time.perf_counter()
        results = super().score(segments, layers)
        TimedModel.seconds += time.perf_counter() - start
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path, help='JSON Lines with "prompt"')
    parser.add_argument("-n", dest="tokens", type=int, default=48)
    args = parser.parse_args()
    prompts = [json.loads(line)["prompt"] for line in args.prompts.read_text(encoding="utf-8").splitlines()]

    backend, sources = create_backend(), [find_model(DEFAULT_MODEL), find_model(DEFAULT_DRAFT)]
    target = TimedModel(widened(sources[0].open()), backend)
    draft = TimedModel(widened(sources[1].open()), backend, drafts=True)
    for name, drafters in (
        ("plain", []),
        ("speculative", [NgramDrafter(lasting=True), DraftModel(draft, target.vocabulary)]),
    ):
        engine, inside, total = spec.Engine(target, drafters), 0.0, 0.0
        for seed, prompt in enumerate(prompts[::2]):
            reply = iter(engine.stream(prompt, max_tokens=args.tokens, seed=seed))
            next(reply)
            TimedModel.seconds, start = 0.0, time.perf_counter()
            list(reply)
            inside, total = inside + TimedModel.seconds, total + time.perf_counter() - start
        print(f"{name}: {1 - inside / total:.1%} outside the passes")


if __name__ == "__main__":
    main()
