"""The settings that decide a reply's text. Defaults are llama.cpp's."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spec.support.errors import SettingError, SpecError, unknown_choice
from spec.support.ranges import check_number, check_ranges, within
from spec.target.files.model_file import ModelFile
from spec.target.files.sampling_keys import recommended_sampling

log = logging.getLogger(__name__)

MAX_STOP_STRINGS = 256
MAX_STOP_CHARACTERS = 4096
MAX_LOGPROBS = 1024
_LARGE = 1e6
_INT32 = 2**31 - 1

SAMPLERS = ("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature")
_SAMPLER_ALIASES = {
    "typical": "typ_p",
    "typical_p": "typ_p",
    "typ": "typ_p",
    "nucleus": "top_p",
    "temp": "temperature",
}
_SAMPLER_LETTERS = dict(zip("edskypmxta", (*SAMPLERS, "adaptive_p"), strict=True))


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float = within(0.8, 0.0, _LARGE)  # 0 is greedy
    top_k: int = within(40, 0, _INT32)  # 0 is off
    top_p: float = within(0.95, 0.0, 1.0)
    min_p: float = within(0.05, 0.0, 1.0)
    seed: int | None = within(None, 0, 2**64 - 1)  # None is a fresh one

    samplers: Sequence[str] = SAMPLERS  # their order; one that is left out is off
    min_keep: int = within(0, 0, _INT32)  # the fewest tokens that top-p, min-p, typical and XTC leave
    typical_p: float = within(1.0, 0.0, 1.0)
    top_n_sigma: float = within(-1.0, -_LARGE, _LARGE)  # on if positive
    xtc_probability: float = within(0.0, 0.0, 1.0)
    xtc_threshold: float = within(0.1, 0.0, 1.0)
    dynatemp_range: float = within(0.0, 0.0, _LARGE)
    dynatemp_exponent: float = within(1.0, 0.0, _LARGE)
    adaptive_target: float = within(-1.0, -_LARGE, 1.0)  # on unless negative
    adaptive_decay: float = within(0.9, 0.0, 0.99)
    mirostat: int = within(0, 0, 2)  # a version replaces the whole chain but temperature
    mirostat_tau: float = within(5.0, 0.0, _LARGE)
    mirostat_eta: float = within(0.1, 0.0, _LARGE)

    repeat_penalty: float = within(1.0, 1e-6, _LARGE)
    presence_penalty: float = within(0.0, -_LARGE, _LARGE)
    frequency_penalty: float = within(0.0, -_LARGE, _LARGE)
    repeat_last_n: int = within(64, -1, _INT32)  # tokens that the penalties see, prompt included; -1 is all
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # minus infinity bans a token
    dry_multiplier: float = within(0.0, 0.0, _LARGE)
    dry_base: float = within(1.75, 1.0, _LARGE)
    dry_allowed_length: int = within(2, 0, _INT32)
    dry_penalty_last_n: int = within(-1, -1, _INT32)
    dry_sequence_breakers: Sequence[str] = ("\n", ":", '"', "*")

    grammar: str | None = None  # GBNF
    json_schema: Mapping[str, Any] | None = None

    max_tokens: int | None = within(None, 0, _INT32)  # None runs until the context is full
    stop: Sequence[str] = ()
    ignore_eos: bool = False  # bans the tokens that end a reply
    logprobs: int | None = within(None, 0, MAX_LOGPROBS)  # how many alternatives; None reports nothing
    post_sampling_probs: bool = False  # report those of the draw, not the model's own

    def __post_init__(self) -> None:
        check_ranges(self)
        for name in ("stop", "dry_sequence_breakers"):
            object.__setattr__(self, name, _texts(name, getattr(self, name)))
        object.__setattr__(self, "samplers", _sampler_names(self.samplers))
        if not isinstance(self.grammar, str | None):
            raise SettingError("grammar", "must be a text in GBNF")
        if not isinstance(self.json_schema, Mapping | None):
            raise SettingError("json_schema", "must be an object")
        if self.grammar is not None and self.json_schema is not None:
            raise SettingError("grammar", "cannot be combined with a JSON schema; give one or the other")
        if not isinstance(self.logit_bias, Mapping):
            raise SettingError("logit_bias", "must map token ids to numbers")
        for bias in self.logit_bias.values():
            if bias != -math.inf:
                check_number("logit_bias", bias, -1e30, 1e30)
        object.__setattr__(self, "logit_bias", dict(self.logit_bias))

    def replace(self, **changes: Any) -> "Sampling":
        names = [each.name for each in dataclasses.fields(self)]
        for name in changes.keys() - names:
            raise unknown_choice("sampling setting", name, names)
        return dataclasses.replace(self, **changes)


def model_sampling(file: ModelFile) -> dict[str, Any]:
    """The settings that a model's file recommends, and that differ from the usual ones."""
    usual, settings = Sampling(), {}
    for name, value in recommended_sampling(file.metadata).items():
        try:
            if usual.replace(**{name: value}) != usual:
                settings[name] = value
        except SpecError as error:
            log.warning("leaving out a sampling default of %s: %s", file.name, error)
    if settings:
        listed = ", ".join(f"{name} {value}" for name, value in settings.items())
        log.info("The model's own sampling defaults: %s", listed)
    return settings


def _texts(name: str, value: object) -> tuple[str, ...]:
    texts = (value,) if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) and text for text in texts):
        raise SettingError(name, "must be a text or a list of texts, none of them empty")
    if len(texts) > MAX_STOP_STRINGS or any(len(text) > MAX_STOP_CHARACTERS for text in texts):
        raise SettingError(
            name, f"takes at most {MAX_STOP_STRINGS} texts of {MAX_STOP_CHARACTERS} characters"
        )
    return tuple(texts)


def _usual_name(name: str) -> str:
    spelling = name.strip().replace("-", "_")
    return _SAMPLER_ALIASES.get(spelling, spelling)


def is_sampler(name: str) -> bool:
    return _usual_name(name) in _SAMPLER_LETTERS.values()


def _sampler_names(value: object) -> tuple[str, ...]:
    """From a list, names between semicolons, or one letter for each, as llama.cpp takes them."""
    if isinstance(value, str):
        lettered = set(value) <= _SAMPLER_LETTERS.keys() and value not in (*SAMPLERS, *_SAMPLER_ALIASES)
        value = [_SAMPLER_LETTERS[letter] for letter in value] if lettered else value.split(";")
    names = tuple(map(_usual_name, _texts("samplers", value)))
    for name in set(names).difference(_SAMPLER_LETTERS.values()):
        raise SettingError("samplers", f"has no {name[:40]!r}; choose from {', '.join(SAMPLERS)}")
    return names
