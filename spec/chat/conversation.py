"""From messages and tools to a prompt, through a model's own template."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spec.chat import harmony
from spec.chat.constraints import ReplyForm, reply_constraint
from spec.chat.formats import (
    HARMONY,
    QWEN_JSON,
    THINK_TAGS,
    CallFormat,
    Thinking,
    Tool,
    detect_format,
    detect_thinking,
)
from spec.chat.history import in_turns, with_one_call_each, with_past_ids
from spec.chat.parser import ReplyParser
from spec.engine.grammar.matcher import Constraint
from spec.engine.reasoning import Reasoning
from spec.support.errors import SpecError
from spec.target.tokenizer.chat_template import ChatTemplate, Message
from spec.target.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Conversation:
    """Messages are OpenAI's, with text for their content and objects for their calls' arguments."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    callable: Sequence[Tool] = ()  # those that this reply may call
    must_call: bool = False
    several_calls: bool = True
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the template
    continues: bool = True  # a last message from the assistant is the start of the reply
    prompts_reply: bool = True  # the template's add_generation_prompt


class ChatPrompt(NamedTuple):
    text: str
    lead: str  # its end, as far as that is part of the reply
    thinks: bool  # the reply, with its lead, may start with reasoning


class ChatFormat:
    """What a template can express is found by trying it. What it cannot is written into the messages."""

    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self.template = template
        self._tokenizer = tokenizer
        thinking = detect_thinking(template.source)
        self.thinks, self.thinking = thinking is not None, thinking or THINK_TAGS
        native = detect_format(template.source)
        self.calls: CallFormat = native or QWEN_JSON
        user = {"role": "user", "content": "?"}

        def shows_call(arguments: object, names: Sequence[str] = ("probed",)) -> bool:
            calls = [
                {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
                for name in names
            ]
            results = [{"role": "tool", "content": "!", "tool_call_id": name} for name in names]
            reply: Message = {"role": "assistant", "content": "", "tool_calls": calls}
            return self._shows(with_past_ids([user, reply, *results], self.calls))

        self._lists_tools = bool(native) and self._shows([user], tools=[Tool("probed").declaration()])
        self._object_arguments = bool(native) and shows_call({"a": 1})
        self._writes_calls = self._object_arguments or (bool(native) and shows_call("{}"))
        self._writes_several = shows_call({"a": 1} if self._object_arguments else "{}", ["first", "probed"])
        self._late_system = self._shows(
            [user, {**user, "role": "assistant"}, {"role": "system", "content": "probed"}, user]
        )

    def _shows(self, messages: Sequence[Message], **variables: Any) -> bool:
        try:
            return "probed" in self.template.render(messages, **variables)
        except SpecError:
            return False

    def prompt(self, conversation: Conversation) -> ChatPrompt:
        messages, started = list(conversation.messages), None
        last = messages[-1]
        if conversation.continues and conversation.prompts_reply and last["role"] == "assistant":
            started = None if last.get("tool_calls") else messages.pop()
        variables = dict(conversation.variables)
        if conversation.tools and self._lists_tools:
            variables["tools"] = [tool.declaration() for tool in conversation.tools]
        elif conversation.tools:
            after_system = next(
                (i for i, each in enumerate(messages) if each["role"] != "system"), len(messages)
            )
            messages.insert(after_system, {"role": "system", "content": self._describe(conversation.tools)})
        if self.calls is HARMONY:
            messages, variables = harmony.adapted(messages, variables)
        text = self._render(messages, conversation.prompts_reply, variables)

        start, end, *_ = self.thinking
        opened = self.thinks and text.rstrip().endswith(start)
        # Harmony's reasoning ends as the prompt does, with the start of a message.
        thinks = self.thinks and (self.calls is HARMONY or not text.rstrip().endswith(end))
        prefill = _prefill(started, self.thinking, opened, thinks) if started else ""
        return ChatPrompt(text + prefill, (text[text.rindex(start) :] if opened else "") + prefill, thinks)

    def _render(self, messages: Sequence[Message], prompts_reply: bool, variables: Mapping[str, Any]) -> str:
        """An agent that compacts its history leaves orders of roles that many templates refuse."""
        try:
            return self.template.render(self._adapted(messages), prompts_reply, **variables)
        except SpecError as refusal:
            try:
                return self.template.render(in_turns(self._adapted(messages)), prompts_reply, **variables)
            except SpecError:
                raise refusal from None

    def for_history(self, reply: str) -> str:
        """A reply as a later prompt's content. Templates take out <think> themselves, but no other form."""
        if self.thinking is THINK_TAGS:
            return reply
        parts = self.parser(Conversation([]), ChatPrompt("", "", thinks=True)).feed(reply, last=True)
        return "".join(part.text for part in parts if part.kind == "content")

    def _describe(self, tools: Sequence[Tool]) -> str:
        listing = "\n".join(json.dumps(vars(tool), ensure_ascii=False) for tool in tools)
        example = self.calls.write([("NAME", {"PARAMETER": "VALUE"})])
        return f"You can call these tools:\n{listing}\n\nWrite each call exactly like this:\n{example}"

    def _adapted(self, messages: Sequence[Message]) -> list[Message]:
        adapted: list[dict[str, Any]] = []
        messages = with_past_ids(messages, self.calls)
        if self._writes_calls and not self._writes_several:
            messages = with_one_call_each(messages)
        for message in map(dict, messages):
            if message["role"] == "system" and len(adapted) == 1 and adapted[0]["role"] == "system":
                adapted[0]["content"] += "\n\n" + message["content"]
                continue
            if message["role"] == "system" and adapted and not self._late_system:
                message["role"] = "user"
            elif message["role"] == "tool" and not self._writes_calls:
                message = {
                    "role": "user",
                    "content": f"<tool_response>\n{message['content']}\n</tool_response>",
                }
            elif message.get("tool_calls") and not self._writes_calls:
                calls = [
                    (each["function"]["name"], each["function"]["arguments"])
                    for each in message.pop("tool_calls")
                ]
                message["content"] = f"{message['content']}\n{self.calls.write(calls)}".lstrip()
            elif message.get("tool_calls") and not self._object_arguments:
                message["tool_calls"] = [_with_text_arguments(call) for call in message["tool_calls"]]
            adapted.append(message)
        return [*adapted]

    def parser(self, conversation: Conversation, prompt: ChatPrompt, reasoning: bool = True) -> ReplyParser:
        """Feed it the prompt's lead first."""
        parser = harmony.HarmonyParser if self.calls is HARMONY else ReplyParser
        return parser(reasoning and prompt.thinks, self.calls, conversation.callable, self.thinking)

    def reasoning(
        self, conversation: Conversation, prompt: ChatPrompt, budget: int | None, last_words: str
    ) -> Reasoning:
        """What the engine needs to know where the reasoning is, and to close it after `budget` tokens."""

        def watch() -> ReplyParser:
            (parser := self.parser(conversation, prompt)).feed(prompt.lead)
            return parser

        _, end, _, answer, line_break = self.thinking
        # Harmony's answer has a header, which would rule out a call.
        closing = last_words + line_break + end + ("" if conversation.callable else answer)
        return Reasoning(watch, end, budget, self._tokenizer.encode(closing, add_bos=False))

    def marker_tokens(self, conversation: Conversation) -> set[int]:
        """The control tokens that the parser has to see."""
        markers = [
            *(self.thinking.tokens if self.thinks else []),
            *(self.calls.markers if conversation.callable else []),
        ]
        control = self._tokenizer.vocabulary.control
        return {control[marker] for marker in markers if marker in control}

    def constraint(
        self, conversation: Conversation, prompt: ChatPrompt, schema: Mapping[str, Any] | None
    ) -> Constraint | None:
        """Reasoning is free, and so is text unless there is a `schema` or a call is required."""
        if schema is None and not conversation.callable:
            return None
        wishes = prompt.thinks, conversation.must_call, conversation.several_calls
        form = ReplyForm(self._tokenizer.vocabulary, self.calls, self.thinking, *wishes)
        lead = tuple(self._tokenizer.encode(prompt.lead, add_bos=False))
        return reply_constraint(form, conversation.callable, schema)._replace(lead=lead)


def _prefill(message: Message, thinking: Thinking, opened: bool, thinks: bool) -> str:
    """What to add to a prompt that has `opened` the reasoning or not, so that the reply goes on from here."""
    (start, end, _, answer, line_break), content = thinking, str(message["content"])
    reasoning = message.get("reasoning_content", "") if thinks else ""
    if not reasoning and (not opened or content.lstrip().startswith(start)):
        return content.lstrip().removeprefix(start).lstrip("\n") if opened else content and answer + content
    closing = f"{line_break}{end}{2 * line_break}{answer}{content}" if content else ""
    return f"{'' if opened else start + line_break}{reasoning}{closing}"


def _with_text_arguments(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": arguments}}
