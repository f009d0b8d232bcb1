"""Anthropic's `/v1/messages`, and its token count."""

from collections.abc import Iterable, Iterator
from typing import Literal

from spec.chat.conversation import Conversation
from spec.chat.formats import Tool
from spec.engine.generation import Token
from spec.server.bodies import Fields, Object
from spec.server.protocols.chat_common import (
    Block,
    Blocks,
    Change,
    Chatting,
    OutputFormat,
    ToolName,
    past_call,
    read_arguments,
    with_tools,
)
from spec.server.protocols.content import Content, Contents, as_parts, text_at
from spec.server.replies import Event, Writer, new_id
from spec.server.service import Service
from spec.server.worker import Task

# block kind -> (the type of its deltas, their key)
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "content": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class _Message(Fields):
    role: Literal["user", "assistant", "system"]
    content: Content = []

    def plain(self, contents: Contents) -> Iterator[Object]:
        """Tools' results become messages of their own, before the rest."""
        rest, calls, reasoning, results = [], [], "", 0
        for part in self.content:
            match text_at(part, "type"):
                case "tool_result":
                    results, content = results + 1, part.get("content")
                    text = "Error: " * bool(part.get("is_error")) + contents.text_of(as_parts(content or ""))
                    yield {
                        "role": "tool",
                        "tool_call_id": text_at(part, "tool_use_id") or "",
                        "content": text,
                    }
                case "tool_use":
                    calls.append(
                        past_call(text_at(part, "id") or "", text_at(part, "name") or "", part.get("input"))
                    )
                case "thinking":
                    reasoning += text_at(part, "thinking") or ""
                case "redacted_thinking":
                    contents.leave_out(part["type"])
                case _:
                    rest.append(part)
        optional = {"reasoning_content": reasoning, "tool_calls": calls}
        if results < len(self.content) or not results:
            message = {"role": self.role, "content": contents.text_of(rest)}
            yield message | {key: value for key, value in optional.items() if value}


class _Tool(Fields):
    name: ToolName
    description: str = ""
    input_schema: Object | None = None  # the tools that Anthropic's own servers run have none


class _ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Fields):
    type: str
    budget_tokens: int = -1  # read as the request's budget


class _OutputConfig(Fields):
    format: OutputFormat = OutputFormat()
    effort: str | None = None


class Messages(Chatting):
    messages: list[_Message]
    system: Content = []
    tools: list[_Tool] = []
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking | None = None
    output_config: _OutputConfig = _OutputConfig()

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        yield from (f"tools.{tool.name}" for tool in self.tools if tool.input_schema is None)
        for name, part in (("thinking", self.thinking), ("output_config", self.output_config)):
            yield from (f"{name}.{key}" for key in (part and part.model_extra) or ())

    def conversation(self) -> Conversation:
        messages = [each for message in self.messages for each in message.plain(self._contents)]
        if self.system and messages:
            messages.insert(0, {"role": "system", "content": self._contents.text_of(self.system)})
        thinking = {"enable_thinking": self.thinking.type != "disabled"} if self.thinking else {}
        effort = {"reasoning_effort": self.output_config.effort} if self.output_config.effort else {}
        choice = self.tool_choice
        return with_tools(
            messages,
            [Tool(t.name, t.description, t.input_schema) for t in self.tools if t.input_schema is not None],
            "required" if choice.type in ("any", "tool") else choice.type,
            [choice.name] if choice.type == "tool" else [],
            several_calls=not choice.disable_parallel_tool_use,
            variables=effort | thinking,
        )

    def answer(self, service: Service) -> Writer | Object:
        self.require_one_reply()
        tasks, (blocks,) = self.start(service, repeats_lead=False, **self.output_config.format.overrides())
        writer = _Writer(service, self, tasks)
        writer.blocks = blocks
        return writer


class CountTokens(Messages):
    def answer(self, service: Service) -> Object:
        return {"input_tokens": self.prompt_size(service)}


def _content_block(block: Block) -> Object:
    if block.kind == "call":
        return {
            "type": "tool_use",
            "id": f"toolu_{block.id}",
            "name": block.name,
            "input": read_arguments(block.text) or {},
        }
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}


class _Writer(Writer):
    named_events = True
    blocks: Blocks

    def _message(self, task: Task) -> Object:
        timings = task.progress.timings
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.service.alias,
            "content": [_content_block(block) for block in self.blocks.all],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": timings["prompt_n"],
                "cache_read_input_tokens": timings["cache_n"],
                "output_tokens": 0 if self.body.stream else timings["predicted_n"],
            },
        }

    def _ending(self, task: Task) -> Object:
        generation = task.generation
        if generation.finish_reason == "length":
            reason = "max_tokens"
        else:
            reason = (
                "stop_sequence" if generation.stop_string else "tool_use" if self.blocks.calls else "end_turn"
            )
        return {"stop_reason": reason, "stop_sequence": generation.stop_string}

    def _events(self, changes: Iterable[Change]) -> Iterator[Event]:
        for what, index, block, text in changes:
            if what == "open":
                yield {"type": "content_block_start", "index": index, "content_block": _content_block(block)}
            elif what == "add":
                kind, key = _DELTAS[block.kind]
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}}
            else:
                yield {"type": "content_block_stop", "index": index}

    def whole(self) -> Object:
        (task,) = self.tasks
        list(self.blocks.feed(task.generation.text, last=True))
        return self._message(task) | self._ending(task) | task.progress.report

    def begin(self, task: Task) -> Iterator[Event]:
        yield {"type": "message_start", "message": self._message(task)}

    def token(self, task: Task, token: Token, extras: Object) -> Iterator[Event]:
        return self._events(self.blocks.feed(token.text))

    def finish(self, task: Task) -> Iterator[Event]:
        yield from self._events(self.blocks.feed("", last=True))
        usage = {"output_tokens": task.progress.tokens}
        yield {
            "type": "message_delta",
            "delta": self._ending(task),
            "usage": usage,
            **task.progress.report,
        }
        yield {"type": "message_stop"}

    def error(self, details: Object) -> Event:
        return {"type": "error", "error": details}
