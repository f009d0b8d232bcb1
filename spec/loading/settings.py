"""Everything that can be set about an engine.

A field here is a keyword of `spec.load` and a key of a study. Its flag is a line in cli/engine_options.py.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from spec.adaptive import CONTROLLER_PLUGINS
from spec.adaptive.controller import Controller
from spec.drafters.corpus import MAX_CORPUS_TOKENS
from spec.drafters.drafter import Drafter
from spec.drafters.registry import DRAFTERS, KINDS
from spec.engine.engine import DEFAULT_DRAFT_MAX, MAX_DRAFT, MAX_KEEP, MAX_SLOTS
from spec.engine.prompt_cache import DEFAULT_CHECKPOINTS, DEFAULT_MIN_STEP, CacheLimits
from spec.kernels import check_backend
from spec.kernels.operations import CacheTypes
from spec.kernels.threads import check_numa
from spec.loading.sources import ModelName
from spec.loading.speculation import AUTO, NGRAM, speculation_types
from spec.support.errors import SettingError, SpecError
from spec.support.ranges import check_field, within
from spec.target.placement.options import Placement
from spec.target.vision.encoder import check_token_limits

log = logging.getLogger(__name__)

# llama.cpp's other types of cache, and the smallest of ours that is as exact.
_NEXT_CACHE_TYPES = {"bf16": "f16"} | dict.fromkeys(("q4_1", "iq4_nl", "q5_0", "q5_1", "q6_0"), "q8_0")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"
DEFAULT_DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"


@dataclass(frozen=True)
class EngineSettings:
    """Making one checks all that needs no file. docs/server-flags.md has the meanings."""

    model: ModelName | None = None
    draft: ModelName | None = None
    _: KW_ONLY
    hf_file: str | None = None
    spec_type: str | Sequence[str] = AUTO
    drafters: Sequence[Drafter | str] = ()
    controller: Controller | str = "adaptive"
    draft_max: int = within(DEFAULT_DRAFT_MAX, 0, MAX_DRAFT)
    ngram_corpus: Sequence[str | Path] = ()
    ngram_history: int = within(0, 0, MAX_CORPUS_TOKENS)
    context_size: int | None = within(None, 2, 1 << 24)
    slots: int = within(1, 1, MAX_SLOTS)
    batch_size: int | None = within(None, 1, 1 << 62)
    threads: int | None = None
    numa: str = "auto"
    amx: bool = False
    backend: str = "auto"
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    draft_cache_type_k: str = "f16"
    draft_cache_type_v: str = "f16"
    mmap: bool = True
    weights_ram: int | None = within(None, 0, 1 << 40)
    mmproj: ModelName | None = None
    mmproj_auto: bool = True
    image_min_tokens: int | None = None
    image_max_tokens: int | None = None
    cache_ram: int | None = None
    ctx_checkpoints: int = DEFAULT_CHECKPOINTS
    checkpoint_min_step: int = DEFAULT_MIN_STEP
    context_shift: bool = False
    keep: int = within(0, -1, MAX_KEEP)
    placement: Placement | None = None
    swa_full: bool = False
    rope_scaling: str | None = None
    rope_scale: float | None = within(None, 1e-3, 1e4)
    rope_freq_scale: float | None = within(None, 1e-4, 1e3)
    rope_freq_base: float | None = within(None, 2.0, 1e12)
    yarn_orig_ctx: int | None = within(None, 1, 1 << 24)
    yarn_attn_factor: float | None = within(None, 1e-3, 1e3)
    yarn_beta_fast: float | None = within(None, 1e-3, 1e6)
    yarn_beta_slow: float | None = within(None, 1e-3, 1e6)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool):
                object.__setattr__(self, field.name, bool(value))
            elif field.default == ():  # one value stands for a list of one
                object.__setattr__(self, field.name, (value,) if isinstance(value, str | Path) else (*value,))
            elif "cache_type" in field.name and isinstance(value, str) and value in _NEXT_CACHE_TYPES:
                log.warning(
                    "spec has no %s cache, and uses %s for %s", value, _NEXT_CACHE_TYPES[value], field.name
                )
                object.__setattr__(self, field.name, _NEXT_CACHE_TYPES[value])
        if problems := list(self._problems()):
            problems[0].others = problems[1:]
            raise problems[0]

    def _problems(self) -> Iterator[SpecError]:
        checks: list[Callable[[], object]] = [
            *(functools.partial(check_field, self, field) for field in dataclasses.fields(self)),
            self._check_speculation,
            self._check_hub_file,
            self._check_rope,
            self._check_cpu,
            *(functools.partial(DRAFTERS.check, each) for each in self.drafters if isinstance(each, str)),
            lambda: CONTROLLER_PLUGINS.check(self.controller) if isinstance(self.controller, str) else None,
            lambda: check_backend(self.backend, self.threads),
            lambda: check_token_limits(self.image_min_tokens, self.image_max_tokens),
            self.cache_limits.check,
            self.cache_types.check,
            lambda: self.draft_cache_types.check("draft_cache_type"),
        ]
        for check in checks:
            try:
                check()
            except SpecError as error:
                yield error

    def _check_speculation(self) -> None:
        for kind in (KINDS[name] for name in KINDS if name in self.types):
            # The default model comes with a draft model.
            if (
                self.draft is None
                and not (self.model is None and kind.runs_alone)
                and not kind.comes_with_models
            ):
                raise SpecError(
                    f"the speculation type {kind.name} needs {kind.description}; name one with -md"
                )
        if (self.ngram_corpus or self.ngram_history) and not self.uses_ngrams:
            setting = "ngram_corpus" if self.ngram_corpus else "ngram_history"
            raise SettingError(setting, "needs the n-gram drafter; add ngram to the speculation types")

    def _check_rope(self) -> None:
        if self.rope_scaling not in (None, "none", "linear", "yarn"):
            raise SettingError("rope_scaling", f"must be none, linear or yarn, not {self.rope_scaling!r:.40}")
        if self.rope_scale is not None and self.rope_freq_scale is not None:
            raise SettingError("rope_freq_scale", "is the inverse of --rope-scale; give only one of them")

    def _check_cpu(self) -> None:
        check_numa(self.numa)
        if self.backend == "reference" and (self.amx or self.numa != "auto"):
            raise SettingError("amx" if self.amx else "numa", "does not apply to the reference back end")

    def _check_hub_file(self) -> None:
        if self.hf_file is not None and self.model is None:
            raise SettingError("hf_file", "needs its repository; name that with -hf")

    @property
    def types(self) -> set[str]:
        return speculation_types(self.spec_type)

    @property
    def uses_ngrams(self) -> bool:
        return not self.types.isdisjoint({AUTO, NGRAM})

    @property
    def cache_types(self) -> CacheTypes:
        return CacheTypes(self.cache_type_k, self.cache_type_v)

    @property
    def draft_cache_types(self) -> CacheTypes:
        return CacheTypes(self.draft_cache_type_k, self.draft_cache_type_v)

    @property
    def cache_limits(self) -> CacheLimits:
        return CacheLimits(self.cache_ram, self.ctx_checkpoints, self.checkpoint_min_step)
