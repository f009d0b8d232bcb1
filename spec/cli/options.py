"""The flags for sampling, templates and the terminal, which several commands share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from spec.cli.engine_options import ENGINE_OPTIONS
from spec.cli.flags import Option, given, unset_if
from spec.support.errors import SpecError
from spec.support.text_input import json_object, read_text


def _breakers(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str] | None:
    texts = [value.replace("\\n", "\n").replace("\\t", "\t") for value in values if value != "none"]
    return texts if values else None


def json_flag(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else json_object(text, "it")
    except SpecError as error:
        raise click.BadParameter(str(error)) from error


def _template_variables(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    variables = json_flag(context, option, text)
    if variables:
        from spec.target.tokenizer.chat_template import RESERVED_VARIABLES

        for name in RESERVED_VARIABLES.intersection(variables):
            raise click.BadParameter(f"{name} is not a variable that can be set")
    return variables


def _biases(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> dict[int, float]:
    biases = {}
    for value in values:
        if not (parts := re.fullmatch(r"(\d{1,10})([+-](?:\d+\.?\d*|\.\d+)|-inf)", value)):
            raise click.BadParameter(f"{value[:40]!r} is not like 15043+1.5 or 15043-inf")
        biases[int(parts[1])] = float(parts[2])
    return biases


# fmt: off
SAMPLING_OPTIONS = [
    Option(["-n", "--predict", "--n-predict", "max_tokens"], type=int, callback=unset_if(-1, -2),
           metavar="N", variables="N_PREDICT",
           help="The most tokens in a reply (until the context is full)."),
    Option(["--temp", "--temperature", "temperature"], type=float, metavar="T", help="0 is greedy (0.8)."),
    Option(["--top-k"], type=int, metavar="N", variables="TOP_K",
           help="Keep the N likeliest tokens; 0 keeps all (40)."),
    Option(["--top-p"], type=float, metavar="P", help="Keep the best that hold this probability (0.95)."),
    Option(["--min-p"], type=float, metavar="P", help="Keep those at least P as likely as the best (0.05)."),
    Option(["--seed", "-s"], type=int, callback=unset_if(-1), metavar="N", help="Fixes the reply (random)."),
    Option(["--repeat-penalty"], type=float, metavar="X", help="Divides recent tokens' logits (1)."),
    Option(["--presence-penalty"], type=float, metavar="X", help="Taken from recent tokens' logits (0)."),
    Option(["--frequency-penalty"], type=float, metavar="X", help="The same, for each occurrence (0)."),
    Option(["--repeat-last-n"], type=int, metavar="N", help="How many tokens are recent; -1 is all (64)."),
    Option(["--logit-bias", "-l"], multiple=True, callback=_biases, metavar="ID+BIAS",
           help="Such as 15043+1.5, or 15043-inf to ban a token. May be repeated."),
    Option(["--stop", "-r", "--reverse-prompt", "stop"], multiple=True, metavar="TEXT",
           help="End the reply before this text. May be repeated."),
    Option(["--ignore-eos"], is_flag=True, help="Ban the tokens that end a reply."),
    Option(["--grammar"], metavar="GBNF", help="Keep the reply to this grammar."),
    Option(["--grammar-file"], metavar="PATH", help="The same, from a file."),
    Option(["--json-schema", "-j"], callback=json_flag, metavar="JSON", help="Keep it to this schema."),
    Option(["--json-schema-file", "-jf"], metavar="PATH", help="The same, from a file."),
    Option(["--samplers", "--sampler-seq", "--sampling-seq", "samplers"], metavar="LIST",
           help="The samplers to use, in order: names between semicolons, or letters (edskypmxt)."),
    Option(["--typical", "--typical-p", "typical_p"], type=float, metavar="P",
           help="Keep the most typical tokens that hold this probability (1)."),
    Option(["--top-n-sigma", "--top-nsigma"], type=float, metavar="N",
           help="Keep logits within N standard deviations of the best (off)."),
    Option(["--xtc-probability"], type=float, metavar="P", help="How often to exclude the top choices (0)."),
    Option(["--xtc-threshold"], type=float, metavar="P", help="The probability of a top choice (0.1)."),
    Option(["--dry-multiplier"], type=float, metavar="X", help="The penalty for extending a repeat (0)."),
    Option(["--dry-base"], type=float, metavar="X", help="Its growth for each further token (1.75)."),
    Option(["--dry-allowed-length"], type=int, metavar="N", help="The longest repeat that is free (2)."),
    Option(["--dry-penalty-last-n"], type=int, metavar="N", help="How far back to look; -1 is all (-1)."),
    Option(["--dry-sequence-breaker", "dry_sequence_breakers"], multiple=True, callback=_breakers,
           metavar="TEXT", help="Text that ends a repeat, or none. May be repeated."),
    Option(["--dynatemp-range"], type=float, metavar="T", help="How far entropy moves the temperature (0)."),
    Option(["--dynatemp-exp", "dynatemp_exponent"], type=float, metavar="X", help="Entropy's power (1)."),
    Option(["--adaptive-target"], type=float, metavar="P", help="Favour tokens near this probability (off)."),
    Option(["--adaptive-decay"], type=float, metavar="X", help="How long adaptive-p remembers (0.9)."),
    Option(["--mirostat"], type=int, metavar="N", help="Mirostat version 1 or 2, in place of the chain (0)."),
    Option(["--mirostat-ent", "mirostat_tau"], type=float, metavar="X", help="Its target surprise (5)."),
    Option(["--mirostat-lr", "mirostat_eta"], type=float, metavar="X", help="Its learning rate (0.1)."),
]

TEMPLATE_OPTION = Option(["--chat-template-kwargs"], callback=_template_variables, metavar="JSON",
                         help='Variables for the chat template, such as {"enable_thinking": false}.')

REASONING_OPTION = Option(["--reasoning", "-rea"], type=click.Choice(["on", "off", "auto"]),
                          variables="REASONING",
                          help="Set the template's enable_thinking. With auto, a server sets it to true.")

TERMINAL_OPTIONS = [
    REASONING_OPTION,
    TEMPLATE_OPTION,
    Option(["-sys", "--system-prompt", "system"], metavar="TEXT", help="A system message to put first."),
    Option(["--color", "-co"], is_flag=True, help="Colour each token by the drafter that proposed it."),
    Option(["-q", "--quiet"], is_flag=True, help="Leave out the speed and acceptance report."),
]
# fmt: on


def flag_for(setting: str) -> str:
    flags = (each.opts[0] for each in (*ENGINE_OPTIONS, *SAMPLING_OPTIONS) if each.name == setting)
    return next(flags, f"--{setting.replace('_', '-')}")


def sampling_from(values: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    """The settings that were given, once they have been checked. The model's file may give others."""
    from spec.engine.sampling import Sampling

    settings = given(SAMPLING_OPTIONS, values) | more
    for name in ("grammar", "json_schema"):
        if (path := settings.pop(f"{name}_file", None)) is not None:
            if name in settings:
                raise click.UsageError(f"give {flag_for(name)} or its file, not both")
            settings[name] = read_text(path) if name == "grammar" else json_object(read_text(path), path)
    Sampling(**settings)
    return settings


def template_variables(values: Mapping[str, Any]) -> dict[str, Any]:
    thinking = (
        {"enable_thinking": values["reasoning"] == "on"} if values["reasoning"] in ("on", "off") else {}
    )
    return thinking | (values["chat_template_kwargs"] or {})
