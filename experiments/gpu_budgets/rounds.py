"""What a round asks of the GPU, counted while the real engine runs on a GPU that only counts."""

import itertools
from collections import Counter
from typing import Any

from gpu_checks.models import FULL, TINY, RandomModel, file_of

import spec
from gpu_budgets.stand_ins import TARGETS, Tally, Weightless
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.draft_model import DraftModel
from spec.kernels.backend import CPU, Backend
from spec.kernels.split import Places, SplitBackend
from spec.target.model import Model

TOKENS, ROWS = 248_320, 16
_ROUNDS = 5  # the first read the prompt and record their passes


def _last_round(engine: spec.Engine, gpu: Tally, prompt: int) -> Counter[str]:
    """With the default sampler."""
    totals, rows = [], []

    def note(_: Any, round: spec.Round) -> None:
        totals.append(gpu.counts)
        rows.append(sum(1 + len(lane.chosen) for lane in round.lanes))

    engine.on_round = note
    reply = engine.stream([*range(300, 300 + prompt)], max_tokens=10 * ROWS, seed=0, ignore_eos=True)
    for _ in itertools.takewhile(lambda _: len(totals) < _ROUNDS, reply):
        pass
    return totals[-1] - totals[-2] + Counter(rows=rows[-1])


def _with_tokens(model: RandomModel, tokens: int) -> RandomModel:
    return model._replace(outline=model.outline._replace(vocabulary=tokens))


def launches_per_layer(prompt: int) -> dict[str, float]:
    """All of a plain round's launches, over the layers."""
    counts = {}
    for model in TARGETS:
        backend = Weightless(gpu := Tally(1000))
        engine = spec.Engine(Model(file_of(_with_tokens(model, 1000)), backend))
        counts[model.outline.architecture] = round(
            _last_round(engine, gpu, prompt)["launches"] / model.outline.layers, 2
        )
    return counts


def _split(gpu: Weightless, layers: int) -> Backend:
    places = Places(
        lambda name: CPU if "_exps" in name or "token_embd" in name else "CUDA0", ["CUDA0"] * layers
    )
    return SplitBackend({CPU: gpu.host, "CUDA0": gpu}, places, "--cpu-moe")


def speculative_rounds() -> dict[str, dict[str, int]]:
    """By what runs. Each has 16 rows and 248,320 tokens."""
    backend = Weightless(gpu := Tally(TOKENS))

    def load(model: RandomModel, where: Backend = backend) -> Model:
        return Model(file_of(_with_tokens(model, TOKENS)), where)

    dense, small = load(FULL.dense), load(TINY.dense)
    experts = TINY.experts._replace(outline=TINY.experts.outline._replace(layers=4))
    split = load(experts, _split(backend, 4))

    def block(model: RandomModel, target: Model) -> DFlashDrafter:
        where = _split(backend, model.outline.layers) if target is split else backend
        return DFlashDrafter(file_of(_with_tokens(model, TOKENS)), target, backend=where)

    cases = {
        "DFlash": (dense, block(FULL.drafter, dense), 1),
        "a draft model": (dense, DraftModel(small, dense.vocabulary), ROWS - 1),
        "DFlash, with four layers' experts on the CPU": (split, block(TINY.drafter, split), 1),
    }
    names = "rows", "launches", "outside_graphs", "host_bytes", "waits"
    found = {}
    for name, (target, drafter, steps) in cases.items():
        counts = _last_round(spec.Engine(target, [drafter], "fixed", draft_max=ROWS - 1), gpu, 4)
        found[name] = {key: counts[key] for key in names} | {"drafter_steps": steps}
    return found
