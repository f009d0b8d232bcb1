"""From what a user gives as a prompt to token ids."""

from collections.abc import Mapping, Sequence
from typing import cast

from spec.errors import SpecError
from spec.target.model import Model
from spec.target.tokenizer.chat_template import Message

Prompt = str | Sequence[Message] | Sequence[int]

# No real text averages this many. The limit saves tokenizing a huge file only to refuse it.
_MOST_CHARACTERS_PER_TOKEN = 64


def encode_text(model: Model, text: str, context_size: int, add_bos: bool = True) -> list[int]:
    if len(text) > max(context_size * _MOST_CHARACTERS_PER_TOKEN, 1 << 16):
        raise SpecError(
            f"the prompt has {len(text)} characters, far more than a context of {context_size} tokens holds; "
            "shorten it"
        )
    return model.tokenizer.encode(text, add_bos)


def encode_prompt(model: Model, prompt: Prompt, raw: bool, context_size: int) -> Sequence[int]:
    if isinstance(prompt, str):
        if raw:
            return encode_text(model, prompt, context_size)
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, bytes | Mapping) or not hasattr(prompt, "__len__"):
        raise SpecError(f"a prompt is text, a list of messages or token ids, not {type(prompt).__name__}")
    if not any(isinstance(item, Mapping) for item in prompt):
        return cast(Sequence[int], prompt)
    if raw:
        raise SpecError("messages need the chat template; leave out raw, or give text")
    if not all(isinstance(item, Mapping) and "role" in item and "content" in item for item in prompt):
        raise SpecError("each message needs a role and a content")
    return encode_text(model, model.chat_template.render(cast(Sequence[Message], prompt)), context_size)
