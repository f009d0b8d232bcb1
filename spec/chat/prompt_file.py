"""Reads files of prompts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from spec.chat.prompt_rows import is_message, key_of, read_rows
from spec.engine.prompts import encode_text
from spec.support.errors import SpecError
from spec.target.model import Model

# What well-known data sets call the prompt.
_KEYS = (
    *("messages", "conversations", "conversation", "prompt", "question", "instruction", "turns"),
    *("query", "text", "input"),
)
_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "bot", "model"), "assistant"
)


class FilePrompt(NamedTuple):
    place: str  # the file and the line
    messages: Sequence[Mapping[str, str]]
    later_turns: Sequence[str] = ()  # what the user says after each reply
    category: str = ""
    question_id: int | str | None = None
    reference: str = ""  # the data set's own reply to the first turn

    @property
    def text(self) -> str:
        """What the user said."""
        return "\n".join(message["content"] for message in self.messages if message["role"] == "user")

    def render(self, model: Model, variables: Mapping[str, Any]) -> str:
        """A model without a chat template continues the user's text."""
        is_chat = bool(variables) or "tokenizer.chat_template" in model.file.metadata
        return model.chat_template.render(self.messages, **variables) if is_chat else self.text

    def encode(self, model: Model, variables: Mapping[str, Any]) -> list[int]:
        try:
            return encode_text(model, self.render(model, variables), model.config.context_length)
        except SpecError as error:
            raise SpecError(f"{self.place}: {error}") from error


def user_prompt(place: str, text: str) -> FilePrompt:
    return FilePrompt(place, [{"role": "user", "content": text}])


def _lowered(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key_of(key): value for key, value in record.items()}


def _message(item: Mapping[str, Any], place: str) -> dict[str, str]:
    """Read messages in OpenAI's form or ShareGPT's."""
    item = _lowered(item)
    role, content = str(item.get("role", item.get("from"))).lower(), item.get("content", item.get("value"))
    if isinstance(content, list):
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(texts) if all(isinstance(text, str) for text in texts) else None
    if not isinstance(content, str):
        raise SpecError(f"{place} has no prompt, as a message is not text; give each one text as its content")
    return {"role": _ROLES.get(role, role), "content": content}


def _from_messages(items: list[Any], place: str) -> FilePrompt:
    # The target writes the reply itself.
    roles = (str(each.get("role", each.get("from"))).lower() for each in map(_lowered, items))
    asked = [number for number, role in enumerate(roles, 1) if _ROLES.get(role, role) != "assistant"]
    return FilePrompt(place, [_message(item, place) for item in items[: max(asked, default=0)]])


def _reference(record: Mapping[str, Any]) -> str:
    given = record.get("answer") or record.get("reference")
    first = given[0] if given and isinstance(given, list) else given
    return first if isinstance(first, str) else ""


def _from_record(record: Mapping[str, Any], place: str, keys: Sequence[str]) -> FilePrompt:
    record = _lowered(record)
    if isinstance(record.get("body"), dict):  # as in OpenAI's batch files
        record |= _lowered(record["body"])
    key = next((key for key in keys if record.get(key) is not None), "")
    value = record.get(key)
    turns: list[Any] = value if isinstance(value, list) else [value]
    if turns and all(map(is_message, turns)):
        prompt = _from_messages(turns, place)
    elif turns and all(isinstance(turn, str) and turn.strip() for turn in turns):
        extra = record.get("input") if key != "input" else None  # as in Alpaca
        text = f"{turns[0]}\n\n{extra}" if extra and isinstance(extra, str) else turns[0]
        prompt = user_prompt(place, text)._replace(later_turns=tuple(turns[1:]))
    else:
        prompt = FilePrompt(place, [])
    if not prompt.text.strip():
        raise SpecError(
            f"{place} has no prompt; give text or a user's messages under one of {', '.join(keys)}"
        )
    if isinstance(system := record.get("system"), str) and system and prompt.messages[0]["role"] != "system":
        prompt = prompt._replace(messages=[{"role": "system", "content": system}, *prompt.messages])
    category = record.get("category")
    prompt = prompt._replace(category="" if category is None else str(category).strip())
    if type(question_id := record.get("question_id")) in (int, str):
        prompt = prompt._replace(question_id=question_id)
    prompt = prompt._replace(reference=_reference(record))
    said = (text for message in prompt.messages for text in message.values())
    try:
        "".join([*said, *prompt.later_turns, prompt.category, str(prompt.question_id)]).encode()
    except UnicodeEncodeError as error:
        raise SpecError(f"{place} holds half of a character's \\u escapes; mend it there") from error
    return prompt


def read_prompts(name: str, column: str | None = None) -> list[FilePrompt]:
    """JSON Lines, JSON, a table, or a prompt on each line. `column` names the key that holds the prompt."""
    keys, prompts = (key_of(column),) if column else _KEYS, []
    for place, value in read_rows(name, keys):
        if column and not isinstance(value, dict):
            raise SpecError(f"{place} has no columns, so none is {column[:40]!r}; leave out the column")
        prompts.append(_from_record(value if isinstance(value, dict) else {"prompt": value}, place, keys))
    if not prompts:
        raise SpecError(f"{name} holds no prompts; give JSON Lines, JSON, CSV, or a prompt on each line")
    return prompts
