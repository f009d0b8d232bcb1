"""Draws one reply's tokens. The draw depends on the logits, the text so far and the seed alone."""

import secrets
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spec.engine.adjustments import PER_TOKEN, Adjustments
from spec.engine.candidates import COLDEST, Candidates, log_softmax
from spec.engine.feedback import feedback_for
from spec.engine.grammar.matcher import Constraint, Matcher, constraint_of
from spec.engine.noise import Noise, Purpose
from spec.engine.ranking import Ranker
from spec.engine.sampling import Sampling
from spec.engine.shortlist import Shortlister
from spec.kernels.native import native
from spec.kernels.scores import Logits, as_logits
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.tokenizer.vocabulary import Vocabulary

_USUAL_CUTS = ("top_k", "top_p", "min_p", "temperature")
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
        steps = _active_steps(sampling)
        first_cut = next((index for index, name in enumerate(steps) if name not in PER_TOKEN), len(steps))
        # It does not matter whether a grammar comes before or after these.
        self._adjustments = Adjustments(sampling, vocabulary, steps[:first_cut], self.text)
        self._cuts = steps[first_cut:]
        constraint = constraint or constraint_of(sampling, vocabulary)
        self._matcher = constraint and Matcher(constraint, vocabulary)
        self._feedback = feedback_for(sampling, len(vocabulary))
        self._drawn_from: Candidates
        self.rank = Ranker(sampling, self._adjustments, self._noise, self.text).rank

        # How many of the best tokens the cuts need to see; 0 is all.
        self._needed = sampling.top_k if self._cuts[:1] == ["top_k"] else 0
        cold = sampling.temperature == sampling.dynatemp_range == 0 and "temperature" in self._cuts
        if cold and all(name in _KEEP_THE_BEST for name in self._cuts):
            self._needed, self._cuts = 1, []
        self._shortlists = Shortlister(self._adjustments, self._matcher, self._needed or len(vocabulary))
        shows_candidates = sampling.post_sampling_probs and sampling.logprobs is not None
        self._usual = None if self._feedback or shows_candidates else self._usual_cuts()
        uncut = self._cuts == ["temperature"] and self._adjustments.only_bans and not self._matcher
        self._draws_in_place = self._usual is not None and uncut

    def _usual_cuts(self) -> tuple[float, float, float] | None:
        """The top-p, the min-p and the temperature, if those after top-k are all that narrows a draw."""
        settings, cuts = self.sampling, self._cuts
        if self._needed == 1:
            return 1.0, 0.0, 1.0
        if cuts != [name for name in _USUAL_CUTS if name in cuts] or "temperature" not in cuts:
            return None
        if settings.dynatemp_range or settings.min_keep > 1 or settings.temperature < COLDEST:
            return None
        top_p, min_p = settings.top_p if "top_p" in cuts else 1.0, settings.min_p if "min_p" in cuts else 0.0
        return top_p, min_p, settings.temperature

    @property
    def _index(self) -> int:
        return len(self.text) - self._prompt_length

    def _step(self, name: str, candidates: Candidates, drafted: Sequence[int]) -> Candidates:
        settings = self.sampling
        match name:
            case "penalties" | "dry":
                return self._adjustments.step(name, candidates, drafted)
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

    def _from_whole_row(self, logits: Logits, drafted: Sequence[int]) -> Candidates:
        candidates = self._adjustments.apply(Candidates.of(logits.numpy()), drafted)
        if self._matcher:
            candidates = self._matcher.allowed(candidates)
        return candidates.top_k(self._needed) if self._needed else candidates.unbanned()

    def _from_ends(self, logits: Logits, ends: list[int]) -> Candidates:
        candidates = Candidates.among(dict(zip(ends, logits.at(ends), strict=True)))
        # Even a banned end must end the reply here.
        values = np.maximum(self._adjustments.apply(candidates, ()).logits, -1e30)
        candidates = candidates._replace(logits=values)
        return candidates.top_k(self._needed) if self._needed else candidates

    def _after_cuts(self, candidates: Candidates, drafted: Sequence[int]) -> Candidates:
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
        candidates = self._after_cuts(self._from_whole_row(_usable(logits), drafted), drafted)
        chances = np.zeros(self._vocabulary_size)
        chances[candidates.tokens] = candidates.probabilities()
        return chances

    def draw(self, logits: Logits | Floats) -> int:
        """Every way to a token gives the one that the whole row would. The cheapest are tried first."""
        row = _usable(logits)
        if self._matcher and (ends := self._matcher.forced_ends()):
            return self._draw_among(self._from_ends(row, ends))
        for shortlist in self._shortlists(row) if self._usual or self._needed else ():
            if self._usual and shortlist.best:
                key = self._noise.key(self._index)
                if self._draws_in_place:
                    return row.draw(key, self.sampling.temperature, self._adjustments.banned)
                if (token := native.settled_draw(key, *shortlist, *self._usual)) is not None:
                    return token
            if self._needed and not shortlist.unseen:
                return self._draw_among(Candidates.among(shortlist.best))
        return self._draw_among(self._from_whole_row(row, ()))

    def _draw_among(self, candidates: Candidates) -> int:
        candidates = self._after_cuts(candidates, ())
        self._drawn_from = candidates = self._feedback.steer(candidates) if self._feedback else candidates
        return self._noise.draw(self._index, candidates)

    def allows(self, tokens: Sequence[int]) -> bool:
        return not self._matcher or self._matcher.allows(tokens)

    def accept(self, token: int, was_drawn: bool = True) -> None:
        """Follow the token that was last drawn, or one that takes a draw's place."""
        self.text.append(token)
        if self._matcher:
            self._matcher.accept(token)
        if not was_drawn:
            self._drawn_from = Candidates.among({token: 0.0})
        elif self._feedback:
            self._feedback.accept(token)

    def log_probabilities(
        self, logits: Logits | Floats, token: int
    ) -> tuple[float, tuple[tuple[int, float], ...]]:
        """The log-probability of the token last drawn from `logits`, and those of the best tokens."""
        count = self.sampling.logprobs or 0
        if self.sampling.post_sampling_probs:
            tokens, values = self._drawn_from.tokens, log_softmax(self._drawn_from.logits)
            best = native.top_k(self._drawn_from.logits, count)
            alternatives = zip(tokens[best].tolist(), values[best].tolist(), strict=True)
            return float(values[tokens == token][0]), tuple(alternatives)
        row = as_logits(logits)
        total, leading = row.log_total(), row.best(count) if count else {}
        return row.at([token])[0] - total, tuple((each, value - total) for each, value in leading.items())


def _usable(logits: Logits | Floats) -> Logits:
    if not (row := as_logits(logits)).usable():
        raise SpecError("the model's output is not finite: its weights are damaged; download it again")
    return row
