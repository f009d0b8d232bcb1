"""`--list-devices`"""

from typing import TYPE_CHECKING

import click

from spec.cli.flags import Option
from spec.support.text import one_line

if TYPE_CHECKING:
    from spec.kernels.cards import Cards

LIST_DEVICES_HELP = "Print the cards that --device can name, and exit."


def print_cards(cards: "Cards", why_none: str) -> None:
    print("Available devices:")
    for name, card in cards.items():
        fault = f" cannot be used: {card.fault}" if card.fault else ""
        print(f"  {name}: {one_line(card.label)} ({card.memory >> 20} MiB){fault}")
    if not cards:
        print(f"  (none: {why_none})")


def print_own_cards() -> None:
    from spec.kernels.cards import find_cards, why_no_gpu

    print_cards(find_cards("triton"), why_no_gpu("triton") or "")


def _list_and_exit(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        print_own_cards()
        context.exit()


LIST_DEVICES_OPTION = Option(
    ["--list-devices"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_and_exit,
    help=LIST_DEVICES_HELP,
)
