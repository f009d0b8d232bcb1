"""Commands that take llama.cpp's flags."""

import os
from collections.abc import Sequence
from typing import Any

import click

from spec.cli.arguments import Use, from_command_line, from_environment, honoured_words
from spec.cli.flags import Flag, honoured

_HELP = ("-h", "--help", "--usage")


class Command(click.Command):
    """Reads the command line itself, and shows click the honoured flags only.

    `foreign` flags are a peer's, which have no effect or are refused. The command deals with their `uses`.
    """

    def __init__(
        self, *arguments: Any, foreign: Sequence[Flag] = (), reads_variables: bool = False, **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self._foreign, self._reads_variables = foreign, reads_variables

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parameters = self.get_params(ctx)
        if self._foreign and {*_HELP} & {*args}:
            return super().parse_args(ctx, ["--help"])
        takes_words = any(isinstance(each, click.Argument) for each in parameters)
        options = (each for each in parameters if isinstance(each, click.Option))
        flags = [*self._foreign, *(honoured(each, lenient=not takes_words) for each in options)]
        found, words = from_command_line(flags, args, ctx, takes_words)
        if self._reads_variables:
            found = [*from_environment(flags, os.environ, found), *found]
        ctx.meta["uses"] = found
        return super().parse_args(ctx, [*honoured_words(found), "--", *words])


def uses() -> list[Use]:
    """Every flag that the running command was given."""
    found: list[Use] = click.get_current_context().meta["uses"]
    return found
