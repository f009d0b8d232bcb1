"""Reads files of prompts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spec.engine.prompts import encode_text
from spec.errors import SpecError
from spec.target.model import Model
from spec.text_input import json_object, read_text

# What well-known data sets call the prompt.
_KEYS = ("messages", "prompt", "question", "instruction", "turns")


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


def read_prompts(name: str) -> list[FilePrompt]:
    """JSON Lines, or a prompt on each line. Blank lines are skipped."""
    text, suffix = read_text(name), Path(name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        raise SpecError(f"{name} is a table; give JSON Lines, or text with one prompt on each line")
    is_json = suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"')
    prompts = []
    # Not splitlines(), which would also cut at characters that JSON strings may hold.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            place = f"{name}, line {number}"
            prompts.append(
                _from_record(json_object(line, place), place) if is_json else user_prompt(place, line)
            )
    if not prompts:
        raise SpecError(f"{name} holds no prompts; give JSON Lines, or text with one prompt on each line")
    return prompts
