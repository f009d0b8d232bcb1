"""OpenAI's `/v1/responses`. Nothing is stored, so a request carries its whole history."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from spec.chat.conversation import Conversation
from spec.engine.generation import Token
from spec.server.bodies import Fields, Object
from spec.server.protocols.chat import AnyToolChoice, ToolChoice
from spec.server.protocols.chat_common import (
    Block,
    Blocks,
    Change,
    Chatting,
    OutputFormat,
    effort_variables,
    past_call,
    read_arguments,
)
from spec.server.protocols.content import Contents, as_parts, text_at
from spec.server.protocols.response_tools import Declaration, Offer, full_name, hosted, offers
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


def _add_item(item: Object, messages: list[Object], contents: Contents, where: str) -> None:
    """One turn of the assistant arrives as several items."""

    def text(*keys: str) -> str:
        return contents.text_of(as_parts(next(filter(None, map(item.get, keys)), "")))

    def turn() -> Object:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    kind, role, call_id = (text_at(item, key) or "" for key in ("type", "role", "call_id"))
    match kind or ("message" if role or "content" in item else "item_reference"):
        case "message" if role == "assistant":
            turn()["content"] += text("content")
        case "message" if role in ("user", "system", "developer"):
            messages.append({"role": "user" if role == "user" else "system", "content": text("content")})
        case "message":
            raise SettingError(f"{where}.role", "must be user, assistant, system or developer")
        case "reasoning":
            turn()["reasoning_content"] = turn().get("reasoning_content", "") + text("content", "summary")
        case "function_call" | "custom_tool_call":
            name = full_name(text_at(item, "namespace") or "", text_at(item, "name") or "")
            arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input", "")}
            turn().setdefault("tool_calls", []).append(past_call(call_id, name, arguments))
        case other if other.endswith("_call") and call_id:  # of a tool that the client has built in
            arguments = item.get("action") or item.get("operation") or item.get("arguments")
            turn().setdefault("tool_calls", []).append(
                past_call(call_id, other.removesuffix("_call"), arguments)
            )
        case other if other.endswith("_output") and ("output" in item or other == "function_call_output"):
            messages.append({"role": "tool", "content": text("output"), "tool_call_id": call_id})
        case other:
            contents.leave_out(other)


class _Text(Fields):
    format: OutputFormat = OutputFormat()


class _Reasoning(Fields):
    effort: str | None = None


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class Responses(Chatting):
    input: Annotated[list[Object], BeforeValidator(_as_items)]
    instructions: str = ""
    tools: list[Declaration] = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        yield from (f"tools.{name}" for name in hosted(self.tools))
        for name, part in (("text", self.text), ("reasoning", self.reasoning)):
            yield from (f"{name}.{key}" for key in part.model_extra or ())

    def conversation(self) -> Conversation:
        if not self.input:
            raise SettingError("input", "is empty; give a text or at least one message")
        messages: list[Object] = (
            [{"role": "system", "content": self.instructions}] if self.instructions else []
        )
        for index, item in enumerate(self.input):
            _add_item(item, messages, self._contents, f"input[{index}]")
        tools = [offer.tool for offer in offers(self.tools)]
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


def _custom_input(block: Block) -> str:
    return text_at(read_arguments(block.text), "input") or ""


def _item(block: Block, status: str, offer: Offer | None) -> Object:
    item: Object = {"id": _KINDS[block.kind][0] + block.id, "status": status}
    if offer:
        item |= {"call_id": f"call_{block.id}", **offer.names}
        if offer.is_custom:
            return item | {"type": "custom_tool_call", "input": _custom_input(block)}
        return item | {"type": "function_call", "arguments": block.text}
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
        self._offers = {offer.tool.name: offer for offer in offers(self.body.tools)}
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
            "tool_choice": choice.model_dump(exclude_unset=True)
            if choice.name or choice.tools
            else choice.type,
            "parallel_tool_calls": self.body.parallel_tool_calls,
        }

    def _event(self, name: str, /, **fields: Any) -> Object:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _item(self, block: Block, status: str) -> Object:
        return _item(block, status, self._offers.get(block.name))

    def _status(self, task: Task) -> str:
        return "incomplete" if task.generation.finish_reason == "length" else "completed"

    def _response(self, task: Task) -> Object:
        timings, status, blocks = task.progress.timings, self._status(task), self.blocks.all
        prompt = len(task.generation.request.prompt)
        return self._started | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "output": [self._item(block, status if block is blocks[-1] else "completed") for block in blocks],
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": timings["cache_n"]},
                "output_tokens": task.progress.tokens,
                "output_tokens_details": {"reasoning_tokens": self.blocks.reasoning_tokens},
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
                yield self._event(
                    "output_item.added", output_index=index, item=self._item(block, "in_progress")
                )
                if has_parts:
                    yield self._event("content_part.added", **place, part=_part(block))
            elif (offer := self._offers.get(block.name)) and offer.is_custom:
                # Its text is a member of the arguments, so it is sent once they are whole.
                if what == "close":
                    yield self._event("custom_tool_call_input.delta", **place, delta=_custom_input(block))
                    yield self._event("custom_tool_call_input.done", **place, input=_custom_input(block))
                    yield self._event("output_item.done", output_index=index, item=self._item(block, status))
            elif what == "add":
                yield self._event(f"{name}.delta", **place, delta=text, **more)
            else:
                whole = {"text": block.text} if has_parts else {"arguments": block.text, "name": block.name}
                yield self._event(f"{name}.done", **place, **whole, **more)
                if has_parts:
                    yield self._event("content_part.done", **place, part=_part(block))
                yield self._event("output_item.done", output_index=index, item=self._item(block, status))

    def whole(self) -> Object:
        (task,) = self.tasks
        for token in task.generation.tokens:
            list(self.blocks.feed(token.text))
        list(self.blocks.feed("", last=True))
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
