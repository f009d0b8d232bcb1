"""What the three chat formats share: from a conversation to blocks of reasoning, text and calls."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple

import pydantic_core
from pydantic import Field

from spec.chat.conversation import Conversation
from spec.chat.formats import Tool
from spec.chat.parser import Part, ReplyParser
from spec.engine.prompts import encode_text
from spec.server.bodies import Fields, Object, check_text_size
from spec.server.errors import unsupported
from spec.server.generating import Generating
from spec.server.protocols.content import image_bytes
from spec.server.replies import new_id
from spec.server.service import Service
from spec.server.worker import Task
from spec.support.errors import SettingError
from spec.target.vision.encoder import PlacedImage

_LARGEST_COUNT = 1 << 18  # of tokens with images, whose pixels are all held at once
ToolName = Annotated[str, Field(pattern=r"^[\w.:/@ -]{1,128}$")]


def read_arguments(text: str) -> Object | None:
    """A call that was cut short keeps the arguments that it completed."""
    try:
        value = pydantic_core.from_json(text.strip() or "{}", allow_inf_nan=False, allow_partial=True)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def past_call(call_id: str, name: str, arguments: Any, where: str) -> Object:
    values = read_arguments(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(values, dict):
        raise SettingError(where, "has a call whose arguments are not a JSON object")
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": values}}


@dataclass
class Block:
    kind: Literal["reasoning", "content", "call"]
    name: str = ""  # a call's tool
    text: str = ""  # a call's arguments
    id: str = field(default_factory=lambda: new_id(""))


class Change(NamedTuple):
    what: Literal["open", "add", "close"]
    index_of_block: int
    block: Block
    text: str = ""


class Blocks:
    """One reply, in order."""

    def __init__(self, parser: ReplyParser, lead: str, repeats_lead: bool) -> None:
        self.all: list[Block] = []
        self._parser = parser
        self._waiting = [
            part for part in parser.feed(lead) if repeats_lead or part.kind in ("call", "arguments")
        ]

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.all if block.kind == "call"]

    def feed(self, text: str, last: bool = False) -> Iterator[Change]:
        parts, self._waiting = self._waiting + self._parser.feed(text, last), []
        for part in parts:
            yield from self._add(part)
        if last:
            yield from self._close()

    def _close(self) -> Iterator[Change]:
        if self.all:
            yield Change("close", len(self.all) - 1, self.all[-1])

    def _add(self, part: Part) -> Iterator[Change]:
        if part.kind != "arguments" and (
            part.kind == "call" or not self.all or self.all[-1].kind != part.kind
        ):
            yield from self._close()
            self.all.append(Block(part.kind, part.text if part.kind == "call" else ""))
            yield Change("open", len(self.all) - 1, self.all[-1])
        if part.kind != "call":
            self.all[-1].text += part.text
            yield Change("add", len(self.all) - 1, self.all[-1], part.text)


class Chatting(Generating):
    chat_template_kwargs: Object = {}
    reasoning_format: Literal["auto", "deepseek", "none"] | None = None
    parallel_tool_calls: bool = True

    @abstractmethod
    def conversation(self) -> Conversation: ...

    def _settled(self, service: Service) -> Conversation:
        conversation, settings = self.conversation(), service.settings
        variables = {**settings.template_variables, **conversation.variables, **self.chat_template_kwargs}
        for name in variables.keys() & {"messages", "tools", "add_generation_prompt", "self"}:
            raise SettingError("chat_template_kwargs", f"cannot set {name}; use the request's own field")
        # As in llama-server, a model thinks unless it is told not to, whatever its template assumes.
        if not isinstance(variables.setdefault("enable_thinking", True), bool):
            raise SettingError("chat_template_kwargs.enable_thinking", "must be true or false")
        several = conversation.several_calls and self.parallel_tool_calls
        return replace(
            conversation, variables=variables, continues=settings.prefill_assistant, several_calls=several
        )

    def prompt_text(self, service: Service) -> str:
        text = service.chat.prompt(self._settled(service)).text
        check_text_size("the prompt", text)
        return text

    def prompt_size(self, service: Service) -> int:
        """In tokens, even if they would not fit."""
        return len(_encoded(service, self.conversation(), self.prompt_text(service), _LARGEST_COUNT)[0])

    def start(
        self, service: Service, repeats_lead: bool, **overrides: Any
    ) -> tuple[list[Task], list[Blocks]]:
        """A GBNF grammar covers the whole reply. A schema covers what follows the reasoning."""
        chat, conversation, sampling = (
            service.chat,
            self._settled(service),
            self.sampling(service, **overrides),
        )
        if sampling.grammar is not None and conversation.must_call:
            raise SettingError("grammar", "cannot be combined with a tool_choice that requires a call")
        prompt = chat.prompt(conversation)
        check_text_size("the prompt", prompt.text)
        tokens, images = _encoded(service, conversation, prompt.text, service.engine.context_size)
        constraint = None if sampling.grammar else chat.constraint(conversation, prompt, sampling.json_schema)
        tasks = self.tasks(
            service,
            [tokens],
            sampling,
            images=images,
            constraint=constraint,
            shown=chat.marker_tokens(conversation),
        )
        reasoning = (self.reasoning_format or service.settings.reasoning_format) != "none"
        return tasks, [
            Blocks(chat.parser(conversation, prompt, reasoning), prompt.lead, repeats_lead) for _ in tasks
        ]

    def require_one_reply(self) -> None:
        """For the formats that have no place for more."""
        asked = {"n": (self.n or 1) > 1, "n_probs": self.n_probs, "return_progress": self.return_progress}
        asked |= {"return_sources": self.return_sources, "timings_per_token": self.timings_per_token}
        for name in filter(asked.get, asked):
            raise SettingError(name, "has no place in this route's replies; use /v1/chat/completions")


def _encoded(
    service: Service, conversation: Conversation, text: str, context_size: int
) -> tuple[list[int], list[PlacedImage]]:
    tokens = encode_text(service.model, text, context_size)
    if not (inline := [image for message in conversation.messages for image in message.get("images", ())]):
        return tokens, []
    if not (encoder := service.model.vision):
        raise unsupported("image_url content without a projector", "start it with --mmproj, or send text")
    return encoder.place(tokens, [image_bytes(each, i) for i, each in enumerate(inline, 1)], context_size)


def with_tools(
    messages: list[Object], tools: list[Tool], choice: str, names: Sequence[str] = (), **more: Any
) -> Conversation:
    """`choice` is auto, none or required, and `names`, if any, are the tools that it is limited to."""
    if not messages:
        raise SettingError("messages", "is empty; give at least one")
    known = [tool.name for tool in tools]
    if len(set(known)) < len(known):
        raise SettingError("tools", "has two tools with one name; rename one")
    if choice == "required" and not tools:
        raise SettingError("tool_choice", "requires a call, but there are no tools")
    for name in set(names).difference(known):
        raise SettingError("tool_choice", f"names {name[:60]!r}, which is not among the tools")
    usable = [] if choice == "none" else [tool for tool in tools if not names or tool.name in names]
    return Conversation(messages, tools, usable, choice == "required", **more)


def effort_variables(effort: str | None) -> Object:
    return {} if effort is None else {"reasoning_effort": effort, "enable_thinking": effort != "none"}


class OutputFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    own_schema: Object | None = Field(default=None, alias="schema")
    json_schema: Object = {}

    def overrides(self) -> Object:
        if self.type == "text":
            return {}
        schema = self.json_schema.get("schema", self.own_schema)
        if schema is None and self.type == "json_schema":
            raise SettingError("json_schema", "needs a schema")
        return {"json_schema": {"type": "object"} if schema is None else schema}
