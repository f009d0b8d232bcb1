"""From the values of `spec serve`'s honoured flags to its settings and its engine."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spec.cli.engine_options import placement_from, settings_from
from spec.cli.flags import given
from spec.cli.options import SAMPLING_OPTIONS, flag_for, sampling_from, template_variables
from spec.cli.serve_flags import SERVER_OPTIONS
from spec.engine.engine import MAX_SLOTS, Engine
from spec.engine.generation import Request
from spec.engine.sampling import Sampling
from spec.loading.load import engine_for
from spec.server.settings import ServerSettings
from spec.support.errors import SettingError, SpecError
from spec.support.ranges import check_number
from spec.support.text import byte_size
from spec.support.text_input import read_text
from spec.target.tokenizer.chat_template import CHATML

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
    sampling = given(SAMPLING_OPTIONS, values)
    checks: list[Callable[[], object]] = [
        lambda: _slots_and_context(values),
        lambda: placement_from(values),
        lambda: settings_from(values, context_size=None, placement=None),
        *(functools.partial(Sampling, **{k: v}) for k, v in sampling.items() if not k.endswith("_file")),
    ]
    for check in checks:
        try:
            check()
        except SpecError as error:
            for each in (error, *error.others):
                yield (
                    f"{flag_for(each.setting)} {each.problem}"
                    if isinstance(each, SettingError)
                    else str(each)
                )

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
        ((values["reasoning_budget"] or 0) < -1, "--reasoning-budget must be -1 or more"),
        (
            values["cors_credentials"] and "*" in (values["cors_origins"] or ["*"]),
            "--cors-credentials would let any page use a browser's login; name the pages with --cors-origins",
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
    variables: dict[str, Any] = {}
    if (preserve := values["reasoning_preserve"]) is not None:
        variables |= {name: keeping == preserve for name, keeping in _PRESERVING.items()}
    if (effort := values["reasoning_effort"]) not in (None, "default"):
        variables |= {"reasoning_effort": effort} | ({"enable_thinking": False} if effort == "none" else {})
    no_budget = {"reasoning": "off"} if values["reasoning_budget"] == 0 else {}
    return variables | template_variables({**values, **no_budget})


def server_settings(values: Values) -> ServerSettings:
    keys = _listed(",".join(values["api_key"]))
    if (path := values["api_key_file"]) is not None:
        lines = _listed(read_text(path).replace("\r", "\n"), "\n")
        if not (filed := [line for line in lines if not line.startswith("#")]):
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
        sampling=Sampling(**(sampling := sampling_from(values))),
        sampling_given=frozenset(sampling),
        chat_template=template,
        template_variables=_template_variables(values),
        slot_save_path=folder,
    )


def serving_engine(values: Values, settings: ServerSettings) -> Engine:
    slots, context = _slots_and_context(values)
    # A context beyond the model's is no error here, so it is only planned for.
    placement = placement_from(values, context=context)
    if values["load_mode"] in ("none", "mlock", "dio") and values["mmap"] is None:
        values = {**values, "mmap": False}
    if "mlock" in (values["load_mode"] or ""):
        log.warning("--load-mode %s does not lock memory here", values["load_mode"])
    if not settings.embeddings and (settings.pooling or values["embd_normalize"] is not None):
        log.warning("--pooling and --embd-normalize have no effect without --embeddings")
    engine = engine_for(settings_from(values, slots=slots, context_size=None, placement=placement))
    if context and context > engine.context_size:
        log.warning(
            "each slot holds %d tokens, not %d: the model was trained on no more",
            engine.context_size,
            context,
        )
    engine.context_size = min(context or engine.context_size, engine.context_size)
    if values["slot_prompt_similarity"] is not None:
        engine.slot_similarity = values["slot_prompt_similarity"]
    template = settings.chat_template or engine.model.file.metadata.text("tokenizer.chat_template", "")
    if values["reasoning_preserve"] is not None and not any(name in template for name in _PRESERVING):
        log.warning("--reasoning-preserve has no effect: this chat template has no setting for it")
    if values["reasoning_effort"] not in (None, "default", "none") and "reasoning_effort" not in template:
        log.warning("--reasoning-effort has no effect: this chat template has no setting for it")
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
