"""Prompts, tokens and their probabilities, as the completion routes and the tokenizer routes write them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from spec.engine.generation import Token
from spec.engine.prompts import encode_text
from spec.server.bodies import Body, Object, check_text_size
from spec.server.service import Service
from spec.server.settings import MAX_REPLIES
from spec.server.worker import Task
from spec.support.errors import SettingError


def _mixed(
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


def read_prompts(service: Service, prompt: Any) -> list[list[int]]:
    """A list that holds an id is one prompt. Any other list is several."""
    check_text_size("prompt", prompt)
    several = isinstance(prompt, list) and prompt and all(isinstance(each, str | list) for each in prompt)
    if several and len(prompt) > MAX_REPLIES:
        raise SettingError("prompt", f"holds over {MAX_REPLIES} prompts; split the request")
    return [_mixed(service, each, "prompt", add_bos=True) for each in (prompt if several else [prompt])]


def spell(service: Service, tokens: Iterable[int]) -> str:
    pieces = (service.model.vocabulary.piece(token, special=True) for token in tokens)
    return b"".join(pieces).decode(errors="replace")


def probabilities(service: Service, task: Task, tokens: Sequence[Token]) -> list[Object]:
    after = task.generation.request.sampling.post_sampling_probs
    key = "prob" if after else "logprob"

    def entry(token: int, logprob: float) -> Object:
        piece = service.model.vocabulary.piece(token, special=True)
        value = math.exp(logprob) if after else logprob
        return {"id": token, "token": piece.decode(errors="replace"), "bytes": list(piece), key: value}

    return [
        entry(token.id, token.logprob) | {f"top_{key}s": [entry(*each) for each in token.alternatives]}
        for token in tokens
        if token.logprob is not None
    ]


class Tokenize(Body):
    content: Any = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False

    def answer(self, service: Service) -> Object:
        check_text_size("content", self.content)
        tokens = _mixed(service, self.content, "content", self.add_special, self.parse_special)
        if not self.with_pieces:
            return {"tokens": tokens}
        pieces = (service.model.vocabulary.piece(token, special=True) for token in tokens)
        return {
            "tokens": [{"id": t, "piece": _text_or_bytes(p)} for t, p in zip(tokens, pieces, strict=True)]
        }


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
