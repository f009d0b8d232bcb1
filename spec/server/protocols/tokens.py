"""Prompts, tokens and their probabilities, as the completion routes and the tokenizer routes write them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from spec.engine.generation import Token
from spec.engine.prompts import encode_text, require_short
from spec.server.bodies import Body, Object, check_text_size
from spec.server.pacing import Listing
from spec.server.service import Service
from spec.server.settings import MAX_REPLIES, MAX_TEXT_CHARACTERS
from spec.server.worker import Task
from spec.support.errors import SettingError


def read_tokens(
    service: Service, value: Any, field: str, add_bos: bool, parse_special: bool | None = None
) -> list[int]:
    """A text, or a list of texts and ids. Without `parse_special` it is a prompt, whose size is limited."""
    if not isinstance(value, str | list):
        raise SettingError(field, "must be a text or a list of texts and token ids")
    model, tokens = service.model, list[int]()
    for index, item in enumerate([value] if isinstance(value, str) else value):
        if not isinstance(item, str):
            tokens.append(model.vocabulary.check(item, field))
        elif parse_special is None:
            tokens += encode_text(model, item, service.engine.context_size, add_bos and not index)
        else:
            tokens += model.tokenizer.encode(item, add_bos and not index, parse_special)
    return tokens


def read_prompts(service: Service, prompt: Any, field: str = "prompt") -> list[list[int]]:
    """A list that holds an id is one prompt. Any other list is several."""
    if isinstance(prompt, str):
        require_short(prompt, service.engine.context_size, MAX_TEXT_CHARACTERS)
    check_text_size(field, prompt)
    several = isinstance(prompt, list) and prompt and all(isinstance(each, str | list) for each in prompt)
    if several and len(prompt) > MAX_REPLIES:
        raise SettingError(field, f"holds over {MAX_REPLIES} prompts; split the request")
    return [read_tokens(service, each, field, add_bos=True) for each in (prompt if several else [prompt])]


def spell(service: Service, tokens: Iterable[int]) -> str:
    return b"".join(map(service.piece, tokens)).decode(errors="replace")


def probabilities(service: Service, task: Task, tokens: Sequence[Token]) -> Listing | None:
    sampling = task.generation.request.sampling
    if sampling.logprobs is None or not tokens:
        return None
    key = "prob" if sampling.post_sampling_probs else "logprob"

    def entry(token: int, logprob: float) -> Object:
        piece = service.piece(token)
        value = math.exp(logprob) if sampling.post_sampling_probs else logprob
        return {"id": token, "token": piece.decode(errors="replace"), "bytes": list(piece), key: value}

    return Listing(
        entry(token.id, token.logprob) | {f"top_{key}s": [entry(*each) for each in token.alternatives]}
        for token in tokens
        if token.logprob is not None
    )


class Tokenize(Body):
    content: Any = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False

    def answer(self, service: Service) -> Object:
        check_text_size("content", self.content)
        tokens = read_tokens(service, self.content, "content", self.add_special, self.parse_special)
        with_pieces = ({"id": token, "piece": _text_or_bytes(service.piece(token))} for token in tokens)
        return {"tokens": Listing(with_pieces if self.with_pieces else tokens, together=512)}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


class Detokenize(Body):
    tokens: list[Any] = []

    def answer(self, service: Service) -> Object:
        return {
            "content": spell(
                service, (service.model.vocabulary.check(each, "tokens") for each in self.tokens)
            )
        }
