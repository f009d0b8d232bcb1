"""OpenAI's `/v1/completions`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from spec.engine.generation import Token
from spec.server.bodies import Integer, Object
from spec.server.errors import unsupported
from spec.server.generating import Generating
from spec.server.pacing import Listing
from spec.server.protocols.openai_common import ChoicesWriter, StreamOptions
from spec.server.protocols.tokens import probabilities, read_prompts, spell
from spec.server.replies import Event, Writer
from spec.server.service import Service
from spec.server.worker import Task


class TextCompletion(Generating):
    prompt: Any
    echo: bool = False
    logprobs: Integer | None = None
    stream_options: StreamOptions = StreamOptions()

    def answer(self, service: Service) -> Writer:
        sampling = self.sampling(service, **({} if self.logprobs is None else {"logprobs": self.logprobs}))
        if self.echo and sampling.logprobs is not None:
            raise unsupported("the prompt's own log-probabilities", "leave out echo or logprobs")
        writer = _Writer(service, self, self.tasks(service, read_prompts(service, self.prompt), sampling))
        writer.include_usage = self.stream_options.include_usage
        return writer


class _Writer(ChoicesWriter):
    body: TextCompletion
    id_prefix = "cmpl-"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._offsets = [0] * len(self.tasks)

    def _echo(self, task: Task) -> str:
        return spell(self.service, task.generation.request.prompt) if self.body.echo else ""

    def _choice(self, task: Task, tokens: Sequence[Token], lead: str = "") -> Object:
        *offsets, self._offsets[task.index] = itertools.accumulate(
            (len(token.text) for token in tokens), initial=self._offsets[task.index]
        )
        logprobs = None
        if steps := probabilities(self.service, task, tokens):
            # llama-server's clients read `content`, and OpenAI's the other four.
            logprobs = {
                "content": steps,
                "tokens": [spell(self.service, [token.id]) for token in tokens],
                "token_logprobs": [token.logprob for token in tokens],
                "top_logprobs": Listing(
                    {spell(self.service, [t]): p for t, p in each.alternatives[::-1]} for each in tokens
                ),
                "text_offset": offsets,
            }
        return {"text": lead + "".join(token.text for token in tokens), "logprobs": logprobs}

    def whole(self) -> Object:
        choices = []
        for task in self.tasks:
            generation = task.generation
            choice = self._choice(task, generation.tokens, self._echo(task))
            sources = (
                {"sources": [token.source for token in generation.tokens]} if self.body.return_sources else {}
            )
            choices.append(
                {"index": task.index, **choice, "finish_reason": generation.finish_reason, **sources}
            )
        return self.summary(choices)

    def prompt_progress(self, task: Task, extras: Object) -> Iterator[Event]:
        yield self.chunk(task, self._choice(task, [])) | extras

    def begin(self, task: Task) -> Iterator[Event]:
        if self.body.echo:
            yield self.chunk(task, self._choice(task, [], self._echo(task)))

    def token(self, task: Task, token: Token, extras: Object) -> Iterator[Event]:
        yield self.chunk(task, self._choice(task, [token])) | extras

    def finish(self, task: Task) -> Iterator[Event]:
        yield self.chunk(task, self._choice(task, []), task.generation.finish_reason)
