"""What changes each token's logit by itself, before any token is cut: the bias, then the penalties."""

import math
from collections.abc import Sequence

import numpy as np

from spec.engine.candidates import Candidates
from spec.engine.repetition import Dry, penalize, recent_tokens
from spec.engine.sampling import Sampling
from spec.target.tokenizer.vocabulary import Vocabulary

PER_TOKEN = ("penalties", "dry")


class Adjustments:
    """None of them reverses the order of two values, so a bound on a token's logit stays a bound.

    `text` grows as the reply does. `drafted` is a guess at how it goes on.
    """

    def __init__(
        self, settings: Sampling, vocabulary: Vocabulary, steps: Sequence[str], text: Sequence[int]
    ) -> None:
        self._settings, self._steps, self._text = settings, steps, text
        bias = {vocabulary.check(token, "logit_bias"): value for token, value in settings.logit_bias.items()}
        if settings.ignore_eos:
            bias |= dict.fromkeys(vocabulary.end_tokens, -math.inf)
        self._biased = np.array(list(bias), np.int64)
        self._bias = np.array(list(bias.values()), np.float32)
        self._dry = Dry(settings, vocabulary)
        self._favoured = {token for token, value in bias.items() if value > 0}
        self._favours_repeats = "penalties" in steps and (
            settings.repeat_penalty < 1 or min(settings.presence_penalty, settings.frequency_penalty) < 0
        )
        self.banned = {token for token, value in bias.items() if value == -math.inf}
        self.only_bans = not steps and len(self.banned) == len(bias)

    def raised(self, drafted: Sequence[int]) -> set[int]:
        """The tokens whose logits may go up."""
        repeats = recent_tokens(self._settings, self._text, drafted) if self._favours_repeats else ()
        return self._favoured.union(repeats)

    def step(self, name: str, candidates: Candidates, drafted: Sequence[int]) -> Candidates:
        if name == "dry":
            return self._dry.penalize(candidates, self._text, drafted)
        return penalize(candidates, self._settings, self._text, drafted)

    def apply(self, candidates: Candidates, drafted: Sequence[int]) -> Candidates:
        if len(self._biased):
            candidates = candidates.biased(self._biased, self._bias)
        for name in self._steps:
            candidates = self.step(name, candidates, drafted)
        return candidates

    def ranked(self, logits: dict[int, float], drafted: Sequence[int]) -> dict[int, float]:
        """These tokens, adjusted, in the order that `Logits.best` would give them."""
        if not logits:
            return {}
        by_id = Candidates.among(dict(sorted(logits.items())))
        tokens, values, _ = self.apply(by_id, drafted).top_k(len(logits))
        return dict(zip(tokens.tolist(), values.tolist(), strict=True))
