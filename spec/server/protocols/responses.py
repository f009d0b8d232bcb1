"""OpenAI's `/v1/responses`. Nothing is stored, so a request carries its whole history."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from spec.chat.conversation import Conversation
from spec.chat.formats import Tool
from spec.engine.generation import Token
from spec.server.bodies import Fields, Object
from spec.server.protocols.chat import AnyToolChoice, ToolChoice
from spec.server.protocols.chat_common import (
    Block,
    Blocks,
    Change,
    Chatting,
    OutputFormat,
    ToolName,
    effort_variables,
    past_call,
)
from spec.server.protocols.content import Content, content_of, text_of
from spec.server.replies import Event, Writer, new_id
from spec.server.service import Service
from spec.server.worker import Task
from spec.support.errors import SettingError

# block kind -> (the start of its items' ids, the name of its events)
_KINDS = {
    "reasoning": ("rs_", "reasoning_text"),
    "content": ("msg_", "output_text"),
    "call": ("fc_", "function_call_arguments"),
}


class _Item(Fields):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: Content = []
    summary: Content = []
    call_id: str = ""
    name: str = ""
    arguments: Any = ""
    output: Content = []

    def add_to(self, messages: list[Object], where: str) -> None:
        """One turn of the assistant arrives as several items."""
        if self.type == "function_call_output":
            messages.append(content_of("tool", self.output, where) | {"tool_call_id": self.call_id})
            return
        if self.type == "message" and self.role != "assistant":
            if self.role is None:
                raise SettingError(f"{where}.role", "is required")
            messages.append(
                content_of("system" if self.role == "developer" else self.role, self.content, where)
            )
            return
        text = text_of(self.content or self.summary, where)
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        turn = messages[-1]
        if self.type == "function_call":
            turn.setdefault("tool_calls", []).append(
                past_call(self.call_id, self.name, self.arguments, where)
            )
        else:
            key = "content" if self.type == "message" else "reasoning_content"
            turn[key] = turn.get(key, "") + text


class _Tool(Fields):
    type: str
    name: ToolName | None = None
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}


class _Text(Fields):
    format: OutputFormat = OutputFormat()


class _Reasoning(Fields):
    effort: str | None = None


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class Responses(Chatting):
    input: Annotated[list[_Item], BeforeValidator(_as_items)]
    instructions: str = ""
    tools: list[_Tool] = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        yield from (f"tools.{tool.name or tool.type}" for tool in self.tools if tool.type != "function")
        for name, part in (("text", self.text), ("reasoning", self.reasoning)):
            yield from (f"{name}.{key}" for key in part.model_extra or ())

    def conversation(self) -> Conversation:
        if not self.input:
            raise SettingError("input", "is empty; give a text or at least one message")
        messages: list[Object] = (
            [{"role": "system", "content": self.instructions}] if self.instructions else []
        )
        for index, item in enumerate(self.input):
            item.add_to(messages, f"input[{index}]")
        tools = [Tool(t.name or "", t.description, t.parameters) for t in self.tools if t.type == "function"]
        if not all(tool.name for tool in tools):
            raise SettingError("tools", "has a function without a name")
        return self.tool_choice.applied(messages, tools, variables=effort_variables(self.reasoning.effort))

    def answer(self, service: Service) -> Writer:
        self.require_one_reply()
        tasks, (blocks,) = self.start(service, repeats_lead=False, **self.text.format.overrides())
        writer = _Writer(service, self, tasks)
        writer.blocks = blocks
        return writer


def _part(block: Block) -> Object:
    annotations: Object = {"annotations": [], "logprobs": []} if block.kind == "content" else {}
    return {"type": _KINDS[block.kind][1], "text": block.text} | annotations


def _item(block: Block, status: str) -> Object:
    item = {"id": _KINDS[block.kind][0] + block.id, "status": status}
    if block.kind == "call":
        return item | {
            "type": "function_call",
            "call_id": f"call_{block.id}",
            "name": block.name,
            "arguments": block.text,
        }
    content = {"content": [] if status == "in_progress" else [_part(block)]}
    if block.kind == "reasoning":
        return {**item, "type": "reasoning", "summary": [], **content}
    return {**item, "type": "message", "role": "assistant", **content}


class _Writer(Writer):
    body: Responses
    named_events = True
    blocks: Blocks

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._numbers = itertools.count()
        choice = self.body.tool_choice
        self._started = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.service.alias,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "tools": [tool.model_dump(exclude_unset=True) for tool in self.body.tools],
            "tool_choice": {"type": "function", "name": choice.name}
            if choice.type == "function"
            else choice.type,
            "parallel_tool_calls": self.body.parallel_tool_calls,
        }

    def _event(self, name: str, /, **fields: Any) -> Object:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _status(self, task: Task) -> str:
        return "incomplete" if task.generation.finish_reason == "length" else "completed"

    def _response(self, task: Task) -> Object:
        timings, status, blocks = task.progress.timings, self._status(task), self.blocks.all
        prompt = len(task.generation.request.prompt)
        return self._started | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "output": [_item(block, status if block is blocks[-1] else "completed") for block in blocks],
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": timings["cache_n"]},
                "output_tokens": task.progress.tokens,
                "total_tokens": prompt + task.progress.tokens,
            },
            **task.progress.report,
        }

    def _events(self, changes: Iterable[Change], status: str = "completed") -> Iterator[Event]:
        for what, index, block, text in changes:
            prefix, name = _KINDS[block.kind]
            place: Object = {"item_id": prefix + block.id, "output_index": index}
            if has_parts := block.kind != "call":
                place["content_index"] = 0
            more: Object = {"logprobs": []} if block.kind == "content" else {}
            if what == "open":
                yield self._event("output_item.added", output_index=index, item=_item(block, "in_progress"))
                if has_parts:
                    yield self._event("content_part.added", **place, part=_part(block))
            elif what == "add":
                yield self._event(f"{name}.delta", **place, delta=text, **more)
            else:
                whole = {"text": block.text} if has_parts else {"arguments": block.text, "name": block.name}
                yield self._event(f"{name}.done", **place, **whole, **more)
                if has_parts:
                    yield self._event("content_part.done", **place, part=_part(block))
                yield self._event("output_item.done", output_index=index, item=_item(block, status))

    def whole(self) -> Object:
        (task,) = self.tasks
        list(self.blocks.feed(task.generation.text, last=True))
        return self._response(task)

    def begin(self, task: Task) -> Iterator[Event]:
        return (self._event(name, response=self._started) for name in ("created", "in_progress"))

    def token(self, task: Task, token: Token, extras: Object) -> Iterator[Event]:
        return self._events(self.blocks.feed(token.text))

    def finish(self, task: Task) -> Iterator[Event]:
        yield from self._events(self.blocks.feed("", last=True), self._status(task))
        yield self._event(self._status(task), response=self._response(task))

    def error(self, details: Object) -> Event:
        error = {"code": details["type"], "message": details["message"]}
        return self._event("failed", response=self._started | {"status": "failed", "error": error})
