"""`spec plan`"""

import json
import logging
from typing import Any

import click

from spec.cli.arguments import refusals_of, warn_of_no_effect
from spec.cli.command import Command, uses
from spec.cli.devices import LIST_DEVICES_HELP, print_cards, print_own_cards
from spec.cli.engine_options import ENGINE_OPTIONS, settings_from
from spec.cli.serve_flags import served_flags
from spec.support.errors import SpecError
from spec.support.text import aligned, one_line

log = logging.getLogger(__name__)


@click.command(cls=Command, params=list(ENGINE_OPTIONS), foreign=served_flags("it does not change the plan"))
@click.option("--machine", metavar="FILE.toml", help="Plan for the machine that this describes (this one).")
@click.option(
    "-np",
    "--parallel",
    "slots",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Slots, each with a context of -c (1).",
)
@click.option(
    "--kv-unified/--no-kv-unified",
    "-kvu/-no-kvu",
    default=True,
    help="Off divides -c among the slots, as `spec serve -np N` does (on).",
)
@click.option("--list-devices", is_flag=True, help=LIST_DEVICES_HELP)
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def plan(
    machine: str | None, slots: int, kv_unified: bool, list_devices: bool, as_json: bool, **values: Any
) -> None:
    """Say where a model's tensors would go, and how fast it would run. Only its header is read."""
    from spec.loading.plan import plan
    from spec.loading.resolve import resolve
    from spec.target.placement import report
    from spec.target.placement.described import read_machine
    from spec.target.placement.hardware import NO_GPU

    described = None if machine is None else read_machine(machine)
    if list_devices:
        if described:
            print_cards(described.cards, NO_GPU)
        else:
            print_own_cards()
        return
    if refusals := refusals_of(uses()):
        raise SpecError(". ".join(refusals))
    warn_of_no_effect(uses())
    context = values["context_size"]
    settings = settings_from(
        values, slots=slots, context_size=context if kv_unified else context and context // slots
    )
    if settings.backend == "reference" or (machine and (values["threads"] or values["backend"])):
        raise click.UsageError("-t and --backend choose among this machine's CPU and GPUs, without --machine")
    planned = plan(resolve(settings), described)

    facts = report.facts_of(
        planned.plan, planned.needs.target, planned.hardware, planned.speeds, planned.drafter_facts()
    )

    if as_json:
        print(json.dumps(facts))
    else:
        for table in report.tables_of(facts):
            print(*aligned(table), "", sep="\n")
        for label, finding in report.findings_of(facts):
            print(f"{label:<12}{one_line(finding)}")
    for warning in facts["warnings"]:
        log.warning("%s", warning)
    if facts["problem"]:
        raise SpecError(facts["problem"])
