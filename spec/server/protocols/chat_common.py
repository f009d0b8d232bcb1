"""What the three chat formats share: from a conversation to blocks of reasoning, text and calls."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AliasChoices, AliasPath, Field, PrivateAttr

from spec.chat.conversation import ChatPrompt, Conversation
from spec.chat.formats import Tool
from spec.chat.parser import Part, ReplyParser
from spec.engine.prompts import encode_text, require_short
from spec.server.bodies import Fields, Integer, Object, check_text_size, read_json
from spec.server.generating import Generating
from spec.server.protocols.content import Contents, text_at
from spec.server.replies import new_id
from spec.server.service import Service
from spec.server.settings import MAX_TEXT_CHARACTERS
from spec.server.worker import Task
from spec.support.errors import SettingError
from spec.target.vision.encoder import PlacedImage

_LARGEST_COUNT = 1 << 18  # of tokens with images, whose pixels are all held at once
ToolName = Annotated[str, Field(pattern=r"^[\w.:/@ -]{1,128}$")]
# Claude Code starts its system prompt with this, and changes it with every request.
_BILLING_STAMP = re.compile(r"\A\s*x-anthropic-billing-header:(?: *\w+=[^;\s]*;?)*\s*")


def read_arguments(text: str) -> Object | None:
    """A call that was cut short keeps the arguments that it completed."""
    try:
        value = read_json(text.strip().encode() or b"{}", partial=True)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def past_call(call_id: str, name: str, arguments: Any) -> Object:
    """Templates need an object, so any other arguments are shown as its one member."""
    values = read_arguments(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(values, dict):
        values = {} if arguments is None else {"arguments": arguments}
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": values}}


def free_form_tool(name: str, description: str, form: Object) -> Tool:
    """OpenAI's custom tools take a text. The model is shown its grammar, but is not held to it."""
    text = {"type": "string"}
    if definition := text_at(form, "definition", "grammar.definition"):
        text["description"] = f"It follows this grammar:\n{definition}"
    return Tool(name, description, {"type": "object", "properties": {"input": text}, "required": ["input"]})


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
        self._parser, self.reasoning_tokens = parser, 0
        self._waiting = [
            part for part in parser.feed(lead) if repeats_lead or part.kind in ("call", "arguments")
        ]

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.all if block.kind == "call"]

    def feed(self, text: str, last: bool = False) -> Iterator[Change]:
        """The text of one token, or all of it."""
        self.reasoning_tokens += self._parser.is_reasoning and not last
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
    reasoning_budget: Annotated[Integer, Field(ge=-1)] = Field(
        -1,
        validation_alias=AliasChoices(
            "reasoning_budget_tokens",
            "thinking_budget_tokens",
            "reasoning_budget",
            AliasPath("thinking", "budget_tokens"),
        ),
    )
    reasoning_budget_message: str | None = None

    _contents: Contents = PrivateAttr(default_factory=Contents)

    @abstractmethod
    def conversation(self) -> Conversation: ...

    def ignored(self) -> Iterator[str]:
        yield from self._contents.left_out
        yield from super().ignored()

    def _settled(self, service: Service) -> Conversation:
        conversation, settings = self.conversation(), service.settings
        variables = {**settings.template_variables, **conversation.variables, **self.chat_template_kwargs}
        for name in variables.keys() & {"messages", "tools", "add_generation_prompt", "self"}:
            raise SettingError("chat_template_kwargs", f"cannot set {name}; use the request's own field")
        # As in llama-server, a model thinks unless it is told not to, whatever its template assumes.
        if not isinstance(variables.setdefault("enable_thinking", self._budget(service) != 0), bool):
            raise SettingError("chat_template_kwargs.enable_thinking", "must be true or false")
        messages = self._contents.with_usable_images(conversation.messages, service.model.vision)
        for message in messages:
            if message["role"] == "system":
                message["content"] = _BILLING_STAMP.sub("", message["content"])
        return replace(
            conversation,
            messages=messages,
            variables=variables,
            continues=settings.prefill_assistant,
            several_calls=conversation.several_calls and self.parallel_tool_calls,
        )

    def _budget(self, service: Service) -> int | None:
        budget = service.settings.reasoning_budget if self.reasoning_budget < 0 else self.reasoning_budget
        return None if budget < 0 else budget

    def _encoded(
        self, service: Service, prompt: ChatPrompt, context_size: int
    ) -> tuple[list[int], list[PlacedImage]]:
        require_short(prompt.text, context_size, MAX_TEXT_CHARACTERS)
        text, images = self._contents.placed(prompt.text)
        tokens, encoder = encode_text(service.model, text, context_size), service.model.vision
        return encoder.place(tokens, images, context_size) if encoder and any(images) else (tokens, [])

    def prompt_text(self, service: Service) -> str:
        text = service.chat.prompt(self._settled(service)).text
        check_text_size("the prompt", text)
        return self._contents.placed(text)[0]

    def prompt_size(self, service: Service) -> int:
        """In tokens, even if they would not fit."""
        return len(self._encoded(service, service.chat.prompt(self._settled(service)), _LARGEST_COUNT)[0])

    def start(
        self, service: Service, repeats_lead: bool, **overrides: Any
    ) -> tuple[list[Task], list[Blocks]]:
        """A GBNF grammar covers the whole reply. A schema covers what follows the reasoning."""
        chat, conversation = service.chat, self._settled(service)
        sampling, budget = self.sampling(service, **overrides), self._budget(service)
        if sampling.grammar is not None and conversation.must_call:
            raise SettingError("grammar", "cannot be combined with a tool_choice that requires a call")
        prompt = chat.prompt(conversation)
        tokens, images = self._encoded(service, prompt, service.engine.context_size)
        constraint = None if sampling.grammar else chat.constraint(conversation, prompt, sampling.json_schema)
        reasoning, last_words = None, self.reasoning_budget_message
        if prompt.thinks and (sampling.stop or budget is not None):
            last_words = service.settings.reasoning_budget_message if last_words is None else last_words
            check_text_size("reasoning_budget_message", last_words)
            reasoning = chat.reasoning(conversation, prompt, budget, last_words)
        shown = chat.marker_tokens(conversation)
        tasks = self.tasks(
            service,
            [tokens],
            sampling,
            images=images,
            constraint=constraint,
            shown=shown,
            reasoning=reasoning,
        )
        apart = (self.reasoning_format or service.settings.reasoning_format) != "none"
        return tasks, [
            Blocks(chat.parser(conversation, prompt, apart), prompt.lead, repeats_lead) for _ in tasks
        ]

    def require_one_reply(self) -> None:
        """For the formats that have no place for more."""
        asked = {"n": (self.n or 1) > 1, "n_probs": self.n_probs, "return_progress": self.return_progress}
        asked |= {"return_sources": self.return_sources, "timings_per_token": self.timings_per_token}
        for name in filter(asked.get, asked):
            raise SettingError(name, "has no place in this route's replies; use /v1/chat/completions")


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
