"""Encoders for ordinary text, built from GGUF metadata alone."""

import heapq
import logging
from collections.abc import Callable
from typing import Any

import tokenizers

from spec.support.errors import SpecError, first_line
from spec.target.files.model_file import Settings
from spec.target.tokenizer.pretokenizers import FAMILIES
from spec.target.tokenizer.vocabulary import SPACE_MARK, Vocabulary

log = logging.getLogger(__name__)

Encoder = Callable[[str], list[int]]


def _merges(metadata: Settings, ids: dict[str, int]) -> list[tuple[str, str]]:
    if "tokenizer.ggml.merges" not in metadata and metadata.text("tokenizer.ggml.pre", "") == "kimi-k2":
        # A tiktoken vocabulary needs none: the pair that makes the lowest id merges first.
        splits = ((text[:cut], text[cut:]) for text in ids for cut in range(1, len(text)))
        return [(left, right) for left, right in splits if left in ids and right in ids]
    pairs = (merge.partition(" ") for merge in metadata.texts("tokenizer.ggml.merges"))
    # A merge whose parts or result are not tokens can never apply.
    return [(left, right) for left, _, right in pairs if left in ids and right in ids and left + right in ids]


def _merging_model(metadata: Settings, vocabulary: Vocabulary, **options: Any) -> tokenizers.models.BPE:
    special = {*vocabulary.control.values(), *vocabulary.user_defined.values()}
    ids = {text: token for token, text in enumerate(vocabulary.tokens) if token not in special}
    merges = _merges(metadata, ids)
    try:
        return tokenizers.models.BPE(ids, merges, **options)
    except Exception as error:  # the library raises nothing narrower
        raise SpecError(
            f"{metadata.source} has a damaged tokenizer ({first_line(error)}); download it again"
        ) from error


def _encoder(tokenizer: tokenizers.Tokenizer) -> Encoder:
    # Only the batch form releases the GIL, which a server's engine needs.
    return lambda text: list(tokenizer.encode_batch_fast([text])[0].ids)


def byte_level_encoder(metadata: Settings, vocabulary: Vocabulary) -> Encoder:
    name = metadata.text("tokenizer.ggml.pre", "default")
    if name not in FAMILIES:
        raise SpecError(
            f"{metadata.source} splits text by the unknown rule {name!r}; spec knows {', '.join(FAMILIES)}"
        )
    if name == "default":
        log.warning(
            "%s does not say how it splits text, which may harm its replies; get a newer file",
            metadata.source,
        )
    model = _merging_model(metadata, vocabulary, ignore_merges=FAMILIES[name].whole_words)
    return _encoder(FAMILIES[name].configure(tokenizers.Tokenizer(model)))


def merged_pieces_encoder(metadata: Settings, vocabulary: Vocabulary) -> Encoder:
    tokenizer = tokenizers.Tokenizer(_merging_model(metadata, vocabulary, byte_fallback=True))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", SPACE_MARK)
    return _encoder(tokenizer)


class SentencePieceEncoder:
    """Joins the adjacent pair that makes the highest-scoring token, leftmost first, until none is left.

    A GGUF keeps scores, not merges, and equal scores have no faithful order as a list of merges.
    """

    def __init__(self, metadata: Settings, vocabulary: Vocabulary) -> None:
        self._ids = {
            text: token for token, text in enumerate(vocabulary.tokens) if text not in vocabulary.control
        }
        self._scores = metadata.numbers("tokenizer.ggml.scores", vocabulary.rows)
        self._prefix = " " if metadata.flag("tokenizer.ggml.add_space_prefix", True) else ""
        self._unknown = vocabulary.unknown or 0

    def __call__(self, text: str) -> list[int]:
        tokens = []
        for piece in self._merge((self._prefix + text).replace(" ", SPACE_MARK)):
            spellings = [piece] if piece in self._ids else [f"<0x{byte:02X}>" for byte in piece.encode()]
            tokens += [self._ids.get(spelling, self._unknown) for spelling in spellings]
        return tokens

    def _merge(self, text: str) -> list[str]:
        end_of = {start: start + 1 for start in range(len(text))}
        start_of = {end: start for start, end in end_of.items()}
        candidates: list[tuple[float, int, int, int]] = []

        def offer(middle: int) -> None:
            if middle in start_of and middle in end_of:
                start, end = start_of[middle], end_of[middle]
                if (token := self._ids.get(text[start:end])) is not None:
                    heapq.heappush(candidates, (-self._scores[token], start, middle, end))

        for middle in range(1, len(text)):
            offer(middle)
        while candidates:
            _, start, middle, end = heapq.heappop(candidates)
            if end_of.get(start) == middle and end_of.get(middle) == end:
                del end_of[middle], start_of[middle]
                end_of[start], start_of[end] = end, start
                offer(start)
                offer(end)
        return [text[start:end] for start, end in end_of.items()]
