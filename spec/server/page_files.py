"""The chat page's files, which need nothing from elsewhere."""

import functools
from pathlib import Path
from typing import NamedTuple

PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",  # or a link in a reply would be looked up unasked
    "cache-control": "no-cache",
}
_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".LICENSE": "text/plain"}


class PageFile(NamedTuple):
    content: bytes
    media_type: str


@functools.cache
def page_files() -> dict[str, PageFile]:
    """By their routes."""
    files = {
        f"/{path.relative_to(_FOLDER).as_posix()}": PageFile(path.read_bytes(), _TYPES[path.suffix])
        for path in sorted(_FOLDER.rglob("*"))
        if path.suffix in _TYPES
    }
    return {"/": files["/index.html"], **files}
