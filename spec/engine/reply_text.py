"""Turns a reply's bytes into text that is safe to send on."""

import codecs
from collections.abc import Sequence


class ReplyText:
    """Holds back part of a character, and whatever may turn out to begin a stop string."""

    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.stopped_by: str | None = None

    def add(self, piece: bytes, last: bool = False) -> str:
        """The text that this piece releases."""
        text = self._held + self._decoder.decode(piece, last)
        if not self._stop:
            return text
        if found := [(start, len(stop), stop) for stop in self._stop if (start := text.find(stop)) >= 0]:
            end, _, self.stopped_by = min(found)
        elif last:
            end = len(text)
        else:
            end = min((partial_match(text, stop) for stop in self._stop), default=len(text))
        self._held = text[end:]
        return text[:end]


def partial_match(text: str, marker: str) -> int:
    """Where the longest end of `text` that could grow into `marker` starts; `len(text)` if none could."""
    start = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while start >= 0 and not marker.startswith(text[start:]):
        start = text.find(marker[0], start + 1)
    return len(text) if start < 0 else start
