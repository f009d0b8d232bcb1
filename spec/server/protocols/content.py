"""A message's parts, text and images, as the three chat formats write them."""

import base64
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from spec.server.bodies import Fields, Object
from spec.server.errors import unsupported
from spec.support.errors import SettingError, SpecError
from spec.target.vision.encoder import MARKER

_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_IMAGE_TYPES = ("image", "image_url", "input_image")
_MEDIA_TYPES = (*_IMAGE_TYPES, "input_audio", "file", "input_file", "document", "video", "video_url")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_LINK = re.compile(r"[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)


def as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ContentPart(Fields):
    type: str
    text: str | None = None
    image: Any = Field(
        default=None,
        validation_alias=AliasChoices(
            AliasPath("image_url", "url"),
            "image_url",
            AliasPath("source", "data"),
            AliasPath("source", "url"),
        ),
    )


Content = Annotated[list[ContentPart], BeforeValidator(as_parts)]


def text_of(parts: Sequence[ContentPart], where: str) -> str:
    for part in parts:
        if part.type in _MEDIA_TYPES:
            raise unsupported(f"{part.type} content, which {where} has", "send text")
        if part.type not in _TEXT_TYPES or part.text is None:
            raise SettingError(
                where, f"has a part of the type {part.type[:40]!r} that is not text; send text"
            )
    return "\n".join(part.text or "" for part in parts)


def content_of(role: str, parts: Sequence[ContentPart], where: str) -> Object:
    """The message's role and text, and any images that the text has places for."""
    places = [index for index, part in enumerate(parts) if part.type in _IMAGE_TYPES]
    if not places or role not in ("user", "tool"):
        return {"role": role, "content": text_of(parts, where)}
    images = [parts[index].image for index in places]
    if not all(isinstance(image, str) for image in images):
        raise SettingError(where, "has an image without its data; give it as data:image/png;base64,...")
    runs = zip([-1, *places], [*places, len(parts)], strict=True)
    text = MARKER.join(text_of(parts[before + 1 : after], where) for before, after in runs)
    return {"role": role, "content": text, "images": images}


def image_bytes(inline: str, number: int) -> bytes:
    """Decode a data URL, or bare base64. A client must not make the server read a file or an address."""
    if not (header := _DATA_URL.match(inline)) and _LINK.match(inline):
        raise SpecError(
            f"image {number} is a link, and spec fetches nothing; send it as data:image/png;base64,..."
        )
    data = "".join(inline[header.end() if header else 0 :].split())
    try:
        return base64.b64decode(data + "=" * (-len(data) % 4), validate=True)
    except ValueError as error:
        raise SpecError(
            f"image {number} is not valid base64; send it as data:image/png;base64,..."
        ) from error
