"""`spec chat`"""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

import click

from spec.cli.command import Command
from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import REPLY_OPTIONS, engine_from
from spec.cli.options import SAMPLING_OPTIONS, TERMINAL_OPTIONS, sampling_from, template_variables
from spec.cli.terminal import show_reply, show_report
from spec.support.errors import ContextOverflowError, SpecError

log = logging.getLogger(__name__)


@click.command(
    cls=Command, params=[*REPLY_OPTIONS, *SAMPLING_OPTIONS, *TERMINAL_OPTIONS, LIST_DEVICES_OPTION]
)
def chat(system: str | None, color: bool, quiet: bool, **values: Any) -> None:
    """Hold a conversation.

    A line that ends in a backslash goes on. /clear forgets the conversation, and /exit or Ctrl-D
    leaves. Ctrl-C cuts a reply short.
    """
    from spec.chat.conversation import ChatFormat

    sampling = sampling_from(values)
    engine = engine_from(values, mmproj_auto=False)
    opening = [{"role": "system", "content": system}] if system is not None else []
    messages = list(opening)
    chat_format = ChatFormat(engine.model.chat_template, engine.model.tokenizer)
    interactive = sys.stdin.isatty()
    if interactive:
        log.info("Type a message. /clear starts again and /exit leaves.")

    for text in _messages(interactive):
        if text.strip() == "/clear":
            messages = list(opening)
            continue
        asked = [*messages, {"role": "user", "content": text}]
        try:
            generation = engine.stream(asked, chat_template_kwargs=template_variables(values), **sampling)
        except SpecError as error:
            if not interactive:
                raise
            log.error("%s%s", error, ", or type /clear" if isinstance(error, ContextOverflowError) else "")
            continue
        with contextlib.suppress(*([KeyboardInterrupt] if interactive else [])):
            show_reply(engine, generation, color)
        messages = [*asked, {"role": "assistant", "content": chat_format.for_history(generation.text)}]
        if not quiet:
            show_report(engine, generation, color)


def _messages(interactive: bool) -> Iterator[str]:
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives input() editing and history)
    lines: list[str] = []
    while True:
        try:
            line = input(("... " if lines else "\n> ") if interactive else "")
        except EOFError:
            yield from filter(str.strip, ["\n".join(lines)])
            return
        except UnicodeDecodeError as error:
            raise SpecError("the input is not UTF-8 text; set the terminal or the file to UTF-8") from error
        if not lines and line.strip() in ("/exit", "/quit"):
            return
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield from filter(str.strip, ["\n".join(lines)])
            lines = []
