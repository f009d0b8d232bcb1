"""Splits a reply into reasoning, content and tool calls as it arrives.

The parts, joined, do not depend on how the text was cut up. Each private step is a generator that
yields when it needs more text.
"""

import json
import re
from collections.abc import Callable, Generator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from spec.chat.formats import GAP, PYTHON_TAG, QUOTE, THINK_TAGS, CallFormat, Tags, Thinking, Tool
from spec.chat.schemas import is_free_text, parameter_options, parameters_of, read_value, types_of
from spec.chat.value_ends import ValueEnds, value_ends
from spec.engine.reply_text import partial_match

Result = TypeVar("Result")
Step: TypeAlias = Generator[None, None, Result]
Kind = Literal["reasoning", "content", "call", "arguments"]

# What has not become a call's head after this many characters is content.
_LONGEST_HEAD = 320
# In quoted arguments: a bracket or a comma, a bare key, or a bare value.
_BARE = re.compile(rf"\s*+(?:({re.escape(QUOTE)}|[][{{}},:])|([^][{{}},:<]+)(?=(:)|[]}},]))")
# By the first letter of Python's spelling, which is as long.
_JSON_WORDS = {"T": "true", "F": "false", "N": "null"}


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
        self.is_reasoning = False  # at the end of the text so far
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

    def _comes_next(self, marker: str) -> Step[bool]:
        while marker.startswith(rest := self._text.lstrip()) and rest != marker and not self._ended:
            yield
        return self._text.lstrip().startswith(marker)

    def _skip(self, marker: str) -> Step[bool]:
        """Skip white space and the marker, if that is what comes next."""
        if found := (yield from self._comes_next(marker)):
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
        """Take the text that matches, if it does. No match runs past the end of reasoning."""
        yield from self._wait_for_text()
        limit = len(self._text) - len(self._text.lstrip()) + _LONGEST_HEAD
        while not (found := pattern.match(self._text, 0, limit)):
            if len(self._text) >= limit or self._ended or self._thinking.end in self._text.lstrip()[1:]:
                break
            yield
        if found:
            self._take(found.end())
        return found

    def _reply(self, thinks: bool, calls: CallFormat | None) -> Step[None]:
        marked = calls if calls and calls.opener else None
        if thinks and (yield from self._skip(self._thinking.start)):
            self.is_reasoning = True
            yield from self._skip_space()
            while (yield from self._text_until_call(marked, "reasoning")):
                if not (yield from self._another_call(marked)):
                    break
            self.is_reasoning = False
            yield from self._skip(self._thinking.end)
            yield from self._skip_space()
        if marked:
            while (yield from self._text_until_call(marked, "content")):
                yield from self._skip_space()
        elif calls:
            yield from self._skip(PYTHON_TAG)
            yield from self._wait_for_text()
            while self._text.lstrip().startswith("{") and (yield from self._call(calls)):
                yield from self._skip(";")
                yield from self._skip_space()
        yield from self._until([], self._emitter("content"))

    def _another_call(self, calls: CallFormat | None) -> Step[bool]:
        for marker in filter(None, (calls.opener, calls.bare_start) if calls else ()):
            if (yield from self._comes_next(marker)):
                return True
        return False

    def _text_until_call(self, calls: CallFormat | None, kind: Kind) -> Step[bool]:
        """Whether it came to a call, and read that. Reasoning may come to its end instead."""
        emit, ends = self._emitter(kind), [self._thinking.end] * (kind == "reasoning")
        markers, marker = [*ends, *({calls.trigger, calls.opener} if calls else ())], ""
        if calls and calls.bare_start:
            markers.append("\n" + calls.bare_start)
            marker = calls.bare_start * (yield from self._comes_next(calls.bare_start))
        while (marker := marker or (yield from self._until(markers, emit, trim=True))) and marker not in ends:
            if calls and (yield from self._call(calls)):
                if calls.section[1]:
                    yield from self._skip(calls.section[1])
                return True
            emit(self._take(self._text.index(marker) + len(marker)))
            marker = ""
        return False

    def _call(self, calls: CallFormat) -> Step[bool]:
        section, opener, separator = map(re.escape, (calls.section[0], calls.opener, calls.separator))
        opener = f"(?:{opener})?" if calls.bare_start else opener
        kind = "function" + re.escape(calls.kind) if calls.kind else ""
        named = calls.head_for(list(self._tools)).replace(GAP, r"\s*+")
        own_id = rf"(?:{re.escape(calls.own_id)}\w{{0,64}})?" if calls.own_id else ""
        name_end = f"(?={calls.name_end})" if calls.name_end else ""
        head = rf"\s*+(?:{section}\s*+)?{opener}{kind}{named}{name_end}{own_id}{separator}"
        if not (found := (yield from self._match(re.compile(head)))):
            return False
        self.is_reasoning = False
        self._parts.append(Part("call", found[1]))
        if isinstance(calls.arguments, Tags):
            if (yield from self._tagged_arguments(self._tools[found[1]], calls, calls.arguments)):
                yield from self._skip(calls.closer)
                return True
        else:
            yield from self._quoted_arguments() if calls.arguments == "quoted" else self._json_arguments()
        if closer := calls.closer or ("" if calls.opener else "}"):
            self._take(len((yield from self._until([closer], lambda _: None))))
        return True

    def _json_arguments(self) -> Step[None]:
        yield from self._skip_space()
        emit, depth, quoted, escaped, word = self._emitter("arguments"), 0, False, False, ""
        while True:
            letters = []
            for character in self._text:
                if quoted:
                    quoted, escaped = escaped or character != '"', not escaped and character == "\\"
                else:
                    quoted, depth = character == '"', depth + (character in "{[") - (character in "}]")
                    word = (word or _JSON_WORDS.get(character, "")) * character.isalpha()
                letters.append(word[:1] or character)
                word = word[1:]
                if depth <= 0 and not quoted:
                    break
            self._take(len(letters))
            emit("".join(letters))
            if self._ended or (letters and depth <= 0 and not quoted):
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

    def _tagged_arguments(self, tool: Tool, calls: CallFormat, tags: Tags) -> Step[bool]:
        """If the reply is cut short, so is the JSON: a client must not take half a value for a whole one."""
        emit, comma = self._emitter("arguments"), ""
        shapes = parameters_of(tool.parameters)
        unused = dict.fromkeys(name for each in shapes for name in each.named)
        after_key = r"\s*".join(map(re.escape, tags.after_key))
        last = re.escape(tags.last) or f"(?={re.escape(calls.closer)})"
        element = re.compile(rf"\s*(?:{re.escape(tags.before_key)}([^\n]+?){after_key}|{last})")
        emit("{")
        while (found := (yield from self._match(element))) and found[1]:
            emit(f"{comma}{_dumps(found[1])}: ")
            unused.pop(found[1], None)
            comma, options, pieces = ", ", parameter_options(tool.parameters, shapes, found[1]), list[str]()
            types = {name for each in options for name in types_of(each)}
            if streamed := types == {"string"}:
                emit('"')
            write = (lambda text: emit(_dumps(text)[1:-1])) if streamed else pieces.append
            ends = value_ends(calls, tags, unused, is_free_text(options))
            if not (yield from self._tagged_value(tags, ends, write)):
                return False
            emit('"' if streamed else _dumps(read_value("".join(pieces), types)))
            yield from self._skip(tags.end)
        if found:
            emit("}")
        return bool(found)

    def _tagged_value(self, tags: Tags, ends: ValueEnds, write: Callable[[str], None]) -> Step[bool]:
        """Whether it is whole. Its first line break is left out, but may be where it ends."""
        while not self._text and not self._ended:
            yield
        skipped = len(tags.line_break) * self._text.startswith(tags.line_break)
        while True:
            length, whole = ends.find(self._text, self._ended)
            if length:
                write(self._take(length)[skipped:])
                skipped = 0
            if whole or self._ended:
                return whole
            yield


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
