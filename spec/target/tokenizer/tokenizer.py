"""A model's tokenizer, from its GGUF or its tokenizer.json."""

import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from spec.support.errors import SpecError
from spec.target.files.model_file import ModelFile, Settings
from spec.target.tokenizer.chunks import in_chunks
from spec.target.tokenizer.encoders import (
    Encoder,
    SentencePieceEncoder,
    byte_level_encoder,
    merged_pieces_encoder,
)
from spec.target.tokenizer.pretokenizers import FAMILIES, read_tokenizer_json
from spec.target.tokenizer.vocabulary import MERGED_PIECES, Vocabulary

_ENCODERS: dict[str, Callable[[Settings, Vocabulary], Encoder]] = {
    "gpt2": byte_level_encoder,
    "llama": SentencePieceEncoder,
    MERGED_PIECES: merged_pieces_encoder,
}


class _Markers:
    """Finds some control and user-defined tokens in a text."""

    def __init__(self, control: dict[str, int], user_defined: dict[str, int]) -> None:
        self._ids = control | user_defined
        self._patterns = {True: self._any_of(self._ids), False: self._any_of(user_defined)}

    @staticmethod
    def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
        longest_first = sorted(texts, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str, parse_special: bool, encode_rest: Encoder) -> list[int]:
        tokens = []
        for index, part in enumerate(self._patterns[parse_special].split(text)):
            if part:
                tokens += [self._ids[part]] if index % 2 else in_chunks(encode_rest, part)
        return tokens


class _FromMetadata:
    def __init__(self, model: ModelFile, vocabulary: Vocabulary) -> None:
        self._encode_plain = _ENCODERS[model.metadata.text("tokenizer.ggml.model")](
            model.metadata, vocabulary
        )
        self._markers = _Markers(vocabulary.control, vocabulary.user_defined)

    def encode(self, text: str, parse_special: bool) -> list[int]:
        return self._markers.encode(text, parse_special, self._encode_plain)


class _FromJson:
    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self._tokenizer = read_tokenizer_json(path)
        self._lock = threading.Lock()  # the library takes `parse_special` as a setting, not an argument
        # Those that only tokenizer_config.json lists, to which the library could give other ids.
        unlisted = (
            {text: token for text, token in added.items() if self._tokenizer.token_to_id(text) is None}
            for added in (vocabulary.control, vocabulary.user_defined)
        )
        self._markers = _Markers(*unlisted)

    def _encode_listed(self, text: str) -> list[int]:
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def encode(self, text: str, parse_special: bool) -> list[int]:
        with self._lock:
            self._tokenizer.encode_special_tokens = not parse_special
            return self._markers.encode(text, parse_special, self._encode_listed)


class Tokenizer:
    def __init__(self, model: ModelFile, vocabulary: Vocabulary | None = None) -> None:
        self.vocabulary = vocabulary = vocabulary or Vocabulary(model.metadata)
        self._encoder = (
            _FromJson(model.tokenizer_json, vocabulary)
            if model.tokenizer_json
            else _FromMetadata(model, vocabulary)
        )
        family = FAMILIES.get(model.metadata.text("tokenizer.ggml.pre", "default"))
        by_default = not vocabulary.byte_level or (family is not None and family.adds_bos)
        self.adds_bos = model.metadata.flag("tokenizer.ggml.add_bos_token", by_default)
        self.adds_space = not vocabulary.byte_level and model.metadata.flag(
            "tokenizer.ggml.add_space_prefix", True
        )

    def encode(self, text: str, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        """With `add_bos`, a model that expects a first token gets exactly one.

        With `parse_special`, the text of a control token, such as `<|im_end|>`, becomes that token.
        """
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise SpecError(
                f"the text is not valid Unicode at character {error.start}; save it as UTF-8"
            ) from error
        tokens = self._encoder.encode(text, parse_special)
        bos = self.vocabulary.bos
        return (
            [bos, *tokens]
            if add_bos and self.adds_bos and bos is not None and tokens[:1] != [bos]
            else tokens
        )

    def decode(self, tokens: Iterable[int], special: bool = False) -> str:
        """The text of tokens that `encode` gave. Control tokens are shown only if `special`."""
        pieces = [
            self.vocabulary.piece(self.vocabulary.check(token, "the list"), special) for token in tokens
        ]
        text = b"".join(pieces).decode(errors="replace")
        return text.removeprefix(" ") if self.adds_space else text
