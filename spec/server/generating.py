"""The fields that every generating route takes: llama-server's sampling, slot and speculation settings."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from spec.engine.engine import MAX_DRAFT
from spec.engine.generation import MAX_SHIFTED_REPLY, Request
from spec.engine.sampling import MAX_LOGPROBS, Sampling, is_sampler
from spec.loading.speculation import speculation_types
from spec.server.bodies import Body, Integer, Object, check_text_size, whole_if_exact
from spec.server.service import Service
from spec.server.settings import MAX_ALTERNATIVES, MAX_CHOICES, MAX_REPLIES
from spec.server.worker import Task
from spec.support.errors import SettingError, SpecError
from spec.support.ranges import check_number

# These are checked by `Sampling` itself.
_PASSED_ON = {each.name for each in dataclasses.fields(Sampling)} - {"max_tokens", "logprobs"}
_RANDOM_SEEDS = (-1, 2**32 - 1)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_listed)]


def _either(*names: str, **limits: Any) -> Any:
    """An optional field. A name with a dot may be written as it is, or nested."""
    paths = [AliasPath(*name.split(".")) for name in names if "." in name]
    return Field(None, validation_alias=AliasChoices(*names, *paths), **limits)


class Generating(Body):
    stream: bool = False
    n: Annotated[Integer, Field(ge=1, le=MAX_CHOICES)] | None = _either("n", "n_cmpl")
    max_tokens: Annotated[Integer, Field(ge=-2)] | None = _either(
        "n_predict", "max_completion_tokens", "max_output_tokens", "max_tokens"
    )
    stop: Texts | None = _either("stop", "stop_sequences")
    n_probs: Integer = 0
    id_slot: Integer = -1
    n_keep: Annotated[Integer, Field(ge=-1, lt=2**31)] | None = None
    cache_prompt: bool | None = None
    preserved_tokens: list[str] = []
    timings_per_token: bool = False
    return_progress: bool = False
    return_sources: bool = False
    n_indent: Annotated[Integer, Field(ge=0, le=4096)] = 0
    t_max_predict_ms: Annotated[float, Field(le=2**31)] = 0
    speculative: Object = {}
    draft_max: Annotated[Integer, Field(ge=0, le=MAX_DRAFT)] | None = _either("speculative.n_max")
    draft_types: Texts | None = _either("speculative.types", "speculative.type")

    refused: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "lora": ([],),
        "tfs_z": (1,),
        "top_a": (0,),
        "grammar_lazy": (False,),
        "grammar_triggers": ([],),
        "banned_strings": ([],),
        "best_of": (1,),
        "suffix": ("",),
        "image_data": ([],),
        "modalities": (["text"],),
        "functions": ([],),
        "previous_response_id": (),
        "conversation": (),
        "background": (False,),
    }

    def ignored(self) -> Iterator[str]:
        yield from (name for name in super().ignored() if name not in _PASSED_ON)
        yield from (f"samplers.{name}" for name in self._foreign_samplers())
        yield from (f"speculative.{name}" for name in self.speculative.keys() - {"n_max", "type", "types"})

    def _foreign_samplers(self) -> list[str]:
        """Clients list every sampler that any server has had."""
        names = (self.model_extra or {}).get("samplers")
        listed = names if isinstance(names, list) else []
        return [name for name in listed if isinstance(name, str) and not is_sampler(name)]

    def sampling(self, service: Service, **overrides: Any) -> Sampling:
        """llama.cpp's ways of saying "off" and "the default" are translated."""
        engine, defaults = service.engine, service.settings.sampling
        given = {k: whole_if_exact(v) for k, v in (self.model_extra or {}).items() if k in _PASSED_ON}
        for name in ("temperature", "top_k"):
            if type(given.get(name)) in (int, float):
                given[name] = max(given[name], 0)
        if given.get("seed") in _RANDOM_SEEDS:
            given["seed"] = None
        if given.get("grammar") == "":
            del given["grammar"]
        if "grammar" in given or "json_schema" in given or "json_schema" in overrides:
            given = {"grammar": None, "json_schema": None} | given
        if foreign := {*self._foreign_samplers()}:
            given["samplers"] = [each for each in given["samplers"] if str(each) not in foreign]
        if "logit_bias" in given:
            given["logit_bias"] = _biases(given["logit_bias"], service)
        if self.stop is not None:
            given["stop"] = [text for text in self.stop if text]
        if self.max_tokens is not None and self.max_tokens >= 0:
            given["max_tokens"] = min(
                self.max_tokens, MAX_SHIFTED_REPLY if engine.context_shift else engine.context_size
            )
        if self.n_probs:
            check_number("n_probs", self.n_probs, 0, MAX_LOGPROBS)
            given["logprobs"] = self.n_probs
        return defaults.replace(**given | overrides)

    def tasks(
        self, service: Service, prompts: Sequence[Sequence[int]], sampling: Sampling, **more: Any
    ) -> list[Task]:
        """`more` holds further fields of `Request`."""
        engine, choices, control = service.engine, self.n or 1, service.model.vocabulary.control
        if len(prompts) * choices > MAX_REPLIES:
            raise SpecError(f"prompt times n asks for over {MAX_REPLIES} replies; split the request")
        check_number("id_slot", self.id_slot, -1, len(engine.slots) - 1)
        preserved = control if service.settings.special else control.keys() & self.preserved_tokens
        request = Request(
            [],
            sampling,
            drafters=self._drafters(service),
            draft_max=self.draft_max,
            cache_prompt=service.settings.cache_prompt if self.cache_prompt is None else self.cache_prompt,
            slot=None if self.id_slot < 0 else self.id_slot,
            shown={*more.pop("shown", ()), *(control[text] for text in preserved)},
            owner=self._owner,
            keep=self.n_keep,
            least_indent=self.n_indent,
            line_seconds=self.t_max_predict_ms / 1e3 if self.t_max_predict_ms > 0 else None,
            most_alternatives=MAX_ALTERNATIVES // (len(prompts) * choices),
            **more,
        )
        requests = (dataclasses.replace(request, prompt=p, choice=c) for p in prompts for c in range(choices))
        return [
            Task(engine.prepare(dataclasses.replace(each, behind=i)), i) for i, each in enumerate(requests)
        ]

    def _drafters(self, service: Service) -> set[str] | None:
        if self.draft_types is None:
            return None
        loaded = [drafter.name for drafter in service.engine.drafters]
        names = [name for text in self.draft_types for name in text.split(",")]
        try:
            kinds = {*names} & {*loaded} | speculation_types([name for name in names if name not in loaded])
        except SpecError as error:
            raise SettingError("speculative.types", f"is wrong: {error}") from error
        for kind in kinds.difference(loaded, ["auto"]):
            raise SettingError(
                "speculative.types", f"names {kind}, but this server has {', '.join(loaded) or 'none'}"
            )
        return None if "auto" in kinds else kinds


def _biases(value: Any, service: Service) -> dict[int, Any]:
    """Keys are ids or texts, and false is a ban."""
    if isinstance(value, dict):
        value = [
            [int(key) if key.isdecimal() and len(key) < 20 else key, bias] for key, bias in value.items()
        ]
    if not isinstance(value, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        raise SettingError("logit_bias", "must be an object or a list of [token, bias] pairs")
    check_text_size("logit_bias", value)
    model, biases = service.model, {}
    for key, bias in value:
        tokens = (
            model.tokenizer.encode(key, add_bos=False, parse_special=False) if isinstance(key, str) else [key]
        )
        for token in tokens:
            biases[model.vocabulary.check(token, "logit_bias")] = -math.inf if bias is False else bias
    return biases


def sampling_fields(sampling: Sampling) -> Object:
    """The reverse of `Generating.sampling`."""
    limit = -1 if sampling.max_tokens is None else sampling.max_tokens
    return {name: value for name, value in vars(sampling).items() if name in _PASSED_ON} | {
        "seed": _RANDOM_SEEDS[1] if sampling.seed is None else sampling.seed,
        "logit_bias": [
            {"token": t, "bias": None if b == -math.inf else b} for t, b in sampling.logit_bias.items()
        ],
        "grammar": sampling.grammar or "",
        "n_predict": limit,
        "max_tokens": limit,
        "n_probs": sampling.logprobs or 0,
    }


def request_fields(service: Service, request: Request) -> Object:
    """A request's settings, as `generation_settings` and `params` show them."""
    loaded = [drafter.name for drafter in service.engine.drafters]
    names = [name for name in loaded if request.drafters is None or name in request.drafters]
    return sampling_fields(request.sampling) | {
        "speculative.types": ",".join(names) or "none",
        "speculative.n_max": service.engine.draft_max if request.draft_max is None else request.draft_max,
    }
