"""`spec train`"""

import re
from pathlib import Path
from typing import Any

import click

from spec.cli.command import Command
from spec.cli.options import TEMPLATE_OPTION, Option, given, model_options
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
    Option(["--eval-prompts"], multiple=True, metavar="PATH",
           help="Report and leave out the training prompts that overlap these. May be repeated."),
    Option(["--max-prompts"], type=int, metavar="N", help="Use a random N of the prompts (all)."),
    Option(["-n", "--n-predict", "max_tokens"], type=int, metavar="N",
           help="The most tokens in a reply (256)."),
    Option(["--temp", "temperature"], type=float, metavar="T", help="The replies' temperature (0)."),
    TEMPLATE_OPTION,
    Option(["--taps"], callback=_layers, metavar="LIST",
           help="The target's layers whose outputs are read, from 0 (five, spread evenly)."),
    Option(["--max-disk"], type=float, metavar="GB", help="Refuse a run that could take more (100)."),
    Option(["--save-every"], type=int, metavar="N", help="Steps between checkpoints and scores (500)."),
    Option(["-np", "--parallel"], type=int, metavar="N", help="Replies to generate at once (32)."),
    Option(["--device"], metavar="NAME", help="Where to train: auto (default), cpu, cuda or cuda:N."),
    *model_options("threads"),
]
_RECIPE_OPTIONS = [
    Option(["--layers"], type=int, metavar="N", help="The drafter's layers (2)."),
    Option(["--mlp-width"], type=int, metavar="N", help="Their feed-forward width (the target's)."),
    Option(["--block-size"], type=int, metavar="N", help="Rows in a block (8)."),
    Option(["--window"], type=int, metavar="N", help="Attend to the last N positions only (all)."),
    Option(["--markov-rank"], type=int, metavar="N", help="Add DSpark's Markov head, of this rank (none)."),
    Option(["--epochs"], type=float, metavar="X", help="Passes over the replies (6)."),
    Option(["--batch"], type=int, metavar="N", help="Replies in a step, on each rank (4)."),
    Option(["--anchors"], type=int, metavar="N", help="Blocks from each of them (32)."),
    Option(["--negatives"], type=int, metavar="N",
           help="Score the batch's tokens, the N commonest and N random ones; 0 scores all (1024)."),
    Option(["--learning-rate", "--lr"], type=float, metavar="X", help="AdamW's peak rate (0.0006)."),
    Option(["--seed", "-s"], type=int, metavar="N", help="For the weights and the batches (0)."),
]
# fmt: on


@click.command(cls=Command, params=[*_JOB_OPTIONS, *_RECIPE_OPTIONS])
def train(**values: Any) -> None:
    """Train a DFlash drafter on the target's own replies.

    The same command resumes a run that was cut short.
    """
    from spec.drafters.dflash.training.recipe import Recipe

    recipe = Recipe(**given(_RECIPE_OPTIONS, values))

    from spec.drafters.dflash.training.export import GGUF_FILE
    from spec.training.distillation import Job, distil

    job = Job(**given(_JOB_OPTIONS, values))
    if (rates := distil(job, recipe)) is not None:
        print("Held-out acceptance by position:", *(f"{rate:.0%}" for rate in rates))
        print(printable(f"Use it with -md {job.output / GGUF_FILE}"))
