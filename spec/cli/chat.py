"""`spec chat`"""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from spec.cli import chat_input
from spec.cli.command import Command
from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import IMAGE_OPTIONS, REPLY_OPTIONS, engine_from
from spec.cli.options import SAMPLING_OPTIONS, TERMINAL_OPTIONS, sampling_from, template_variables
from spec.cli.terminal import show_reply, show_report
from spec.support.errors import ContextOverflowError, SpecError, unknown_choice
from spec.support.text import aligned

if TYPE_CHECKING:
    from spec.chat.parser import Part
    from spec.engine.engine import Engine
    from spec.engine.generation import Generation

log = logging.getLogger(__name__)

_COMMANDS = {
    "/help": "Show this",
    "/image": "Send the image at a path with the next message",
    "/clear": "Forget the conversation",
    "/exit": "Leave, as Ctrl-D and /quit do",
}
_KEYS = {
    "\\": "At the end of a line, go on in the next",
    "Up, Ctrl-R": "Recall or search earlier messages",
    "Ctrl-C": "Cut a reply short",
}


@dataclass
class _Session:
    engine: "Engine"
    opening: list[dict[str, str]]
    sampling: Mapping[str, Any]
    variables: Mapping[str, Any]
    said: list[dict[str, str]] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)  # of all the messages, and then of the next
    waiting_images: int = 0

    def __post_init__(self) -> None:
        from spec.chat.conversation import ChatFormat

        self._format = ChatFormat(self.engine.model.chat_template, self.engine.model.tokenizer)

    def clear(self) -> None:
        self.said, self.images, self.waiting_images = [], [], 0

    def attach(self, path: str) -> None:
        from spec.engine.prompts import image_encoder
        from spec.target.vision.pictures import decode, read_image

        encoder = image_encoder(self.engine.model)
        decode(image := read_image(path, path), path, encoder.sizing)
        self.images.append(image)
        self.waiting_images += 1

    def ask(self, text: str) -> "Generation":
        from spec.target.vision.encoder import MARKER

        question = {"role": "user", "content": MARKER * self.waiting_images + text}
        generation = self.engine.stream(
            [*self.opening, *self.said, question],
            images=self.images,
            chat_template_kwargs=self.variables,
            **self.sampling,
        )
        self.said.append(question)
        self.waiting_images = 0
        return generation

    def parts(self, generation: "Generation") -> Iterator["Part"]:
        """The reply to the last question, as reasoning and content."""
        from spec.chat.conversation import Conversation

        conversation = Conversation([*self.opening, *self.said], variables=self.variables)
        parser = self._format.parser(conversation, prompt := self._format.prompt(conversation))
        yield from parser.feed(prompt.lead)
        for token in generation:
            yield from parser.feed(token.text)
        yield from parser.feed("", last=True)

    def remember(self, generation: "Generation") -> None:
        self.said.append({"role": "assistant", "content": self._format.for_history(generation.text)})


def _obey(text: str, session: _Session, interactive: bool) -> bool:
    """Whether the text was a command. Any other is a message, even if it starts with a slash."""
    command, _, argument = text.strip().partition(" ")
    if command == "/image":
        # A file that is dropped on a terminal comes in quotes, or with its spaces escaped.
        if not (path := argument.strip().strip("'\"").replace("\\ ", " ")):
            raise SpecError("/image needs a path; write it like /image photo.png")
        session.attach(path)
    elif argument or not re.fullmatch(r"/[a-z]+", command):
        return False
    elif command == "/clear":
        session.clear()
    elif command == "/help":
        print(*aligned([*(_COMMANDS | _KEYS).items()]), sep="\n", file=sys.stderr)
    elif interactive:
        raise unknown_choice("command", command, _COMMANDS)
    else:
        return False
    return True


def _show(session: _Session, generation: "Generation", color: bool, markdown: bool) -> None:
    if not markdown:
        show_reply(session.engine, generation, color)
        return
    from rich.console import Console

    from spec.cli.markdown import show_markdown

    try:
        show_markdown(session.parts(generation), Console())
    finally:
        generation.cancel()


@click.command(
    cls=Command,
    params=[*REPLY_OPTIONS, *IMAGE_OPTIONS, *SAMPLING_OPTIONS, *TERMINAL_OPTIONS, LIST_DEVICES_OPTION],
)
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="PATH",
    help="An image for the first message. May be repeated.",
)
@click.option(
    "--no-markdown", is_flag=True, help="Show replies as they were written, as a pipe and --color do."
)
@click.option("--no-history", is_flag=True, help="Keep what you type out of the history file.")
def chat(
    system: str | None, color: bool, quiet: bool, no_markdown: bool, no_history: bool, **values: Any
) -> None:
    """Hold a conversation. /help lists the commands and keys."""
    sampling, interactive = sampling_from(values), sys.stdin.isatty()
    opening = [{"role": "system", "content": system}] if system is not None else []
    session = _Session(engine_from(values), opening, sampling, template_variables(values))
    for path in values["images"]:
        session.attach(path)
    if interactive:
        log.info("Type a message. /help lists the commands, and Ctrl-D leaves.")
    read = chat_input.from_terminal(_COMMANDS, not no_history) if interactive else chat_input.from_pipe()

    for text in chat_input.messages(read):
        if text.strip() in ("/exit", "/quit"):
            return
        try:
            if _obey(text, session, interactive):
                continue
            generation = session.ask(text)
        except SpecError as error:
            if not interactive:
                raise
            log.error("%s%s", error, ", or type /clear" if isinstance(error, ContextOverflowError) else "")
            continue
        with contextlib.suppress(*([KeyboardInterrupt] if interactive else [])):
            _show(session, generation, color, sys.stdout.isatty() and not (color or no_markdown))
        session.remember(generation)
        if not quiet:
            show_report(session.engine, generation, color)
