"""Whole replies with and without speculation, and whether their tokens are the same."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import spec
from gpu_checks.findings import Finding, Setup, checked
from gpu_checks.kernels import ROW_COUNTS
from gpu_checks.loading import load
from gpu_checks.models import FULL, TINY
from gpu_checks.stand_in import DEPTH, StandIn, StandInOnly, reply_length
from spec.kernels.stored import Floats
from spec.loading.build import Models
from spec.target.model import Model, Segment

# Of the largest logit. The CPU rounds activations to 8 bits, and may so choose another expert.
_SPLIT_TOLERANCE = 0.05


class Replies(NamedTuple):
    plain: spec.Generation
    drafted: spec.Generation

    def same_tokens(self, subject: str) -> Finding:
        plain, drafted = self.plain.ids, self.drafted.ids
        if plain == drafted:
            accepted = self.drafted.statistics.accepted
            return checked(subject, accepted > 0, f"{len(plain)} tokens, {accepted} of them from drafts")
        first = [a == b for a, b in itertools.zip_longest(plain, drafted)].index(False)
        return Finding(subject, "FAILED", f"they part after {first} of {len(plain)} tokens")


def random_tokens(count: int) -> list[int]:
    return random.Random(count).choices(range(3, 300), k=count)


def replies(models: Models, prompt_tokens: int, count: int, temperature: float, warm_up: bool) -> Replies:
    """Any real drafter among the `models` runs in each round too."""
    prompt = random_tokens(prompt_tokens)

    def reply(drafters: list[spec.Drafter], count: int) -> spec.Generation:
        engine = models.engine(drafters, StandInOnly(), draft_max=DEPTH)
        return engine.generate(prompt, max_tokens=count, temperature=temperature, seed=1, ignore_eos=True)

    for drafter in models.drafters:
        drafter.advice = ""  # or it would be reported for being wrong
    if warm_up:  # a pass is compiled and recorded the first time that it has some size
        reply([], 4)
    plain = reply([], count)
    drafters = [StandIn(prompt + plain.ids), *models.drafters]
    if warm_up:
        reply(drafters, count)
    return Replies(plain, reply(drafters, count))


def _last_logits(model: Model, tokens: list[int], together: int) -> Floats:
    """Of the last token, in a pass of the last `together`. All are scored, so no weights are copied."""
    state, before = model.new_state(), tokens[:-together]
    if before:
        model.score([Segment(state, before, certain=True)])
    return model.forward([Segment(state, tokens[-together:], certain=together != DEPTH + 1)])[0][-1]


def check_same_tokens(setup: Setup) -> Iterator[Finding]:
    """On a few layers, so that a small card checks every kind of model too."""
    tokens = random_tokens(ROW_COUNTS[-1])
    if setup.tiny:
        tried, count, temperatures = [(TINY.experts, {"cpu_moe": True})], 3, [0]
    else:
        tried = [
            (FULL.dense.cut(4), {"gpu_layers": 3}),
            (FULL.experts.cut(4), {"cpu_moe": True}),
            (FULL.hybrid.cut(8), {"gpu_layers": 5}),
        ]
        count, temperatures = reply_length(6), [0, 0.8]
    for model, split in tried:
        prompt_logits = []
        for how, placing in ("whole", {}), ("split", split | {"offload_policy": "-1,1"}):
            models, name = load(setup, model, **placing), f"{model.name}, {how}"
            alone, *among = (_last_logits(models.target, tokens, rows) for rows in ROW_COUNTS)
            gap = np.max([abs(each - alone).max() for each in among])
            yield checked(
                f"{name}: a row's logits among 1, 16 and 100", gap == 0, f"they differ by {gap:.2g}"
            )
            for temperature in temperatures:
                both = replies(models, 40, count, temperature, warm_up=False)
                yield both.same_tokens(f"{name}: the same tokens at temperature {temperature}")
            prompt_logits += models.target.forward(
                [Segment(models.target.new_state(), tokens, scored=1, certain=True)]
            )
            del models, both
        whole, copied = prompt_logits
        error = abs(copied - whole).max() / abs(whole).max()
        subject = f"{model.name}: a prompt with weights that are copied, beside the whole model"
        yield checked(subject, error < _SPLIT_TOLERANCE, f"off by {error:.2%} of the largest logit")
