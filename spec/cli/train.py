"""`spec train`"""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import click

from spec.cli.command import Command
from spec.cli.engine_options import engine_options
from spec.cli.flags import Option, given
from spec.cli.options import TEMPLATE_OPTION
from spec.support.errors import unknown_choice
from spec.support.text import printable


def _layers(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r" *\d{1,4}( *, *\d{1,4})* *", text):
        raise click.BadParameter(f"{text[:40]!r} is not like 1,9,17")
    return None if text is None else tuple(map(int, text.split(",")))


# fmt: off
_JOB_OPTIONS = [
    Option(["-m", "--model"], required=True, metavar="MODEL", help="The target, as it will be run."),
    Option(["--prompts"], required=True, multiple=True, metavar="PATH",
           help="JSON Lines, JSON, CSV, or a prompt on each line. May be repeated."),
    Option(["-o", "--output"], required=True, type=click.Path(path_type=Path), metavar="FOLDER",
           help="For the replies, the checkpoint and the drafter."),
    Option(["--replies"], type=click.Path(path_type=Path), metavar="FOLDER",
           help="Train on the replies of an earlier run, of any kind, to the same prompts."),
    Option(["--eval-prompts"], multiple=True, metavar="PATH",
           help="Report and leave out the training prompts that overlap these. May be repeated."),
    Option(["--max-prompts"], type=int, metavar="N", help="Use a random N of the prompts (all)."),
    Option(["-n", "--n-predict", "max_tokens"], type=int, metavar="N",
           help="The most tokens in a reply (256)."),
    Option(["--temp", "temperature"], type=float, metavar="T", help="The replies' temperature (0)."),
    TEMPLATE_OPTION,
    Option(["--taps"], callback=_layers, metavar="LIST",
           help="The target's layers whose outputs are read, from 0 (the kind's usual ones)."),
    Option(["--max-disk"], type=float, metavar="GB", help="Refuse a run that could take more (100)."),
    Option(["--save-every"], type=int, metavar="N", help="Steps between checkpoints and scores (500)."),
    Option(["-np", "--parallel"], type=int, metavar="N", help="Replies to generate at once (32)."),
    Option(["--device"], metavar="NAME", help="Where to train: auto (default), cpu, cuda or cuda:N."),
    *engine_options("threads"),
]
# fmt: on


def _trainable() -> list[str]:
    from spec.drafters.registry import KINDS

    return [name for name, kind in KINDS.items() if kind.recipe]


def _kinds_with(setting: str) -> list[str]:
    from spec.drafters.registry import KINDS

    return [name for name in _trainable() if hasattr(KINDS[name].recipe, setting)]


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _help(setting: str, meaning: str) -> str:
    kinds = _kinds_with(setting)
    return meaning if kinds == _trainable() else f"{', '.join(kinds)}: {meaning}"


@functools.cache
def _recipe_options() -> list[Option]:
    """A flag for each field of each kind's recipe."""
    from spec.drafters.registry import KINDS

    recipes = (kind.recipe for kind in KINDS.values() if kind.recipe)
    fields = {field.name: field.metadata for recipe in recipes for field in dataclasses.fields(recipe)}
    return [
        Option(
            [_flag(name), *field.get("aliases", ())],
            type=type(least := field["range"][0]),
            metavar="N" if isinstance(least, int) else "X",
            help=_help(name, field["meaning"]),
        )
        for name, field in fields.items()
    ]


class _TrainCommand(Command):
    """Its flags depend on the kinds of drafter, which `spec --help` should not have to import."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, show_help = super().get_params(ctx)
        return [*own, *_recipe_options(), show_help]


_KIND_OPTION = Option(["--kind"], metavar="NAME", choices=_trainable, help="What to train: {} (the first).")


def _export(kind: str | None, top_k: int | None, values: dict[str, Any]) -> None:
    of_training = {"kind": kind, "save_every": values["save_every"], "device": values["device"]}
    for name, value in (of_training | given(_recipe_options(), values)).items():
        if value is not None:
            raise click.UsageError(
                f"{_flag(name)} does not apply with --export, which trains nothing; leave it out"
            )

    from spec.training.export import DEFAULT_TOP_K, export
    from spec.training.job import Job

    manifest = export(job := Job(**given(_JOB_OPTIONS, values)), DEFAULT_TOP_K if top_k is None else top_k)
    print(f"{len(manifest.training)} replies to train on, and {len(manifest.held_out)} held out")
    print(printable(f"Read them with spec.ExportedReplies({str(job.output)!r})"))


@click.command(cls=_TrainCommand, params=[*_JOB_OPTIONS, _KIND_OPTION])
@click.option(
    "--export",
    is_flag=True,
    help="Train nothing, and write the tokens, the taps (the final norm) and the top-k for your own code.",
)
@click.option("--top-k", type=int, metavar="N", help="With --export: the target's best tokens to keep (32).")
def train(kind: str | None, export: bool, top_k: int | None, **values: Any) -> None:
    """Train a drafter on the target's own replies.

    The same command resumes a run that was cut short.
    """
    from spec.drafters.registry import KINDS

    if values["replies"] and values["parallel"] is not None:
        raise click.UsageError("--parallel does not apply with --replies, which generates none; leave it out")
    if export:
        _export(kind, top_k, values)
        return
    if top_k is not None:
        raise click.UsageError("--top-k applies only with --export; leave it out")
    chosen = KINDS.get(_trainable()[0] if kind is None else kind)
    if not chosen or not chosen.recipe:
        raise unknown_choice("kind to train", str(kind), _trainable())
    settings = given(_recipe_options(), values)
    for name in settings:
        if chosen.name not in (owners := _kinds_with(name)):
            raise click.UsageError(
                f"{_flag(name)} does not apply to {chosen.description}; "
                f"leave it out, or use --kind {owners[0]}"
            )
    recipe = chosen.recipe(**settings)

    from spec.training.distillation import distil
    from spec.training.job import Job

    if trained := distil(Job(**given(_JOB_OPTIONS, values)), chosen.training(), recipe):
        print("Held-out acceptance by position:", *(f"{rate:.0%}" for rate in trained.acceptance))
        print(printable(f"Use it with -md {trained.file}"))
