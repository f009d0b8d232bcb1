"""Where a value between tags ends, in text that is still arriving. tag_grammar.py has the same rules."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from spec.chat.formats import GAP, CallFormat, Tags


class ValueEnds(NamedTuple):
    certain: re.Pattern[str]
    possible: re.Pattern[str]  # at the end of the text, where more may come
    final: re.Pattern[str]  # once the reply has ended

    def find(self, text: str, ended: bool) -> tuple[int, bool]:
        """How much of the text belongs to the value, and whether that is the last of it."""
        found = (self.final if ended else self.certain).search(text)
        possible = None if ended else self.possible.search(text)
        if found and not (possible and possible.start() < found.start()):
            return found.start(), True
        return possible.start() if possible else len(text), False


def _start_of(text: str) -> str:
    """A pattern for the text, or for as much of it as has come."""
    return "".join(rf"(?:{re.escape(character)}|\Z)" for character in text)


def value_ends(calls: CallFormat, tags: Tags, unused_keys: Iterable[str], is_text: bool) -> ValueEnds:
    """A closing tag counts if an element or the call's end follows. Without it, those must start a line."""
    ending, keys = tags.last or calls.closer, "|".join(map(re.escape, unused_keys)) or "(?!)"
    end, key, last, closer = map(re.escape, (tags.end, tags.before_key, ending, calls.closer))
    line_break = r"\n?" if tags.line_break else ""
    certain = [
        rf"{line_break}{end}{GAP}(?:{key}|{last})",
        rf"\n{key}(?:{keys}){re.escape(tags.after_key[0])}",
    ]
    if not is_text:
        certain.append(rf"\n{last}")
    elif tags.last:
        certain.append(rf"\n{last}{GAP}{closer}")
    trailing = (calls.closer, calls.section[1])
    possible = [
        rf"{_start_of(tags.end)}{GAP}(?:{_start_of(tags.before_key)}|{_start_of(ending)})",
        rf"(?<=\n){_start_of(tags.before_key)}[^\n]{{0,160}}",
        _start_of(ending) + GAP + "".join(f"(?:{_start_of(each)}{GAP})?" for each in trailing),
    ]
    final = [
        rf"{line_break}{end}{GAP}(?:{_start_of(tags.before_key)}|{_start_of(ending)})\Z",
        rf"\n?{last}{GAP}" + "".join(f"(?:{re.escape(each)}{GAP})?" for each in trailing) + r"\Z",
    ]
    return ValueEnds(
        re.compile("|".join(certain)),
        re.compile(rf"\n?(?:{'|'.join(possible)})\Z"),
        re.compile("|".join(certain + final)),
    )
