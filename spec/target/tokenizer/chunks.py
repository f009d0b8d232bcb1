"""Encodes a long text a chunk at a time, since encoding takes a hundred times a text's size in memory."""

import itertools
import re

from spec.target.tokenizer.encoders import Encoder

CHUNK = 1 << 17  # characters
_CONTEXT = 128  # characters on each side of a cut, within which tokens may depend on each other
_WORD_END = re.compile(r"(?<=[^\W\d_])[\W\d_]|(?<=\d)\D|(?<=\S)\s")
_MOST_TRIES = 32


def _cut(encode: Encoder, text: str, least: int) -> int | None:
    """A place where the tokens before it do not depend on what follows."""
    for found in itertools.islice(_WORD_END.finditer(text, least, least + CHUNK), _MOST_TRIES):
        at = found.start()
        before = encode(text[at - _CONTEXT : at])
        if encode(text[at - _CONTEXT : at + _CONTEXT])[: len(before)] == before:
            return at
    return None


def in_chunks(encode: Encoder, text: str) -> list[int]:
    """The tokens of the whole, unless a word is longer than a chunk: that is simply cut."""
    tokens, start, context = list[int](), 0, ""
    while start < len(text):
        cut = _cut(encode, text, start + CHUNK) if len(text) - start > 2 * CHUNK else len(text)
        end = cut or start + 2 * CHUNK
        # After its context, a chunk is not taken for the start of a text.
        tokens += encode(context + text[start:end])[len(encode(context)) if context else 0 :]
        start, context = end, text[end - _CONTEXT : end] if cut else ""
    return tokens
