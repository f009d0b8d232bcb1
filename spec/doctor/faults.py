"""The known faults, each as a drafter without it."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.chat.prompt_file import user_prompt
from spec.doctor.replay import Trial
from spec.drafters.drafter import Drafter
from spec.drafters.model_drafter import ModelDrafter
from spec.drafters.registry import kind_of
from spec.kernels.operations import F16_CACHE
from spec.target.model import Model

# A remedy's gain must be this many standard errors from none.
_LEAST_ERRORS = 4.0
_LEAST_PAIRS = 16
_LEAST_LOG_GAIN = 0.03  # or on much text, the least rounding in a cache would count as a fault
# Trials on two texts are not paired, so they are less exact, and one text may simply be easier.
_LEAST_ERRORS_ON_OTHER_TEXT, _LEAST_RATIO_ON_OTHER_TEXT = 2.5, 1.4
# Templates' names for the switch.
_THINKING_VARIABLES = ("enable_thinking", "thinking")


def _is_gain(changes: NDArray[np.float64]) -> bool:
    """Of the right tokens' log-probabilities."""
    if len(changes) < _LEAST_PAIRS:
        return False
    sure = changes.mean() * math.sqrt(len(changes)) > _LEAST_ERRORS * changes.std()
    return bool(sure and changes.mean() >= _LEAST_LOG_GAIN)


class Remedy(NamedTuple):
    change: str
    cure: str  # the fault, and what to do about it
    drafter: Drafter
    variables: Mapping[str, Any] | None = None  # the template's, if the target must write another text

    def helps(self, before: Trial, after: Trial) -> bool:
        old, new = before.acceptance(), after.acceptance()
        if self.variables is not None:
            error = math.sqrt(sum(0.25 / len(trial.lengths) for trial in (before, after)))
            return new >= max(_LEAST_RATIO_ON_OTHER_TEXT * old, old + _LEAST_ERRORS_ON_OTHER_TEXT * error)
        # Wrong taps cost few hits or none, but they lower the right token's chance nearly everywhere.
        first = np.subtract(after.log_chances, before.log_chances)
        # A head that hands on the wrong state looks healthy at the first position.
        was, now = before.second_log_chances, after.second_log_chances
        second = np.array([now[draft] - was[draft] for draft in was.keys() & now.keys()])
        return _is_gain(first) or (_is_gain(second) and bool(first.mean() >= 0))


def _of_thinking(drafter: Drafter, target: Model, variables: Mapping[str, Any]) -> Iterator[Remedy]:
    if "tokenizer.chat_template" not in target.file.metadata:
        return
    prompt = user_prompt("the template", "Hello")
    for on, word in ((False, "off"), (True, "on")):
        changed = {**variables, **dict.fromkeys(_THINKING_VARIABLES, on)}
        if prompt.encode(target, changed) != prompt.encode(target, variables):
            cure = f"it was made for the other thinking mode; serve with --reasoning {word}, or train another"
            yield Remedy(f"thinking {word}", cure, drafter, changed)


def _of_taps(drafter: Drafter, target: Model) -> Iterator[Remedy]:
    """transformers counts the embedding as a hidden state, so its numbers are one above ours."""
    for shift in (-1, 1) if drafter.taps else ():
        taps = tuple(tap + shift for tap in drafter.taps)
        if min(taps) >= 0 and max(taps) <= target.layers:
            shifted = copy.copy(drafter)
            vars(shifted)["taps"] = taps
            yield Remedy(f"the taps {list(taps)}", f"its taps are one off; set them to {taps}", shifted)


def remedies(drafter: Drafter, target: Model, variables: Mapping[str, Any]) -> Iterator[Remedy]:
    """The remedies that apply: those of the drafter's kind, and then those for any kind."""
    if isinstance(drafter, ModelDrafter):
        yield from (Remedy(*fault) for fault in kind_of(drafter.file).faults(drafter, target))
        if drafter.cache_types != F16_CACHE:
            cure = "its quantized cache is too coarse; leave out -ctkd and -ctvd"
            yield Remedy("an f16 draft cache", cure, drafter.with_cache(F16_CACHE))
    else:
        yield from _of_taps(drafter, target)
    yield from _of_thinking(drafter, target, variables)
