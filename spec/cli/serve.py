"""`spec serve`"""

import os
from pathlib import Path
from typing import Any

import click

from spec.cli.arguments import (
    print_verdicts,
    refusals_of,
    unknown_variables,
    warn_of_no_effect,
)
from spec.cli.command import Command, uses
from spec.cli.serve_flags import FLAGS, FOREIGN_FLAGS, HONOURED_OPTIONS
from spec.support.errors import SpecError


@click.command(cls=Command, params=list(HONOURED_OPTIONS), foreign=FOREIGN_FLAGS, reads_variables=True)
def serve(**values: Any) -> None:
    """Serve llama-server's API, with speculation for every request.

    llama-server's other flags and its LLAMA_ARG_ variables are taken too. --dry-run says what each does here.
    """
    if values["offline"]:
        os.environ["HF_HUB_OFFLINE"] = "1"
    from spec.cli.serve_settings import problems, server_settings, serving_engine

    unknown = unknown_variables(FLAGS, os.environ)
    refusals = [*refusals_of(uses()), *problems(values)]
    if values["dry_run"]:
        print_verdicts(uses(), unknown, refusals)
        return
    if refusals:
        raise SpecError(". ".join(refusals))

    from spec.server import listener, logs

    verbosity = 0 if values["log_disable"] else 4 if values["verbose"] else values["verbosity"]
    logs.start_logging(3 if verbosity is None else verbosity, values["log_file"] and Path(values["log_file"]))
    warn_of_no_effect(uses(), unknown)
    settings = server_settings(values)
    listener.serve(settings, lambda: serving_engine(values, settings))
