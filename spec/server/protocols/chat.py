"""OpenAI's `/v1/chat/completions`, and `/apply-template`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field, model_validator

from spec.chat.conversation import Conversation
from spec.chat.formats import Tool
from spec.engine.generation import Token
from spec.engine.sampling import MAX_LOGPROBS
from spec.server.bodies import Fields, Integer, Object
from spec.server.protocols.chat_common import (
    Blocks,
    Change,
    Chatting,
    OutputFormat,
    ToolName,
    effort_variables,
    free_form_tool,
    past_call,
    with_tools,
)
from spec.server.protocols.content import Content, Contents, text_at
from spec.server.protocols.openai_common import ChoicesWriter, StreamOptions
from spec.server.protocols.tokens import probabilities
from spec.server.replies import Event, Writer
from spec.server.service import Service
from spec.server.worker import Task
from spec.support.errors import SettingError

_KEYS = {"reasoning": "reasoning_content", "content": "content"}
_ROLES = {"developer": "system", "function": "tool"}


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}


class _Custom(Fields):
    name: ToolName
    description: str = ""
    format: Object = {}


class _Declaration(Fields):
    type: str = "function"
    function: Function | None = None
    custom: _Custom | None = None

    def tools(self, where: str) -> Iterator[Tool]:
        if self.function:
            yield Tool(self.function.name, self.function.description, self.function.parameters)
        elif self.custom:
            yield free_form_tool(self.custom.name, self.custom.description, self.custom.format)
        elif self.type in ("function", "custom"):
            raise SettingError(f"{where}.{self.type}", "is required")


class _Called(Fields):
    name: str = ""
    arguments: Any = ""
    input: Any = None  # of a custom tool


class _Call(Fields):
    id: str = ""
    function: _Called = Field(_Called(), validation_alias=AliasChoices("function", "custom"))

    def plain(self) -> Object:
        called = self.function
        return past_call(
            self.id, called.name, called.arguments if called.input is None else {"input": called.input}
        )


class _Message(Fields):
    role: str
    content: Content | None = None
    reasoning_content: Any = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    refusal: str = ""
    tool_calls: list[_Call] = []
    function_call: _Called | None = None
    tool_call_id: str = ""
    name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _null_is_empty(cls, values: Any) -> Any:
        is_null = isinstance(values, dict) and values.get("content", "") is None
        return values | {"content": ""} if is_null else values

    def plain(self, contents: Contents, where: str) -> Object:
        role = _ROLES.get(self.role, self.role)
        if self.content is None and role not in ("assistant", "tool"):
            raise SettingError(f"{where}.content", "is required")
        calls = [*self.tool_calls, *([_Call(function=self.function_call)] if self.function_call else [])]
        optional = {
            "reasoning_content": contents.text_of([self.reasoning_content]),
            "tool_call_id": self.tool_call_id,
            "name": self.name,
            "tool_calls": [call.plain() for call in calls],
        }
        message = {"role": role, "content": contents.text_of(self.content or []) or self.refusal}
        return message | {key: value for key, value in optional.items() if value}


class ToolChoice(Fields):
    type: Literal["auto", "none", "required", "function", "custom", "allowed_tools"]
    name: str = Field(
        default="",
        validation_alias=AliasChoices("name", AliasPath("function", "name"), AliasPath("custom", "name")),
    )
    mode: Literal["auto", "required"] = Field(
        default="auto", validation_alias=AliasChoices("mode", AliasPath("allowed_tools", "mode"))
    )
    tools: list[Object] = Field(
        default=[], validation_alias=AliasChoices("tools", AliasPath("allowed_tools", "tools"))
    )

    def applied(self, messages: list[Object], tools: list[Tool], **more: Any) -> Conversation:
        if self.type in ("function", "custom"):
            return with_tools(messages, tools, "required", [self.name], several_calls=False, **more)
        if self.type == "allowed_tools":
            names = [
                *filter(None, (text_at(each, "name", "function.name", "custom.name") for each in self.tools))
            ]
            return with_tools(messages, tools, self.mode if names else "none", names, **more)
        return with_tools(messages, tools, self.type, **more)


AnyToolChoice = Annotated[
    ToolChoice, BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)
]


class ChatCompletion(Chatting):
    messages: list[_Message]
    tools: list[_Declaration] = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    response_format: OutputFormat = OutputFormat()
    reasoning_effort: str | None = None
    add_generation_prompt: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[Integer, Field(ge=0, le=MAX_LOGPROBS)] = 0
    stream_options: StreamOptions = StreamOptions()

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        yield from (f"tools.{each.type}" for each in self.tools if not (each.function or each.custom))

    def conversation(self) -> Conversation:
        return self.tool_choice.applied(
            [each.plain(self._contents, f"messages[{index}]") for index, each in enumerate(self.messages)],
            [tool for index, each in enumerate(self.tools) for tool in each.tools(f"tools[{index}]")],
            variables=effort_variables(self.reasoning_effort),
            prompts_reply=self.add_generation_prompt,
        )

    def answer(self, service: Service) -> Writer | Object:
        if self.top_logprobs and not self.logprobs:
            raise SettingError("top_logprobs", "needs logprobs to be true")
        overrides = self.response_format.overrides() | (
            {"logprobs": self.top_logprobs} if self.logprobs else {}
        )
        tasks, blocks = self.start(service, repeats_lead=True, **overrides)
        writer = _Writer(service, self, tasks)
        writer.blocks, writer.include_usage = blocks, self.stream_options.include_usage
        return writer


class ApplyTemplate(ChatCompletion):
    def answer(self, service: Service) -> Object:
        return {"prompt": self.prompt_text(service)}


class _Writer(ChoicesWriter):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"
    blocks: list[Blocks]

    def _finish_reason(self, task: Task) -> str | None:
        reason = task.generation.finish_reason
        return "tool_calls" if reason == "stop" and self.blocks[task.index].calls else reason

    def _logprobs(self, task: Task, tokens: list[Token]) -> Object:
        steps = probabilities(self.service, task, tokens)
        return {"logprobs": {"content": steps}} if steps else {}

    def _delta(self, task: Task, changes: Iterable[Change]) -> Object:
        delta: Object = {}
        calls: dict[int, Object] = {}
        for what, _, block, text in changes:
            if block.kind != "call":
                delta |= {_KEYS[block.kind]: delta.get(_KEYS[block.kind], "") + text} if text else {}
            elif what != "close":
                index = len(self.blocks[task.index].calls) - 1
                call = calls.setdefault(index, {"index": index, "function": {"arguments": ""}})
                call["function"]["arguments"] += text
                if what == "open":
                    call |= {"id": f"call_{block.id}", "type": "function"}
                    call["function"]["name"] = block.name
        return delta | ({"tool_calls": list(calls.values())} if calls else {})

    def whole(self) -> Object:
        choices = []
        for task in self.tasks:
            generation = task.generation
            message = self._delta(task, self.blocks[task.index].feed(generation.text, last=True))
            for call in message.get("tool_calls", ()):
                del call["index"]
            sources = (
                {"sources": [token.source for token in generation.tokens]} if self.body.return_sources else {}
            )
            choice = {"index": task.index, "message": {"role": "assistant", "content": ""} | message}
            choices.append(
                choice
                | {"finish_reason": self._finish_reason(task)}
                | self._logprobs(task, generation.tokens)
                | sources
            )
        return self.summary(choices)

    def prompt_progress(self, task: Task, extras: Object) -> Iterator[Event]:
        yield self.chunk(task, {"delta": {}}) | extras

    def begin(self, task: Task) -> Iterator[Event]:
        yield self.chunk(task, {"delta": {"role": "assistant", "content": None}})

    def token(self, task: Task, token: Token, extras: Object) -> Iterator[Event]:
        delta, logprobs = (
            self._delta(task, self.blocks[task.index].feed(token.text)),
            self._logprobs(task, [token]),
        )
        if delta or logprobs or extras:
            yield self.chunk(task, {"delta": delta} | logprobs) | extras

    def finish(self, task: Task) -> Iterator[Event]:
        if delta := self._delta(task, self.blocks[task.index].feed("", last=True)):
            yield self.chunk(task, {"delta": delta})
        yield self.chunk(task, {"delta": {}}, self._finish_reason(task))
