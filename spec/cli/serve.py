"""`spec serve`"""

import os
from pathlib import Path
from typing import Any

import click

from spec.cli.command import Command
from spec.cli.serve_arguments import (
    Use,
    from_command_line,
    from_environment,
    honoured_words,
    print_verdicts,
    refusals_of,
    unknown_variables,
    warn_of_no_effect,
)
from spec.cli.serve_flags import HONOURED_OPTIONS
from spec.support.errors import SpecError


class _ServeCommand(Command):
    """Click sees the honoured flags only."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {"-h", "--help", "--usage"} & {*args}:
            return super().parse_args(ctx, ["--help"])
        uses = list(from_command_line(args, ctx))
        uses = ctx.meta["uses"] = [*from_environment(os.environ, uses), *uses]
        return super().parse_args(ctx, honoured_words(uses))


@click.command(cls=_ServeCommand, params=list(HONOURED_OPTIONS))
@click.pass_context
def serve(context: click.Context, /, **values: Any) -> None:
    """Serve llama-server's API, with speculation for every request.

    llama-server's other flags and its LLAMA_ARG_ variables are taken too. --dry-run says what each does here.
    """
    if values["offline"]:
        os.environ["HF_HUB_OFFLINE"] = "1"
    from spec.cli.serve_settings import problems, serving_engine, settings_from

    uses: list[Use] = context.meta["uses"]
    refusals = [*refusals_of(uses), *problems(values)]
    if values["dry_run"]:
        print_verdicts(uses, unknown_variables(os.environ), refusals)
        return
    if refusals:
        raise SpecError(". ".join(refusals))

    from spec.server import listener, logs

    verbosity = 0 if values["log_disable"] else 4 if values["verbose"] else values["verbosity"]
    logs.start_logging(3 if verbosity is None else verbosity, values["log_file"] and Path(values["log_file"]))
    warn_of_no_effect(uses, unknown_variables(os.environ))
    settings = settings_from(values)
    listener.serve(settings, lambda: serving_engine(values, settings))
