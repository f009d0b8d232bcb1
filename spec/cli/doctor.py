"""`spec doctor`"""

from typing import Any

import click

from spec.cli.command import Command
from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import engine_options, settings_from
from spec.cli.options import TEMPLATE_OPTION
from spec.support.errors import SpecError
from spec.support.ranges import check_number
from spec.support.text import one_line

_MODEL_OPTIONS = engine_options(
    *(
        "model",
        "hf_file",
        "draft",
        "drafters",
        "draft_max",
        "threads",
        "numa",
        "backend",
        "mmap",
        "weights_ram",
    ),
    *("cache_type_k", "cache_type_v", "draft_cache_type_k", "draft_cache_type_v", "device", "device_draft"),
)
MAX_PROMPTS = 256


def _say(label: str, finding: str) -> None:
    print(f"{label:<12}{one_line(finding)}", flush=True)


@click.command(cls=Command, params=[*_MODEL_OPTIONS, TEMPLATE_OPTION, LIST_DEVICES_OPTION])
@click.option("--prompts", metavar="PATH", help="JSON Lines, JSON, CSV, or a prompt on each line (built in).")
@click.option(
    "-n", "--n-predict", "max_tokens", type=int, default=64, help="The most tokens in a reply (64)."
)
def doctor(
    prompts: str | None, max_tokens: int, chat_template_kwargs: dict[str, Any] | None, **values: Any
) -> None:
    """Test -md, --drafter, or else the model's own head. If it is unfit, say why and exit with 1."""
    from spec.chat.prompt_file import read_prompts
    from spec.doctor.examination import examine
    from spec.engine.engine import MAX_DRAFT
    from spec.loading.build import build
    from spec.loading.plan import plan
    from spec.loading.resolve import resolve

    check_number("max_tokens", max_tokens, 2, 1 << 16)
    if values["draft_max"] is not None:
        check_number("draft_max", values["draft_max"], 1, MAX_DRAFT)
    chosen = [] if prompts is None else read_prompts(prompts)
    if len(chosen) > MAX_PROMPTS:
        raise SpecError(
            f"{prompts} holds {len(chosen)} prompts; give at most {MAX_PROMPTS}, as a few are enough"
        )
    plugins = values["drafters"] or ()
    if len(plugins) + (values["draft"] is not None) > 1:
        raise click.UsageError("the doctor examines one drafter at a time; give one --drafter, or -md")
    alone = {"spec_type": "none"} if plugins else {}
    if not (resolved := resolve(settings_from(values, mmproj_auto=False, **alone))).drafts and not plugins:
        raise click.UsageError("the model has no head to examine; name a drafter with -md or --drafter")
    fault = examine(build(plan(resolved)), chosen, max_tokens, chat_template_kwargs or {}, _say)
    _say("verdict", f"unfit: {fault}" if fault else "fit")
    if fault:
        raise click.exceptions.Exit(1)
