"""Reads files of prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spec.engine.prompts import encode_text
from spec.errors import SpecError
from spec.target.model import Model
from spec.text_input import json_value, read_text

# What well-known data sets call the prompt.
_KEYS = ("messages", "prompt", "question", "instruction", "turns")
_CURE = "give JSON Lines, or text with one prompt on each line"


class FilePrompt(NamedTuple):
    place: str  # the file and the line
    messages: Sequence[Mapping[str, str]]

    @property
    def text(self) -> str:
        """What the user said."""
        return "\n".join(message["content"] for message in self.messages if message["role"] == "user")

    def encode(self, model: Model, variables: Mapping[str, Any]) -> list[int]:
        """A model without a chat template continues the user's text."""
        try:
            is_chat = bool(variables) or "tokenizer.chat_template" in model.file.metadata
            text = model.chat_template.render(self.messages, **variables) if is_chat else self.text
            return encode_text(model, text, model.config.context_length)
        except SpecError as error:
            raise SpecError(f"{self.place}: {error}") from error


def user_prompt(place: str, text: str) -> FilePrompt:
    return FilePrompt(place, [{"role": "user", "content": text}])


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("role", "content"))


def _from_record(record: Mapping[str, Any], place: str) -> FilePrompt:
    value = next((record[key] for key in _KEYS if record.get(key) is not None), None)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        # The target writes the reply itself.
        while value and value[-1]["role"] == "assistant":
            value.pop()
        if (prompt := FilePrompt(place, value)).text.strip():
            return prompt
    text = value[0] if isinstance(value, list) and value else value
    if not isinstance(text, str) or not text.strip():
        raise SpecError(
            f"{place} has no prompt; give text or a user's messages under one of {', '.join(_KEYS)}"
        )
    extra = record.get("input")  # as in Alpaca
    return user_prompt(place, f"{text}\n\n{extra}" if extra and isinstance(extra, str) else text)


def _entries(name: str) -> Iterator[tuple[str, object]]:
    """Each one's place, and its text or record."""
    text, suffix = read_text(name), Path(name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        raise SpecError(f"{name} is a table; {_CURE}")
    is_json = suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*)?\{\s*"', text)
    if is_json and text.lstrip().startswith("["):
        yield from ((f"{name}, item {number}", item) for number, item in enumerate(json_value(text, name), 1))
        return
    # Not splitlines(), which would also cut at characters that JSON strings may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line := line.strip():
            place = f"{name}, line {number}"
            yield place, json_value(line, place) if is_json else line


def read_prompts(name: str) -> list[FilePrompt]:
    """JSON Lines, a JSON array, or a prompt on each line. Blank lines are skipped."""
    prompts = [
        _from_record(entry if isinstance(entry, dict) else {"prompt": entry}, place)
        for place, entry in _entries(name)
    ]
    if not prompts:
        raise SpecError(f"{name} holds no prompts; {_CURE}")
    return prompts
