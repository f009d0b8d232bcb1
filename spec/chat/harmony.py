"""gpt-oss's format. A reply is a run of messages, each with a header that names its channel and any tool.

    <|channel|>analysis<|message|>REASONING<|end|><|start|>assistant<|channel|>final<|message|>ANSWER
    <|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS

The tool may also come before the channel.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from spec.chat.formats import HARMONY_THINKING, THINK_TAGS, CallFormat, Tool, literal_pattern
from spec.chat.parser import Part, ReplyParser, Step
from spec.chat.reply_grammar import ReplyGrammar
from spec.chat.rules import ANY
from spec.target.tokenizer.chat_template import Message

_CHANNEL, _MESSAGE, _END, _START, _CONSTRAIN = HARMONY_THINKING.tokens
_HEADER = re.compile(
    rf"(?:{re.escape(_START)}assistant)?((?: to=|{re.escape(_CHANNEL)}).*?){re.escape(_MESSAGE)}"
)
_TOOL = re.compile(r" to=functions\.(.+?)(?: ?<\||(?: json)?$)")
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}  # it knows low, medium and high


def adapted(
    messages: Sequence[Message], variables: Mapping[str, Any]
) -> tuple[list[Message], dict[str, Any]]:
    """The template calls reasoning `thinking`, and refuses a call that has content as well."""
    effort = variables.get("reasoning_effort") or (
        "medium" if variables.get("enable_thinking", True) else "low"
    )
    rewritten = list[Message]()
    for message in map(dict, messages):
        if reasoning := message.pop("reasoning_content", ""):
            message["thinking"] = reasoning
        if not message.get("tool_calls"):
            message.pop("tool_calls", None)
        elif reasoning and message["content"]:
            message |= {"thinking": f"{reasoning}\n\n{message['content']}", "content": ""}
        rewritten.append(message)
    return rewritten, {**variables, "reasoning_effort": _EFFORTS.get(str(effort), effort)}


class HarmonyParser(ReplyParser):
    """Unless it `thinks`, reasoning is content, between the usual tags."""

    def _reply(self, thinks: bool, calls: CallFormat | None) -> Step[None]:
        content = self._emitter("content")
        while header := (yield from self._match(_HEADER)):
            if calls and (tool := _TOOL.search(header[1])) and tool[1] in self._tools:
                self._parts.append(Part("call", tool[1]))
                yield from self._json_arguments()
                yield from self._until([_END], lambda _: None)
            elif f"{_CHANNEL}analysis" not in header[1]:
                yield from self._until([_END], content)
            elif thinks:
                self.is_reasoning = True
                yield from self._until([_END], self._emitter("reasoning"))
                self.is_reasoning = False
            else:
                content(THINK_TAGS.start)
                yield from self._until([_END], content)
                content(THINK_TAGS.end)
            yield from self._skip(_END)
        yield from self._until([], content)


class HarmonyGrammar(ReplyGrammar):
    def _message(self, channel: str) -> str:
        """One that another follows."""
        header = self._rules.sequence(f"{_CHANNEL}{channel}{_MESSAGE}")
        return f"{header} {self._rules.sequence(ANY, HARMONY_THINKING.end, lazy=True)}"

    def _thought(self, answer: str) -> str:
        return f"({self._message('analysis')})* {answer}"

    def json(self, expression: str) -> str:
        return f"{self._rules.sequence(f'{_CHANNEL}final')} {self._header_end()} {super().json(expression)}"

    def _header_end(self) -> str:
        marker = self._rules.sequence
        return f'(" json" | " "? {marker(f"{_CONSTRAIN}json")})? {marker(_MESSAGE)}'

    def calls(self, calls: CallFormat, tools: Sequence[Tool], several: bool, or_text: bool) -> str:
        """A call ends the reply, so there is never more than one."""
        marker = self._rules.sequence
        channel = f"({marker(f'{_CHANNEL}commentary')} | {marker(f'{_CHANNEL}analysis')})"

        def call(tool: Tool) -> str:
            to = f"/ to=functions\\.{literal_pattern(tool.name)}/"
            return f"({to} {channel} | {channel} {to}) {self._header_end()} {self._arguments(tool)}"

        one = self._rules.rule(" | ".join(map(call, tools)))
        answer = f"{marker(HARMONY_THINKING.answer)} {marker(ANY)}"
        return f"({self._message('commentary')})? ({one} | {answer})" if or_text else one
