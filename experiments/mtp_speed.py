"""What an MTP head costs and gains on random models with the published vocabularies, at simulated acceptance.

The head runs in full. Its guesses are then replaced by one that is right with a set chance at each depth.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import numpy as np
import random_models
from random_models import MODELS, Outline, delta_keys, expert_keys, head_keys

import spec
from spec.drafters.drafter import Draft, DraftJob
from spec.drafters.heads.drafter import HeadDrafter
from spec.drafters.registry import KINDS
from spec.support.atomic import atomic_path
from spec.target.model import Model
from spec.target.timing import read_bandwidth

CHANCES = (0.85, 0.70, 0.55)  # each if the guesses before it were right
# Sampled, as a random model's greedy text repeats itself, and repeated rows would share their experts.
SAMPLING = {"temperature": 1.0, "ignore_eos": True}
_A3B = head_keys(16, 2, 256) | delta_keys(16, 32, 128) | expert_keys(256, 8, 512)
OUTLINES = {
    "hybrid": MODELS["hybrid"].with_head(248320),
    # Qwen3.5-35B-A3B
    "hybrid-experts": Outline(
        "qwen35moe", 12, 2048, 4096, _A3B | {"expert_shared_feed_forward_length": 512}
    ).with_head(248320),
    "latent": MODELS["latent"].with_head(129280),
}


class Simulated:
    """Takes over a head. A random model's tokens are spread evenly, so its shortlist is set too."""

    def __init__(self, head: HeadDrafter) -> None:
        self.text: Sequence[int] = ()
        self.step_seconds: list[float] = []  # of those with one row
        self._random, self._head = np.random.default_rng(0), head
        self._continue, self._shortlist_for = head._continue, head.network.output.shortlist_for
        self._propose, head.propose, head._continue = head.propose, self.propose, self.timed

    def score(self, share: float) -> int:
        """Returns the number of rows."""
        rows = self._head.network.config.vocabulary_rows
        shortlist = self._shortlist_for([[int(0.98 * share * rows)]])
        self._head.network.output.shortlist_for = lambda _: shortlist
        return len(shortlist.subset.ids) if shortlist.subset else rows

    def timed(self, step: list, at_roots: bool, *more: object) -> None:
        start = time.perf_counter()
        self._continue(step, at_roots, *more)
        if not at_roots:
            self.step_seconds.append(time.perf_counter() - start)

    def _guess(self, draft: Draft, node: int, logits: object) -> None:
        tree, path = draft.tree, draft.tree.path(node)
        draft.rank(logits, path, tree.children[node])  # for its cost
        right, chance = self.text[len(draft.tokens) + len(path)], CHANCES[len(path)]
        wrong = int(self._random.integers(draft.vocabulary_size))
        tree.offer(draft.source, node, {right if self._random.random() < chance else wrong: chance})

    def propose(self, job: DraftJob) -> None:
        for draft in job.drafts:
            draft.offer_logits = lambda node, logits, draft=draft: self._guess(draft, node, logits)
        self._propose(job)


def step_bytes(head: HeadDrafter, model: Model, scored_rows: int) -> float:
    config, size = model.config, model.backend.memory_for
    used = config.experts.routing.used / config.experts.count if config.experts else 1
    own = KINDS["mtp"].as_wired(head.file).tensors.items()
    output = size(model.file.tensors["output.weight"]) * scored_rows / config.vocabulary_rows
    return output + sum(size(each) * (used if name.endswith("_exps.weight") else 1) for name, each in own)


def measure(path: Path, turns: int, tokens: int) -> None:
    engine = spec.load(path, spec_type="mtp", draft_max=len(CHANCES))
    model, (head,) = engine.model, engine.drafters
    plain, simulated, figures = spec.Engine(model), Simulated(head), defaultdict(list)
    for turn in range(turns):
        prompt = np.random.default_rng(turn).integers(300, len(model.vocabulary), 64).tolist()
        base = plain.generate(prompt, max_tokens=tokens, seed=turn, **SAMPLING)
        simulated.text = prompt + base.ids + [0] * len(CHANCES)
        for share in 0.5, 1:
            rows, simulated.step_seconds = simulated.score(share), []
            reply = engine.generate(prompt, max_tokens=tokens, seed=turn, **SAMPLING)
            assert reply.ids == base.ids
            step, own = statistics.median(simulated.step_seconds or [np.nan]), reply.statistics
            reading, rate = (
                step_bytes(head, model, rows) / read_bandwidth(model),
                base.statistics.tokens_per_second,
            )
            figures[rows].append(
                (1e3 * step, step / reading, own.tokens_per_round, rate, own.tokens_per_second / rate)
            )
    for rows, each in figures.items():
        cells = "{:.1f} ms | {:.2f}x | {:.2f} | {:.1f} | {:.2f}x".format(*np.nanmedian(each, axis=0))
        print(
            f"| {path.stem} | {rows:,} | {cells} ({np.min(each, 0)[-1]:.2f} to {np.max(each, 0)[-1]:.2f}) |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models, which take 10 GB")
    parser.add_argument("--models", nargs="+", choices=OUTLINES, default=list(OUTLINES))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print(
        "| Model | Rows scored | A step | Over reading | Tokens a round | Plain, tokens/s | Speed |\n"
        + "|---" * 7
        + "|"
    )
    for name in args.models:
        if not (path := args.folder / f"{name}-mtp.gguf").exists():
            with atomic_path(path) as partial:
                random_models.write(OUTLINES[name], partial)
        measure(path, args.turns, args.tokens)


if __name__ == "__main__":
    main()
