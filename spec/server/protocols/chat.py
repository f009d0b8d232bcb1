"""OpenAI's `/v1/chat/completions`, and `/apply-template`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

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
    past_call,
    with_tools,
)
from spec.server.protocols.content import Content, content_of
from spec.server.protocols.openai_common import ChoicesWriter, StreamOptions
from spec.server.protocols.tokens import probabilities
from spec.server.replies import Event, Writer
from spec.server.service import Service
from spec.server.worker import Task
from spec.support.errors import SettingError

_KEYS = {"reasoning": "reasoning_content", "content": "content"}


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}


class _Declaration(Fields):
    type: Literal["function"] = "function"
    function: Function


class _CalledFunction(Fields):
    name: str
    arguments: Any = ""


class _Call(Fields):
    id: str = ""
    function: _CalledFunction


class _Message(Fields):
    role: str
    content: Content | None = None
    reasoning_content: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: list[_Call] = []
    tool_call_id: str = ""
    name: str = ""

    def plain(self, where: str) -> Object:
        if self.content is None and not (
            self.role == "assistant" and (self.tool_calls or self.reasoning_content)
        ):
            raise SettingError(f"{where}.content", "is required")
        calls = [
            past_call(each.id, each.function.name, each.function.arguments, where) for each in self.tool_calls
        ]
        optional = self.model_dump(include={"reasoning_content", "tool_call_id", "name"}) | {
            "tool_calls": calls
        }
        return {
            **content_of(
                "system" if self.role == "developer" else self.role, self.content or [], f"{where}.content"
            ),
            **{key: value for key, value in optional.items() if value},
        }


class ToolChoice(Fields):
    type: Literal["auto", "none", "required", "function"]
    name: str = Field(default="", validation_alias=AliasChoices("name", AliasPath("function", "name")))

    def applied(self, messages: list[Object], tools: list[Tool], **more: Any) -> Conversation:
        if self.type == "function":
            return with_tools(messages, tools, "required", [self.name], several_calls=False, **more)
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

    def conversation(self) -> Conversation:
        return self.tool_choice.applied(
            [message.plain(f"messages[{index}]") for index, message in enumerate(self.messages)],
            [
                Tool(each.function.name, each.function.description, each.function.parameters)
                for each in self.tools
            ],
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
