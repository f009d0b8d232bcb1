"""A model's tokens and what they stand for."""

import itertools
import re

from gguf import TokenType
from gguf.vocab import bytes_to_unicode

from spec.support.errors import SpecError
from spec.target.files.model_file import Settings

BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
SPACE_MARK = "\u2581"  # SentencePiece's space
MERGED_PIECES = "gemma4"  # a kind of tokenizer with SentencePiece's pieces, and merges in place of scores

# Many files name only one of the tokens that end a turn.
_END_TEXTS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    *("<end_of_turn>", "<turn|>", "<eos>", "<|tool_response>"),  # Gemma's
    *("<|return|>", "<|call|>"),  # gpt-oss's
    "<|observation|>",
    "[e~[",
)
# These part a reply's reasoning from its answer, so its text keeps them even as control tokens.
_MARKUP = ("<|channel>", "<channel|>", "[THINK]", "[/THINK]")
_HARMONY_MARKUP = ("<|channel|>", "<|start|>", "<|message|>", "<|constrain|>", "<|end|>")


# Byte-level BPE writes each byte as a visible character.
_BYTE_OF = {character: bytes([byte]) for byte, character in bytes_to_unicode().items()}


class Vocabulary:
    def __init__(self, metadata: Settings) -> None:
        kind = metadata.text("tokenizer.ggml.model")
        if kind not in ("gpt2", "llama", MERGED_PIECES):
            raise SpecError(
                f"{metadata.source} has a {kind!r} tokenizer; spec runs byte-level BPE and SentencePiece"
            )
        self.byte_level = kind == "gpt2"
        tokens = metadata.texts("tokenizer.ggml.tokens")
        types = [TokenType.NORMAL.value] * len(tokens)
        if "tokenizer.ggml.token_type" in metadata:
            types = metadata.numbers("tokenizer.ggml.token_type", len(tokens))

        # Rows that only round the embedding table up are left out, so they can never be emitted.
        self.rows = size = len(tokens)
        while size and (types[size - 1] == TokenType.UNUSED or tokens[size - 1] == f"[PAD{size - 1}]"):
            size -= 1
        if not size:
            raise SpecError(f"{metadata.source} has no tokens; download or convert the model again")
        self.tokens, self.types = tokens[:size], types[:size]

        def special(role: str) -> int | None:
            key = f"tokenizer.ggml.{role}_token_id"
            token = metadata.integer(key, least=-1, most=1 << 32) if key in metadata else -1
            return token if 0 <= token < size else None

        self.bos, self.eos, self.unknown = special("bos"), special("eos"), special("unknown")
        self.control = self._of_type(TokenType.CONTROL, TokenType.UNKNOWN)
        self.user_defined = self._of_type(TokenType.USER_DEFINED)
        ends = [self.eos, special("eot"), special("eom"), *map(self.control.get, _END_TEXTS)]
        # Converters make the first visible. A reply of GLM's, which has <|observation|>, ends at <|user|>.
        ends += [
            self.user_defined.get("<|tool_response>"),
            self.control.get("<|user|>") if "<|observation|>" in self.control else None,
        ]
        markup = (*_MARKUP, *_HARMONY_MARKUP) if _HARMONY_MARKUP[0] in self.control else _MARKUP
        self.markup_tokens = frozenset(self.control[text] for text in markup if text in self.control)
        self.end_tokens = frozenset(token for token in ends if token is not None)

    def _of_type(self, *kinds: TokenType) -> dict[str, int]:
        wanted = {kind.value for kind in kinds}
        return {self.tokens[i]: i for i, kind in enumerate(self.types) if kind in wanted and self.tokens[i]}

    def __len__(self) -> int:
        return len(self.tokens)

    def check(self, token: object, what: str) -> int:
        """`token` as an id of this vocabulary; `what` names its origin in the error."""
        if (
            isinstance(token, bool)
            or not hasattr(token, "__index__")
            or not 0 <= token.__index__() < len(self)
        ):
            raise SpecError(
                f"{what} holds {token!r:.40}, but this model's token ids run from 0 to {len(self) - 1}"
            )
        return int(token.__index__())

    def piece(self, token: int, special: bool = False) -> bytes:
        """A token's bytes, which may be part of a character. Control tokens have none unless `special`."""
        text, kind = self.tokens[token], self.types[token]
        if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED):
            return text.encode() if special else b""
        if self.byte_level:
            if kind == TokenType.USER_DEFINED:
                return text.encode()
            return b"".join(_BYTE_OF.get(character) or character.encode() for character in text)
        if kind == TokenType.BYTE and (byte := BYTE_TOKEN.fullmatch(text)):
            return bytes.fromhex(byte[1])
        return text.replace(SPACE_MARK, " ").encode()

    def first_difference(self, other: "Vocabulary") -> tuple[int, str | None, str | None] | None:
        """The first id whose text differs, with its text here and there. Padding does not count."""
        if self.tokens == other.tokens:
            return None
        pairs = enumerate(itertools.zip_longest(self.tokens, other.tokens))
        return next((token, ours, theirs) for token, (ours, theirs) in pairs if ours != theirs)
