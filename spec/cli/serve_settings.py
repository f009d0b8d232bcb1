"""From the values of `spec serve`'s honoured flags to its settings and its engine."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spec.adaptive import CONTROLLER_PLUGINS
from spec.cli.options import (
    IMAGE_OPTIONS,
    MODEL_OPTIONS,
    SAMPLING_OPTIONS,
    flag_for,
    given,
    placement_from,
    sampling_from,
)
from spec.cli.serve_flags import CACHE_OPTIONS, SERVER_OPTIONS
from spec.drafters.registry import DRAFTERS
from spec.engine.engine import MAX_DRAFT, MAX_SLOTS, Engine, check_keep
from spec.engine.generation import Request
from spec.engine.prompt_cache import CacheLimits
from spec.engine.sampling import Sampling
from spec.kernels import check_backend
from spec.kernels.backend import CacheTypes
from spec.loading.steps import check_ngram_sources, check_speculation, load
from spec.server.settings import ServerSettings
from spec.support.errors import SettingError, SpecError
from spec.support.ranges import check_number
from spec.support.text import byte_size
from spec.support.text_input import read_text
from spec.target.tokenizer.chat_template import CHATML
from spec.target.vision.encoder import check_token_limits

log = logging.getLogger(__name__)

Values = Mapping[str, Any]
_AUTOMATIC_SLOTS = 4
# What templates call it, and the value that keeps reasoning.
_PRESERVING = {"preserve_thinking": True, "preserve_reasoning": True, "clear_thinking": False}


def _slots_and_context(values: Values) -> tuple[int, int | None]:
    automatic = values["parallel"] in (None, -1)
    slots, total = _AUTOMATIC_SLOTS if automatic else values["parallel"], values["context_size"]
    check_number("parallel", slots, 1, MAX_SLOTS)
    unified = automatic if values["kv_unified"] is None else values["kv_unified"]
    sharers = 1 if unified else slots
    if total is not None:
        check_number("context_size", total, 2 * sharers, 2**31 - 1)
    return slots, total and total // sharers


def problems(values: Values) -> Iterator[str]:
    """What a start would refuse, as far as that can be told without opening anything."""
    model, sampling = given(MODEL_OPTIONS, values), given(SAMPLING_OPTIONS, values)
    checks: list[Callable[[], object]] = [
        lambda: _slots_and_context(values),
        lambda: check_speculation(model.get("spec_type", "auto"), "model" in model, "draft" in model),
        lambda: check_ngram_sources(
            model.get("spec_type", "auto"), model["ngram_corpus"], model.get("ngram_history", 0)
        ),
        lambda: CacheLimits(**given(CACHE_OPTIONS, values)).check(),
        lambda: placement_from(values),
        lambda: check_keep(model.get("keep", 0)),
        lambda: check_token_limits(values["image_min_tokens"], values["image_max_tokens"]),
        lambda: CONTROLLER_PLUGINS.check(model.get("controller", "adaptive")),
        *(functools.partial(DRAFTERS.check, name) for name in model["drafters"]),
        lambda: check_backend(model.get("backend", "auto"), model.get("threads")),
        lambda: check_number("draft_max", model.get("draft_max", 0), 0, MAX_DRAFT),
        lambda: CacheTypes(*(model.get(f"cache_type_{part}", "f16") for part in "kv")).check(),
        lambda: CacheTypes(*(model.get(f"draft_cache_type_{p}", "f16") for p in "kv")).check(
            "draft_cache_type"
        ),
        *(functools.partial(Sampling, **{k: v}) for k, v in sampling.items() if not k.endswith("_file")),
    ]
    for check in checks:
        try:
            check()
        except SettingError as error:
            yield f"{flag_for(error.setting)} {error.problem}"
        except SpecError as error:
            yield str(error)
    template = values["chat_template"]
    constraints = sampling.keys() & {"grammar", "grammar_file", "json_schema", "json_schema_file"}
    for wrong, message in (
        (len(constraints) > 1, "give one grammar or JSON schema, not several"),
        (template and values["chat_template_file"], "give --chat-template or its file, not both"),
        (
            template not in (None, "chatml") and "{" not in template,
            "--chat-template takes Jinja or chatml; use --chat-template-file",
        ),
        (
            values["reasoning_format"] not in (None, "auto", "deepseek", "none"),
            "--reasoning-format must be deepseek, auto or none",
        ),
        (
            values["reasoning_budget"] not in (None, -1, 0),
            "--reasoning-budget must be -1 or 0: reasoning cannot be cut short",
        ),
        (
            bool(values["ssl_key_file"]) != bool(values["ssl_cert_file"]),
            "give --ssl-key-file and --ssl-cert-file together",
        ),
        (
            not re.fullmatch(r"(/[\w.~-]+)*/?", values["api_prefix"] or ""),
            "--api-prefix must be a path like /llm",
        ),
        (
            values["api_key"] and not _listed(",".join(values["api_key"])),
            "--api-key is empty; give a key, or leave it out",
        ),
    ):
        if wrong:
            yield message


def _listed(text: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _template_variables(values: Values) -> dict[str, Any]:
    variables = {}
    if values["reasoning"] in ("on", "off") or values["reasoning_budget"] == 0:
        variables["enable_thinking"] = values["reasoning"] == "on" and values["reasoning_budget"] != 0
    if (preserve := values["reasoning_preserve"]) is not None:
        variables |= {name: keeping == preserve for name, keeping in _PRESERVING.items()}
    return variables | (values["chat_template_kwargs"] or {})


def settings_from(values: Values) -> ServerSettings:
    keys = _listed(",".join(values["api_key"]))
    if (path := values["api_key_file"]) is not None:
        if not (filed := _listed(read_text(path).replace("\r", "\n"), "\n")):
            raise SpecError(f"{path} holds no key; put one on each line")
        keys += filed
    template = CHATML if values["chat_template"] == "chatml" else values["chat_template"]
    if (path := values["chat_template_file"]) is not None and not (template := read_text(path)).strip():
        raise SpecError(f"{path} is empty; give a Jinja template")
    folder = None if values["slot_save_path"] is None else Path(values["slot_save_path"]).expanduser()
    if folder and not folder.is_dir():
        raise SpecError(f"the folder {folder} does not exist; create it, or change --slot-save-path")
    fields = {each.name for each in dataclasses.fields(ServerSettings)}
    return dataclasses.replace(
        ServerSettings(
            **{name: value for name, value in given(SERVER_OPTIONS, values).items() if name in fields}
        ),
        api_prefix=(values["api_prefix"] or "").rstrip("/"),
        api_keys=keys,
        aliases=_listed(values["alias"] or ""),
        sampling=sampling_from(values),
        chat_template=template,
        template_variables=_template_variables(values),
        slot_save_path=folder,
    )


def serving_engine(values: Values, settings: ServerSettings) -> Engine:
    slots, context = _slots_and_context(values)
    batch = min(filter(None, (values["batch_size"], values["ubatch_size"])), default=None)
    engine = load(
        slots=slots,
        placement=placement_from(values, context=context, batch=values["ubatch_size"] and batch),
        **given([*MODEL_OPTIONS, *IMAGE_OPTIONS, *CACHE_OPTIONS], {**values, "context_size": None}),
    )
    if context and context > engine.context_size:
        log.warning(
            "each slot holds %d tokens, not %d: the model was trained on no more",
            engine.context_size,
            context,
        )
    engine.context_size = min(context or engine.context_size, engine.context_size)
    engine.prompt_rows = min(engine.prompt_rows, batch or engine.prompt_rows)
    if values["slot_prompt_similarity"] is not None:
        engine.slot_similarity = values["slot_prompt_similarity"]
    template = settings.chat_template or engine.model.file.metadata.text("tokenizer.chat_template", "")
    if values["reasoning_preserve"] is not None and not any(name in template for name in _PRESERVING):
        log.warning("--reasoning-preserve has no effect: this chat template has no setting for it")
    if (size := engine.slots[0].state.snapshot_bytes) > engine.prompt_cache.budget:
        log.warning(
            "a checkpoint takes %s, which is over --cache-ram; most prompts will be read from the start",
            byte_size(size),
        )
    # A default grammar or bias that is wrong should stop the start, not every request.
    engine.prepare(Request([0], settings.sampling))
    drafters = ", ".join(drafter.name for drafter in engine.drafters) or "none"
    backend = engine.model.backend
    log.info(
        "main: %d slots of %d tokens; drafters: %s; %s on %d threads",
        slots,
        engine.context_size,
        drafters,
        backend.name,
        backend.threads,
    )
    return engine
