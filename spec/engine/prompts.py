"""From what a user gives as a prompt to token ids."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from spec.support.errors import ContextOverflowError, SpecError
from spec.target.model import Model
from spec.target.tokenizer.chat_template import RESERVED_VARIABLES, Message
from spec.target.vision.encoder import MARKER, ImageEncoder, PlacedImage
from spec.target.vision.pictures import ImageSource

Variables = Mapping[str, Any]
Prompt = str | Sequence[Message] | Sequence[int]

# No real text averages this many. The limit saves tokenizing a huge file only to refuse it.
_MOST_CHARACTERS_PER_TOKEN = 64
_USUAL_CHARACTERS_PER_TOKEN = 4


def require_short(text: str, context_size: int, most: int = 1 << 62) -> None:
    if len(text) > min(max(context_size * _MOST_CHARACTERS_PER_TOKEN, 1 << 16), most):
        raise ContextOverflowError(
            max(len(text) // _USUAL_CHARACTERS_PER_TOKEN, context_size + 1),
            context_size,
            f"the prompt has {len(text)} characters, far more than a context of {context_size} tokens holds; "
            "shorten it",
        )


def encode_text(model: Model, text: str, context_size: int, add_bos: bool = True) -> list[int]:
    require_short(text, context_size)
    return model.tokenizer.encode(text, add_bos)


def encode_prompt(
    model: Model, prompt: Prompt, raw: bool, context_size: int, variables: Variables | None = None
) -> Sequence[int]:
    variables = variables or {}
    for name in RESERVED_VARIABLES.intersection(variables):
        raise SpecError(f"{name} is not a template variable that can be set; leave it out")
    if isinstance(prompt, str) and not raw:
        prompt = [{"role": "user", "content": prompt}]
    if variables and not (isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt)):
        raise SpecError("this prompt does not go through the chat template; leave out chat_template_kwargs")
    if isinstance(prompt, str):
        return encode_text(model, prompt, context_size)
    if isinstance(prompt, bytes | Mapping) or not hasattr(prompt, "__len__"):
        raise SpecError(f"a prompt is text, a list of messages or token ids, not {type(prompt).__name__}")
    if not any(isinstance(item, Mapping) for item in prompt):
        return cast(Sequence[int], prompt)
    if raw:
        raise SpecError("messages need the chat template; leave out raw, or give text")
    if not all(isinstance(item, Mapping) and "role" in item and "content" in item for item in prompt):
        raise SpecError("each message needs a role and a content")
    text = model.chat_template.render(cast(Sequence[Message], prompt), **variables)
    return encode_text(model, text, context_size)


def image_encoder(model: Model) -> ImageEncoder:
    if not model.vision:
        raise SpecError(
            f"{model.file.name} has no image encoder loaded; name its projector file with --mmproj"
        )
    return model.vision


def _with_markers(prompt: Prompt, images: int) -> Prompt:
    """Unless the text says where the images go, they go before it, or before the last message."""
    if isinstance(prompt, str):
        return prompt if MARKER in prompt else MARKER * images + prompt
    messages = [each for each in prompt if isinstance(each, Mapping)] if isinstance(prompt, Sequence) else []
    if (
        not messages
        or len(messages) < len(prompt)
        or any(MARKER in str(each.get("content")) for each in messages)
    ):
        return prompt
    last = messages[-1]
    if not isinstance(last.get("content"), str):
        raise SpecError("with images, the last message's content must be text")
    return [*messages[:-1], {**last, "content": MARKER * images + last["content"]}]


def encode_with_images(
    model: Model,
    prompt: Prompt,
    images: Sequence[ImageSource],
    raw: bool,
    context_size: int,
    variables: Variables | None = None,
) -> tuple[Sequence[int], list[PlacedImage]]:
    if not isinstance(images, list | tuple):
        raise SpecError("images is a list of paths or of files' bytes")
    if not images:
        return encode_prompt(model, prompt, raw, context_size, variables), []
    encoder = image_encoder(model)
    return encoder.place(
        encode_prompt(model, _with_markers(prompt, len(images)), raw, context_size, variables),
        images,
        context_size,
    )
