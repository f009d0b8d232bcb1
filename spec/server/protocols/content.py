"""A message's parts, as the three chat formats write them.

A history comes again with every turn, so a part that was refused once would fail them all. What cannot reach
the model leaves a note in the text instead, and is named to the client.
"""

import base64
import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from spec.server.bodies import Object
from spec.server.errors import unsupported
from spec.support.errors import SpecError
from spec.target.vision.encoder import MARKER, MAX_IMAGES, ImageEncoder
from spec.target.vision.pictures import decode, read_image

_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_IMAGE_TYPES = ("image", "image_url", "input_image")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_TEXT_URL = re.compile(r"data:(text/[\w.+-]+|application/json)[^,]{0,200};base64,", re.IGNORECASE)
_LINK = re.compile(r"[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)
_MOST_REMEMBERED = 4096
_decodable: set[bytes] = set()  # digests, so that a history's images are not tried at every turn


def as_parts(content: Any) -> Any:
    if not isinstance(content, str | dict | list):
        return content
    parts = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


Content = Annotated[list[Any], BeforeValidator(as_parts)]


def text_at(value: Any, *paths: str) -> str | None:
    """The first text that is at one of the paths, which have dots between their keys."""
    for path in paths:
        found = value
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if isinstance(found, str):
            return found
    return None


def _decoded(inline: str) -> bytes:
    data = "".join(_DATA_URL.sub("", inline, count=1).split())
    return base64.b64decode(data + "=" * (-len(data) % 4), validate=True)


def image_bytes(inline: str | None, number: int) -> bytes:
    """Decode a data URL, or bare base64. A client must not make the server read a file or an address."""
    problem = "has no data" if inline is None else "is a link, and spec fetches nothing"
    if inline is not None and (_DATA_URL.match(inline) or not _LINK.match(inline)):
        try:
            return _decoded(inline)
        except ValueError:
            problem = "is not valid base64"
    raise SpecError(f"image {number} {problem}; send it as data:image/png;base64,...")


class Contents:
    """Reads one request's parts. Each image gets a stand-in that no text can quote, until it is placed."""

    def __init__(self) -> None:
        self.left_out: dict[str, None] = {}
        self._images: list[str | None] = []
        self._data: dict[int, bytes] = {}
        self._secret = secrets.token_hex(12)
        self._stand_in = re.compile(rf"{self._secret}(\d+);")

    def leave_out(self, kind: object) -> str:
        """Returns the note for the model."""
        self.left_out[f"content.{(name := str(kind)[:40])}"] = None
        return f"[{name} omitted]"

    def text_of(self, parts: Sequence[Any]) -> str:
        """Line breaks part texts, but not images."""
        texts = [*filter(None, map(self._text_of, as_parts(parts)))] if isinstance(parts, list) else []
        joined = "\n".join(texts)
        return re.sub(rf"\n?({self._secret}\d+;)\n?", r"\1", joined) if self._images else joined

    def _text_of(self, part: Any) -> str:
        if (kind := text_at(part, "type")) is None:
            return "" if part is None else text_at(part, "text") or json.dumps(part, ensure_ascii=False)
        if kind in _IMAGE_TYPES:
            self._images.append(text_at(part, "image_url.url", "image_url", "source.data", "source.url"))
            return f"{self._secret}{len(self._images) - 1};"
        if kind in _TEXT_TYPES or kind == "refusal":
            return text_at(part, "text", "refusal") or ""
        if kind == "tool_reference":
            return f"The tool {text_at(part, 'tool_name')} is available."
        if body := self._document(part) or text_at(part, "text"):
            return "\n".join(filter(None, [text_at(part, "title", "filename", "file.filename"), body]))
        return self.leave_out(kind)

    def _document(self, part: Object) -> str | None:
        """Its text, if it is made of text."""
        source = part["source"] if isinstance(part.get("source"), dict) else part
        if source.get("type") == "text":
            return text_at(source, "data")
        if source.get("type") in ("content", "search_result", "mcp_tool_result"):
            return self.text_of(as_parts(source.get("content")))
        if (url := text_at(part, "file_data", "file.file_data")) and _TEXT_URL.match(url):
            try:
                return _decoded(url).decode(errors="replace")
            except ValueError:
                return None
        return None

    def with_usable_images(self, messages: Sequence[Any], encoder: ImageEncoder | None) -> list[Object]:
        """Only the user's last message is refused for an image: that can still be sent another way."""
        asked, latest = (
            messages[-1] if messages[-1]["role"] == "user" else None,
            len(self._images) - MAX_IMAGES,
        )

        def checked(found: re.Match[str], is_asked: bool) -> str:
            index = int(found[1])
            try:
                if index >= latest or is_asked:
                    self._data[index] = self._usable(index, encoder)
                    return found[0]
            except SpecError:
                if is_asked:
                    raise
            return self.leave_out("image")

        def rewritten(message: Any) -> str:
            return self._stand_in.sub(lambda found: checked(found, message is asked), message["content"])

        return [{**message, "content": rewritten(message)} for message in messages]

    def _usable(self, index: int, encoder: ImageEncoder | None) -> bytes:
        if not encoder:
            raise unsupported("image_url content without a projector", "start it with --mmproj, or send text")
        data, name = image_bytes(self._images[index], index + 1), f"image {index + 1}"
        if (digest := hashlib.sha256(data).digest()) not in _decodable:
            decode(read_image(data, name), name, encoder.sizing)
            if len(_decodable) >= _MOST_REMEMBERED:
                _decodable.clear()
            _decodable.add(digest)
        return data

    def placed(self, prompt: str) -> tuple[str, list[bytes | None]]:
        """The prompt with its images' markers. Also each marker's image, or None if it is only quoted."""
        opener, pad, closer = map(re.escape, re.findall("<.+?>", MARKER))
        markers = re.finditer(f"{self._stand_in.pattern}|{opener}(?:{pad})+{closer}", prompt)
        images = [self._data.get(int(found[1])) if found[1] else None for found in markers]
        return self._stand_in.sub(MARKER, prompt), images
