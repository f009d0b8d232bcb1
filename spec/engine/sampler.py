"""Draws one reply's tokens. The draw depends on the logits, the text so far and the seed alone."""

import math
import secrets
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from spec.engine.candidates import Candidates, log_softmax
from spec.engine.noise import Noise
from spec.engine.sampling import Sampling
from spec.errors import SpecError
from spec.kernels.native import native
from spec.kernels.stored import Floats
from spec.target.tokenizer.vocabulary import Vocabulary

_RANKED_TOKENS = 24
# About how far a drafter's logits stray from the target's. The controller corrects what is left.
_DRAFT_SPREAD = 0.7


class Sampler:
    """`text` is the prompt, and grows as tokens are accepted. Drafted tokens leave no trace."""

    def __init__(
        self, sampling: Sampling, vocabulary: Vocabulary, prompt: Sequence[int], choice: int = 0
    ) -> None:
        self.sampling = sampling
        self.seed = secrets.randbits(31) if sampling.seed is None else int(sampling.seed)
        self.text = list(prompt)
        self._prompt_length = len(prompt)
        self._noise = Noise(self.seed, choice)
        bias = {vocabulary.check(token, "logit_bias"): value for token, value in sampling.logit_bias.items()}
        if sampling.ignore_eos:
            bias |= dict.fromkeys(vocabulary.end_tokens, -math.inf)
        self._biased = np.array(list(bias), np.int64)
        self._bias = np.array(list(bias.values()), np.float32)
        penalties = sampling.repeat_penalty, sampling.presence_penalty, sampling.frequency_penalty
        self._penalizes = penalties != (1, 0, 0) and sampling.repeat_last_n != 0

    def _adjusted(self, logits: Floats, drafted: Sequence[int]) -> Floats:
        """After the bias and the penalties."""
        if not len(self._biased) and not self._penalizes:
            return logits
        logits, settings = logits.copy(), self.sampling
        logits[self._biased] += self._bias
        if self._penalizes:
            start = -max(settings.repeat_last_n, 0)
            counts = Counter([*self.text[start:], *drafted][start:])
            tokens, times = np.array(list(counts)), np.array(list(counts.values()))
            seen = logits[tokens]
            seen = np.where(seen > 0, seen / settings.repeat_penalty, seen * settings.repeat_penalty)
            logits[tokens] = seen - times * settings.frequency_penalty - settings.presence_penalty
        return logits

    def draw(self, logits: Floats) -> int:
        if not math.isfinite(logits.max()):
            raise SpecError("the model's output is not finite: its weights are damaged; download it again")
        settings = self.sampling
        greedy = settings.temperature == 0
        candidates = Candidates.best_of(self._adjusted(logits, ()), 1 if greedy else settings.top_k)
        if not len(candidates.tokens):
            raise SpecError("every token is banned; loosen logit_bias")
        if greedy:
            return int(candidates.tokens[0])
        candidates = candidates.top_p(settings.top_p).min_p(settings.min_p)
        noise = self._noise.gumbel(len(self.text) - self._prompt_length, candidates.tokens)
        return int(candidates.tokens[np.argmax(candidates.logits + settings.temperature * noise)])

    def accept(self, token: int) -> None:
        self.text.append(token)

    def rank(self, logits: Floats, drafted: Sequence[int], required: Collection[int]) -> dict[int, float]:
        """From a drafter's logits, how likely its best tokens and the `required` ones are to be drawn."""
        logits, settings = self._adjusted(logits, drafted), self.sampling
        tokens = native.top_k(logits, _RANKED_TOKENS)
        if not len(tokens) or not math.isfinite(logits[tokens[0]]):
            return {}
        if missing := set(required).difference(tokens.tolist()):
            tokens = np.append(tokens, sorted(missing))
        scores = logits[tokens].astype(np.float64)
        if settings.temperature > 0:
            # The target's cut-off falls somewhere near the drafter's, so tokens past it fade out.
            beyond = np.minimum(scores - scores[0] - math.log(max(settings.min_p, 1e-9)), 0)
            index = len(self.text) - self._prompt_length + len(drafted)
            scores += beyond + settings.temperature * self._noise.gumbel(index, tokens)
        odds = np.exp((scores - np.fmax.reduce(scores)) / _DRAFT_SPREAD)
        return dict(zip(tokens.tolist(), (odds / np.nansum(odds)).tolist(), strict=True))


def log_probabilities(logits: Floats, token: int, count: int) -> tuple[float, tuple[tuple[int, float], ...]]:
    """The model's own, before any sampler: that of `token`, and the best `count` tokens with theirs."""
    values = log_softmax(logits)
    return float(values[token]), tuple((int(t), float(values[t])) for t in native.top_k(logits, count))
