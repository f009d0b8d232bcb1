"""Turns a reply's bytes into text that is safe to send on."""

import codecs
import re
from collections.abc import Sequence

from spec.engine.reasoning import Reasoning, Thought


class ReplyText:
    """Holds back part of a character, and whatever may turn out to begin a stop string.

    With a `least_indent`, the text ends before a later line that is indented less.
    """

    def __init__(
        self, stop: Sequence[str], reasoning: Reasoning | None = None, least_indent: int = 0
    ) -> None:
        self._stop = stop
        self.thought = reasoning and Thought(reasoning)
        # A stop string that names the end of the reasoning is meant for it.
        self._anywhere = {text for text in stop if reasoning and reasoning.end in text}
        self._outdent = re.compile(rf"\n[ \t]{{0,{least_indent - 1}}}(?=\S)") if least_indent else None
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = self._blank_line = ""
        self.stopped_by: str | None = None
        self.outdented = False

    @property
    def is_within_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def add(self, piece: bytes, last: bool = False) -> str:
        """The text that this piece releases."""
        fresh = self._indented(self._decoder.decode(piece, last))
        text, reach = self._held + fresh, self.thought.reach(fresh) if self.thought else 0
        if not self._stop:
            return text
        firsts = {s: len(self._held) + reach if reach and s not in self._anywhere else 0 for s in self._stop}
        if found := [
            (at, len(stop), stop) for stop, first in firsts.items() if (at := text.find(stop, first)) >= 0
        ]:
            end, _, self.stopped_by = min(found)
        elif last or self.outdented:
            end = len(text)
        else:
            end = min(first + partial_match(text[first:], stop) for stop, first in firsts.items())
        self._held = text[end:]
        return text[:end]

    def _indented(self, text: str) -> str:
        if not self._outdent:
            return text
        seen = self._blank_line + text
        if found := self._outdent.search(seen):
            self.outdented = True
            return seen[len(self._blank_line) : found.end()]
        _, line_break, line = seen.rpartition("\n")
        self._blank_line = "" if line.strip() else line_break + line
        return text


def partial_match(text: str, marker: str) -> int:
    """Where the longest end of `text` that could grow into `marker` starts; `len(text)` if none could."""
    start = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while start >= 0 and not marker.startswith(text[start:]):
        start = text.find(marker[0], start + 1)
    return len(text) if start < 0 else start
