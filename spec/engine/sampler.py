"""Draws one reply's tokens. The draw depends on the logits, the text so far and the seed alone."""

import itertools
import math
import secrets
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from spec.engine.candidates import Candidates, log_softmax
from spec.engine.feedback import feedback_for
from spec.engine.grammar.matcher import Constraint, Matcher, constraint_of
from spec.engine.noise import Noise, Purpose
from spec.engine.repetition import Dry, penalize
from spec.engine.sampling import Sampling
from spec.kernels.native import native
from spec.kernels.scores import HostLogits, Logits, as_logits
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.tokenizer.vocabulary import Vocabulary

_MOST_ASKED = 256  # tokens; for more, a row is taken whole
_RANKED_GREEDY, _RANKED_SAMPLED = 12, 24  # tokens
# About how far a drafter's logits stray from the target's. The controller corrects what is left.
_DRAFT_SPREAD = 0.7

# These change each token's logit by itself, so it does not matter whether a grammar comes before or after.
_PER_TOKEN = ("penalties", "dry")
_KEEP_THE_BEST = ("top_n_sigma", "top_k", "top_p", "min_p", "temperature")


def _active_steps(settings: Sampling) -> list[str]:
    penalties = settings.repeat_penalty, settings.presence_penalty, settings.frequency_penalty
    active = {
        "penalties": penalties != (1, 0, 0) and settings.repeat_last_n != 0,
        "dry": settings.dry_multiplier > 0 and settings.dry_penalty_last_n != 0,
        "top_n_sigma": settings.top_n_sigma > 0,
        "top_k": settings.top_k > 0,
        "typ_p": settings.typical_p < 1,
        "top_p": settings.top_p < 1,
        "min_p": settings.min_p > 0,
        "xtc": settings.xtc_probability > 0,
        "temperature": True,
    }
    return ["temperature"] if settings.mirostat else [name for name in settings.samplers if active.get(name)]


class Sampler:
    """`text` is the prompt, and grows as tokens are accepted. Drafted tokens leave no trace."""

    def __init__(
        self,
        sampling: Sampling,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        choice: int = 0,
        constraint: Constraint | None = None,
    ) -> None:
        self.sampling = sampling
        self.seed = secrets.randbits(31) if sampling.seed is None else int(sampling.seed)
        self.text = list(prompt)
        self._prompt_length = len(prompt)
        self._vocabulary_size = len(vocabulary)
        self._noise = Noise(self.seed, choice)
        bias = {vocabulary.check(token, "logit_bias"): value for token, value in sampling.logit_bias.items()}
        if sampling.ignore_eos:
            bias |= dict.fromkeys(vocabulary.end_tokens, -math.inf)
        self._biased = np.array(list(bias), np.int64)
        self._bias = np.array(list(bias.values()), np.float32)
        constraint = constraint or constraint_of(sampling, vocabulary)
        self._matcher = constraint and Matcher(constraint, vocabulary)
        self._dry = Dry(sampling, vocabulary)
        self._feedback = feedback_for(sampling, len(vocabulary))
        self._drawn_from: Candidates

        steps = _active_steps(sampling)
        first_cut = next((index for index, name in enumerate(steps) if name not in _PER_TOKEN), len(steps))
        self._adjustments, self._cuts = steps[:first_cut], steps[first_cut:]
        # How many of the best tokens the cuts need to see; 0 is all.
        self._needed = sampling.top_k if self._cuts[:1] == ["top_k"] else 0
        cold = sampling.temperature == sampling.dynatemp_range == 0 and "temperature" in self._cuts
        if cold and all(name in _KEEP_THE_BEST for name in self._cuts):
            self._needed, self._cuts = 1, []
        # If bans are the only change before the cuts, the best tokens of a row are enough.
        self._banned = {token for token, value in bias.items() if value == -math.inf}
        self._only_bans = not self._adjustments and len(self._banned) == len(bias) <= _MOST_ASKED

    @property
    def _index(self) -> int:
        return len(self.text) - self._prompt_length

    def _adjusted(self, logits: Floats, drafted: Sequence[int]) -> Candidates:
        """Every token, after the bias and the penalties."""
        if len(self._biased):
            logits = logits.copy()
            logits[self._biased] += self._bias
        candidates = Candidates.of(logits)
        for name in self._adjustments:
            candidates = self._step(name, candidates, drafted)
        return candidates

    def _step(self, name: str, candidates: Candidates, drafted: Sequence[int] = ()) -> Candidates:
        settings = self.sampling
        match name:
            case "penalties":
                return penalize(candidates, settings, self.text, drafted)
            case "dry":
                return self._dry.penalize(candidates, self.text, drafted)
            case "top_n_sigma":
                return candidates.top_n_sigma(settings.top_n_sigma)
            case "top_k":
                return candidates.top_k(settings.top_k)
            case "typ_p":
                return candidates.typical(settings.typical_p, settings.min_keep)
            case "top_p":
                return candidates.top_p(settings.top_p, settings.min_keep)
            case "min_p":
                return candidates.min_p(settings.min_p, settings.min_keep)
            case "xtc":
                if self._noise.uniform(Purpose.XTC, self._index + len(drafted)) > settings.xtc_probability:
                    return candidates
                return candidates.exclude_top(settings.xtc_threshold, settings.min_keep)
        temperature = settings.temperature
        if settings.dynatemp_range and not settings.mirostat:
            low, high = max(0.0, temperature - settings.dynatemp_range), temperature + settings.dynatemp_range
            temperature = low + (high - low) * candidates.relative_entropy() ** settings.dynatemp_exponent
        return candidates.at_temperature(temperature)

    def _best_unbanned(self, logits: Logits, count: int) -> dict[int, float]:
        if not (self._banned and self._only_bans):  # an adjusted row has had its bans applied
            return logits.best(count)
        best = logits.best(count + len(self._banned)).items()
        return dict(itertools.islice((pair for pair in best if pair[0] not in self._banned), count))

    def _before_cuts(self, logits: Logits, drafted: Sequence[int]) -> Candidates:
        if self._only_bans and not self._matcher and 0 < self._needed <= _MOST_ASKED:
            best = self._best_unbanned(logits, self._needed)
            return Candidates(np.array([*best], np.int64), np.array([*best.values()], np.float32))
        candidates = self._adjusted(logits.numpy(), drafted)
        if self._matcher:
            candidates = self._matcher.allowed(candidates, self._needed)
        return candidates.top_k(self._needed) if self._needed else candidates.unbanned()

    def _narrowed(self, logits: Logits, drafted: Sequence[int]) -> Candidates:
        if not logits.usable():
            raise SpecError("the model's output is not finite: its weights are damaged; download it again")
        candidates = self._before_cuts(logits, drafted)
        if not len(candidates.tokens):
            allowed = " that the grammar allows" if self._matcher else ""
            raise SpecError(f"every token{allowed} is banned; loosen logit_bias")
        for name in self._cuts:
            if len(candidates.tokens) > 1:
                candidates = self._step(name, candidates, drafted)
        return candidates

    @property
    def stateful(self) -> bool:
        """Whether it keeps more than the text, so that it cannot look past drafted tokens."""
        return bool(self._matcher or self._feedback)

    def distribution(self, logits: Logits | Floats, drafted: Sequence[int]) -> NDArray[np.float64]:
        """Each token's chance of being drawn after the `drafted` ones. It must not be `stateful`."""
        candidates, chances = self._narrowed(as_logits(logits), drafted), np.zeros(self._vocabulary_size)
        chances[candidates.tokens] = candidates.probabilities()
        return chances

    def draw(self, logits: Logits | Floats) -> int:
        candidates = self._narrowed(as_logits(logits), ())
        self._drawn_from = candidates = self._feedback.steer(candidates) if self._feedback else candidates
        return self._noise.draw(self._index, candidates)

    def accept(self, token: int) -> None:
        """Follow the token that was last drawn."""
        self.text.append(token)
        if self._matcher:
            self._matcher.accept(token)
        if self._feedback:
            self._feedback.accept(token)

    def log_probabilities(
        self, logits: Logits | Floats, token: int
    ) -> tuple[float, tuple[tuple[int, float], ...]]:
        """The log-probability of the token last drawn from `logits`, and those of the best tokens."""
        drawn = self.sampling.post_sampling_probs
        candidates = self._drawn_from if drawn else Candidates.of(as_logits(logits).numpy())
        values, best = (
            log_softmax(candidates.logits),
            native.top_k(candidates.logits, self.sampling.logprobs or 0),
        )
        alternatives = zip(candidates.tokens[best].tolist(), values[best].tolist(), strict=True)
        return float(values[candidates.tokens == token][0]), tuple(alternatives)

    def rank(
        self, logits: Logits | Floats, drafted: Sequence[int], required: Collection[int]
    ) -> dict[int, float]:
        """From a drafter's logits, how likely its best tokens and the `required` ones are to be drawn."""
        row, settings = as_logits(logits), self.sampling
        if not self._only_bans:
            row = HostLogits(self._adjusted(row.numpy(), drafted).logits)
        scores = self._best_unbanned(row, _RANKED_SAMPLED if settings.temperature else _RANKED_GREEDY)
        if not math.isfinite(best := next(iter(scores.values()), math.nan)):
            return {}
        if others := [token for token in required if token not in scores and token not in self._banned]:
            scores |= {
                token: value for token, value in zip(others, row.at(others), strict=True) if value > -math.inf
            }
        if settings.temperature:
            # The target's cut-off falls somewhere near the drafter's, so tokens past it fade out.
            cut, noise = best + math.log(max(settings.min_p, 1e-9)), self._noise
            for token, gumbel in zip(
                scores, noise.gumbel(self._index + len(drafted), [*scores]), strict=True
            ):
                scores[token] += min(scores[token] - cut, 0) + settings.temperature * gumbel
            best = max(scores.values())
        odds = [math.exp((score - best) / _DRAFT_SPREAD) for score in scores.values()]
        total = sum(odds)
        return {token: each / total for token, each in zip(scores, odds, strict=True)}
