"""`spec generate`"""

import json
import sys
from collections import deque
from typing import TYPE_CHECKING, Any

import click

from spec.cli.command import Command
from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import IMAGE_OPTIONS, REPLY_OPTIONS, engine_from
from spec.cli.options import SAMPLING_OPTIONS, TERMINAL_OPTIONS, sampling_from, template_variables
from spec.cli.terminal import show_reply, show_report
from spec.support.errors import SpecError
from spec.support.text_input import read_text

if TYPE_CHECKING:
    from spec.engine.generation import Generation

JSON_VERSION = 1


@click.command(
    cls=Command,
    params=[*REPLY_OPTIONS, *IMAGE_OPTIONS, *SAMPLING_OPTIONS, *TERMINAL_OPTIONS, LIST_DEVICES_OPTION],
)
@click.argument("prompt", required=False)
@click.option("-p", "--prompt", "flagged_prompt", metavar="TEXT", help="The same as PROMPT.")
@click.option("-f", "--file", metavar="PATH", help="Read the prompt from a file.")
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="PATH",
    help="An image to put before the prompt. May be repeated.",
)
@click.option("--raw", is_flag=True, help="Continue the text as it is, without the chat template.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print one object with the text, token ids and timings."
)
@click.option("--logprobs", type=int, metavar="N", help="With --json: log-probabilities, and N alternatives.")
def generate(raw: bool, as_json: bool, system: str | None, color: bool, quiet: bool, **values: Any) -> None:
    """Answer PROMPT, which may also come from stdin."""
    for clash, message in (
        (values["logprobs"] is not None and not as_json, "--logprobs needs --json"),
        (color and as_json, "--color cannot be combined with --json"),
        (raw and system is not None, "a system prompt needs the chat template, which --raw leaves out"),
        (raw and template_variables(values), "--raw leaves out the chat template, so it has no variables"),
    ):
        if clash:
            raise click.UsageError(message)
    sampling = sampling_from(values, logprobs=values["logprobs"])
    text = _prompt_text(values["prompt"], values["flagged_prompt"], values["file"])

    from spec.target.vision.pictures import read_image

    for path in values["images"]:
        read_image(path, path)  # a wrong path should not wait for the model to load

    # One reply has no use for checkpoints.
    engine = engine_from(values, ctx_checkpoints=0)
    messages = [{"role": "system", "content": system}] if system is not None else []
    prompt = text if raw else [*messages, {"role": "user", "content": text}]
    generation = engine.stream(
        prompt,
        raw=raw,
        images=values["images"],
        chat_template_kwargs=template_variables(values),
        **sampling,
    )
    if as_json:
        deque(generation, maxlen=0)
        print(json.dumps(_as_json(generation)))
        return
    show_reply(engine, generation, color)
    if not quiet:
        show_report(engine, generation, color)


def _prompt_text(argument: str | None, flagged: str | None, file: str | None) -> str:
    if sum(source is not None for source in (argument, flagged, file)) > 1:
        raise click.UsageError("give the prompt once: as one quoted argument, with -p, or with -f")
    text = flagged if argument is None else argument
    if text is None and file is None and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give a prompt: as an argument, with -f, or on stdin")
    if text is None or argument == "-":
        text = read_text("-" if file is None else file)
    if not text:
        raise SpecError("the prompt is empty; give some text")
    return text


def _as_json(generation: "Generation") -> dict[str, Any]:
    numbers = generation.statistics
    result = {
        "version": JSON_VERSION,
        "text": generation.text,
        "tokens": generation.ids,
        "finish_reason": generation.finish_reason,
        "seed": generation.sampler.seed,
        "timings": numbers.timings(),
        "rounds": numbers.rounds,
        "acceptance_by_position": numbers.acceptance_by_position,
        "sources": [token.source for token in generation.tokens],
    }
    if generation.request.sampling.logprobs is not None:
        result["logprobs"] = [
            {
                "id": token.id,
                "logprob": token.logprob,
                "top_logprobs": [{"id": other, "logprob": logprob} for other, logprob in token.alternatives],
            }
            for token in generation.tokens
        ]
    return result
