"""Builds a grammar in llguidance's Lark.

Its lexer takes the longest lexeme and never goes back. So wherever one path starts with a long lexeme, the
other paths from that point must too: `sequence` joins all the text between control tokens into one.
"""

import itertools
import json
import re
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

from spec.chat.formats import GAP
from spec.support.errors import SettingError

MOST_BITS = 64  # in a rule's parameter, which remembers the members that an object has had


class Text(NamedTuple):
    """A part of a lexeme."""

    expression: str
    may_be_empty: bool = False


def pattern(regex: str) -> Text:
    return Text(f"/{regex}/", re.fullmatch(regex, "") is not None)


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


ANY, SPACE = pattern("(?s:.*)"), pattern(GAP)


class Rules:
    def __init__(self, control: Mapping[str, int], splitters: Collection[str], deadline: float) -> None:
        """The `splitters` are control tokens that may stand within a longer marker.

        The `deadline` is in this thread's time.
        """
        self.control, self._deadline = control, deadline
        self._splitter = "|".join(re.escape(each) for each in splitters if each in control) or "(?!)"
        self._names: dict[Hashable, str] = {}
        self._lines: list[str] = []

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def named(self, key: Hashable, body: Callable[[str], str], prefix: str = "r", suffix: str = "") -> str:
        """Made once for each `key`. Its `body` is given its name, and may ask for the same key again."""
        if key not in self._names:
            if time.thread_time() > self._deadline:
                raise SettingError("tools", "takes too long to turn into a grammar")
            name = self._names[key] = f"{prefix}{len(self._names)}"
            text = body(name)
            self._lines.append(f"{name}{suffix}: {text}")
        return self._names[key]

    def rule(self, body: str) -> str:
        return self.named(body, lambda _: body)

    def terminal(self, body: str) -> str:
        return self.named(("terminal", body), lambda _: body, "T")

    def without(self, text: Text, unwanted: str) -> Text:
        """`unwanted` is a terminal's expression."""
        return text._replace(expression=self.terminal(f"{text.expression} & ~({unwanted})"))

    def sequence(self, *parts: Text | str, lazy: bool = False) -> str:
        """Texts, and markers that may be control tokens.

        A `lazy` lexeme ends as soon as it matches, and ends all that competed with it. Where there is a
        control token, that ends them.
        """
        pieces: list[Text | int] = []
        for part in parts:
            if isinstance(part, Text):
                pieces.append(part)
            else:
                markers = filter(None, re.split(f"({self._splitter})", part))
                pieces += (self.control.get(each, Text(literal(each))) for each in markers)
        lazy, expressions = lazy and all(isinstance(each, Text) for each in pieces), []
        for _, run in itertools.groupby(pieces, type):
            group = list(run)
            expressions += [f"<[{each}]>" for each in group if isinstance(each, int)]
            if texts := [each for each in group if isinstance(each, Text)]:
                expressions.append(self._lexeme(texts, lazy))
        return " ".join(expressions)

    def _lexeme(self, texts: list[Text], lazy: bool) -> str:
        body = " ".join(each.expression for each in texts)
        if all(each.may_be_empty for each in texts):  # which a lexeme cannot be
            return self.terminal(f"({body}) & /(?s:.+)/") + "?"
        return self.named(("lazy", body), lambda _: body, suffix="[lazy]") if lazy else self.terminal(body)


def when_complete(required: int) -> str:
    """The condition that an object has had its required members, which have the first bits."""
    return f"is_ones([0:{min(required, MOST_BITS)}])" if required else "true"


def taking(index: int | None, expression: str, onwards: str) -> str:
    """The alternative that takes a member, if it has not come yet. One without a bit may come again."""
    if index is None or index >= MOST_BITS:
        return f"{expression} {onwards}::_"
    return f"{expression} {onwards}::set_bit({index}) %if bit_clear({index})"
