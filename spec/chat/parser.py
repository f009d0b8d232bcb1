"""Splits a reply into reasoning, content and tool calls as it arrives.

The parts, joined, do not depend on how the text was cut up. Each private step is a generator that
yields when it needs more text.
"""

import json
import re
from collections.abc import Callable, Generator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from spec.chat.formats import GAP, PYTHON_TAG, QUOTE, THINK_TAGS, CallFormat, Tags, Thinking, Tool
from spec.chat.parameters import json_types, parameter_schemas, read_value
from spec.engine.reply_text import partial_match

Result = TypeVar("Result")
Step: TypeAlias = Generator[None, None, Result]
Kind = Literal["reasoning", "content", "call", "arguments"]

# What has not become a call's head after this many characters is content.
_LONGEST_HEAD = 320
# In quoted arguments: a bracket or a comma, a bare key, or a bare value.
_BARE = re.compile(rf"\s*+(?:({re.escape(QUOTE)}|[][{{}},:])|([^][{{}},:<]+)(?=(:)|[]}},]))")


class Part(NamedTuple):
    kind: Kind
    text: str  # a call's is the tool's name, and its arguments follow as pieces of JSON


class ReplyParser:
    def __init__(
        self,
        thinks: bool = False,
        calls: CallFormat | None = None,
        tools: Sequence[Tool] = (),
        thinking: Thinking = THINK_TAGS,
    ) -> None:
        self._text, self._ended, self._thinking = "", False, thinking
        self._parts: list[Part] = []
        self._tools = {tool.name: tool for tool in tools}
        self._steps = self._reply(thinks, calls if tools else None)

    def feed(self, text: str, last: bool = False) -> list[Part]:
        self._text, self._ended = self._text + text, last
        next(self._steps, None)
        parts, self._parts = self._parts, []
        return parts

    def _emitter(self, kind: Kind) -> Callable[[str], None]:
        return lambda text: self._parts.append(Part(kind, text)) if text else None

    def _take(self, length: int) -> str:
        taken, self._text = self._text[:length], self._text[length:]
        return taken

    def _wait_for_text(self) -> Step[None]:
        while not self._text.strip() and not self._ended:
            yield

    def _skip_space(self) -> Step[None]:
        yield from self._wait_for_text()
        self._text = self._text.lstrip()

    def _skip(self, marker: str) -> Step[bool]:
        """Skip white space and the marker, if that is what comes next."""
        while marker.startswith(self._text.lstrip()) and not self._ended:
            yield
        if found := self._text.lstrip().startswith(marker):
            self._text = self._text.lstrip()[len(marker) :]
        return found

    def _until(self, markers: Sequence[str], emit: Callable[[str], None], trim: bool = False) -> Step[str]:
        """Pass on the text up to the first marker, and return that. `trim` leaves the space before it."""
        while True:
            text = self._text
            start, marker = min(
                ((i, m) for m in markers if (i := text.find(m)) >= 0), default=(len(text), "")
            )
            if not marker and not self._ended:
                start = min((partial_match(text, each) for each in markers), default=start)
            emit(self._take(len(text[:start].rstrip()) if trim and (marker or not self._ended) else start))
            if marker or self._ended:
                return marker
            yield

    def _match(self, pattern: re.Pattern[str]) -> Step[re.Match[str] | None]:
        """Take the text that matches, if it does."""
        yield from self._wait_for_text()
        limit = len(self._text) - len(self._text.lstrip()) + _LONGEST_HEAD
        while (
            not (found := pattern.match(self._text, 0, limit)) and len(self._text) < limit and not self._ended
        ):
            yield
        if found:
            self._take(found.end())
        return found

    def _reply(self, thinks: bool, calls: CallFormat | None) -> Step[None]:
        content = self._emitter("content")
        if thinks and (yield from self._skip(self._thinking.start)):
            yield from self._skip_space()
            yield from self._until([self._thinking.end], self._emitter("reasoning"), trim=True)
            yield from self._skip(self._thinking.end)
            yield from self._skip_space()
        if calls and calls.opener:
            yield from self._content_and_calls(calls)
        elif calls:
            yield from self._skip(PYTHON_TAG)
            yield from self._wait_for_text()
            while self._text.lstrip().startswith("{") and (yield from self._call(calls)):
                yield from self._skip(";")
                yield from self._skip_space()
        yield from self._until([], content)

    def _content_and_calls(self, calls: CallFormat) -> Step[None]:
        content, markers = self._emitter("content"), [*{calls.trigger, calls.opener}]
        while marker := (yield from self._until(markers, content, trim=True)):
            if (yield from self._call(calls)):
                if calls.section[1]:
                    yield from self._skip(calls.section[1])
                yield from self._skip_space()
            else:
                content(self._take(self._text.index(marker) + len(marker)))

    def _call(self, calls: CallFormat) -> Step[bool]:
        section, opener, separator = map(re.escape, (calls.section[0], calls.opener, calls.separator))
        kind = "function" + re.escape(calls.kind) if calls.kind else ""
        named = calls.head_for(list(self._tools)).replace(GAP, r"\s*+")
        own_id = rf"(?:{re.escape(calls.own_id)}\w{{0,64}})?" if calls.own_id else ""
        name_end = f"(?={calls.name_end})" if calls.name_end else ""
        head = rf"\s*+(?:{section}\s*+)?{opener}{kind}{named}{name_end}{own_id}{separator}"
        if not (found := (yield from self._match(re.compile(head)))):
            return False
        self._parts.append(Part("call", found[1]))
        if isinstance(calls.arguments, Tags):
            yield from self._tagged_arguments(self._tools[found[1]], calls.arguments, calls.closer)
        else:
            yield from self._quoted_arguments() if calls.arguments == "quoted" else self._json_arguments()
        if closer := calls.closer or ("" if calls.opener else "}"):
            self._take(len((yield from self._until([closer], lambda _: None))))
        return True

    def _json_arguments(self) -> Step[None]:
        yield from self._skip_space()
        emit, depth, quoted, escaped = self._emitter("arguments"), 0, False, False
        while True:
            for index, character in enumerate(self._text):
                if quoted:
                    quoted, escaped = escaped or character != '"', not escaped and character == "\\"
                else:
                    quoted, depth = character == '"', depth + (character in "{[") - (character in "}]")
                if depth <= 0 and not quoted:
                    emit(self._take(index + 1))
                    return
            emit(self._take(len(self._text)))
            if self._ended:
                return
            yield

    def _quoted_arguments(self) -> Step[None]:
        emit, depth = self._emitter("arguments"), 0
        while found := (yield from self._match(_BARE)):
            sign, word, is_key = found.groups()
            if sign == QUOTE:
                emit('"')
                if not (yield from self._until([QUOTE], lambda text: emit(_dumps(text)[1:-1]))):
                    return
                emit('"')
                self._take(len(QUOTE))
            elif sign:
                emit(sign)
                if not (depth := depth + (sign in "{[") - (sign in "}]")):
                    return
            else:
                emit(_dumps(word.strip() if is_key else read_value(word.strip(), set())))

    def _tagged_arguments(self, tool: Tool, tags: Tags, closer: str) -> Step[None]:
        """If the reply is cut short, so is the JSON: a client must not take half a value for a whole one."""
        emit, schemas, comma = self._emitter("arguments"), parameter_schemas(tool), ""
        after_key = r"\s*".join(map(re.escape, tags.after_key))
        last = re.escape(tags.last) or f"(?={re.escape(closer)})"
        element = re.compile(rf"\s*(?:{re.escape(tags.before_key)}([^\n]+?){after_key}|{last})")
        emit("{")
        while (found := (yield from self._match(element))) and found[1]:
            emit(f"{comma}{_dumps(found[1])}: ")
            comma, types = ", ", json_types(schemas.get(found[1], {}))
            while not self._text and not self._ended:
                yield
            self._text = self._text.removeprefix(tags.line_break)
            ends, pieces = [tags.line_break + tags.end, tags.end], list[str]()
            if streamed := types == {"string"}:
                emit('"')
            write = (lambda text: emit(_dumps(text)[1:-1])) if streamed else pieces.append
            if not (end := (yield from self._until(ends, write))):
                return
            emit('"' if streamed else _dumps(read_value("".join(pieces), types)))
            self._take(len(end))
        if found:
            emit("}")


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
