"""The settings that decide a reply's text. Defaults are llama.cpp's."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spec.errors import SettingError, unknown_choice

MAX_STOP_STRINGS = 256
MAX_STOP_CHARACTERS = 4096
MAX_LOGPROBS = 1024
_LARGE = 1e6
_INT32 = 2**31 - 1


def _within(default: float | None, least: float, most: float) -> Any:
    """A number; a whole one if `least` is."""
    return field(default=default, metadata={"range": (least, most)})


def check_number(name: str, value: object, least: float, most: float) -> None:
    whole = isinstance(least, int)
    kind = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
        bounds = f"{least} to {most}" if whole else f"{least:g} to {most:g}"
        raise SettingError(
            name, f"must be a {'whole ' if whole else ''}number from {bounds}, not {value!r:.40}"
        )


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float = _within(0.8, 0.0, _LARGE)  # 0 is greedy
    top_k: int = _within(40, 0, _INT32)  # 0 is off
    top_p: float = _within(0.95, 0.0, 1.0)
    min_p: float = _within(0.05, 0.0, 1.0)
    seed: int | None = _within(None, 0, 2**64 - 1)  # None is a fresh one

    repeat_penalty: float = _within(1.0, 1e-6, _LARGE)
    presence_penalty: float = _within(0.0, -_LARGE, _LARGE)
    frequency_penalty: float = _within(0.0, -_LARGE, _LARGE)
    repeat_last_n: int = _within(64, -1, _INT32)  # tokens that the penalties see, prompt included; -1 is all
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # minus infinity bans a token

    max_tokens: int | None = _within(None, 0, _INT32)  # None runs until the context is full
    stop: Sequence[str] = ()
    ignore_eos: bool = False  # bans the tokens that end a reply
    logprobs: int | None = _within(None, 0, MAX_LOGPROBS)  # how many alternatives; None reports nothing

    def __post_init__(self) -> None:
        for each in dataclasses.fields(self):
            value = getattr(self, each.name)
            if "range" in each.metadata and not (value is None and each.default is None):
                check_number(each.name, value, *each.metadata["range"])
            elif isinstance(each.default, bool) and not isinstance(value, bool):
                raise SettingError(each.name, f"must be true or false, not {value!r:.40}")
        object.__setattr__(self, "stop", _texts("stop", self.stop))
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


def _texts(name: str, value: object) -> tuple[str, ...]:
    texts = (value,) if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) and text for text in texts):
        raise SettingError(name, "must be a text or a list of texts, none of them empty")
    if len(texts) > MAX_STOP_STRINGS or any(len(text) > MAX_STOP_CHARACTERS for text in texts):
        raise SettingError(
            name, f"takes at most {MAX_STOP_STRINGS} texts of {MAX_STOP_CHARACTERS} characters"
        )
    return tuple(texts)
