"""llama-server's own `/completion`."""

from collections.abc import Iterator
from typing import Any

from spec.engine.generation import Token
from spec.server.bodies import Object
from spec.server.generating import Generating, request_fields
from spec.server.protocols.tokens import probabilities, read_prompts, spell
from spec.server.replies import Event, Writer
from spec.server.service import Service
from spec.server.worker import Task


class Completion(Generating):
    prompt: Any
    return_tokens: bool = False
    response_fields: list[str] = []

    def answer(self, service: Service) -> Writer:
        return CompletionWriter(
            service, self, self.tasks(service, read_prompts(service, self.prompt), self.sampling(service))
        )


class CompletionWriter(Writer):
    body: Completion

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sent = [0] * len(self.tasks)

    def _partial(self, task: Task, tokens: list[Token], count: int) -> Object:
        generation = task.generation
        result = {
            "index": task.index,
            "content": "".join(token.text for token in tokens),
            "tokens": [token.id for token in tokens] if self.body.stream or self.body.return_tokens else [],
            "id_slot": generation.slot,
            "stop": False,
            "tokens_predicted": count,
            "tokens_evaluated": len(generation.request.prompt),
        }
        if steps := probabilities(self.service, task, tokens):
            result["completion_probabilities"] = steps
        return result

    def _final(self, task: Task, tokens: list[Token]) -> Object:
        generation, prompt = task.generation, task.generation.request.prompt
        ending = (
            "limit" if generation.finish_reason == "length" else "word" if generation.stop_string else "eos"
        )
        result = self._partial(task, tokens, len(generation.tokens)) | {
            "stop": True,
            "model": self.service.alias,
            "generation_settings": request_fields(self.service, generation.request)
            | {"seed": generation.sampler.seed},
            "prompt": spell(self.service, prompt),
            "has_new_line": "\n" in generation.text,
            "truncated": generation.truncated,
            "stop_type": ending,
            "stopping_word": generation.stop_string or "",
            "tokens_cached": len(prompt) + max(len(generation.tokens) - 1, 0) - generation.dropped,
            **task.progress.report,
        }
        if self.body.return_sources:
            result["sources"] = [token.source for token in tokens]
        return dict(_selected(result, self.body.response_fields)) if self.body.response_fields else result

    def whole(self) -> Any:
        results = [self._final(task, task.generation.tokens) for task in self.tasks]
        return results if len(results) > 1 else results[0]

    def prompt_progress(self, task: Task, extras: Object) -> Iterator[Event]:
        yield self._partial(task, [], 0) | extras

    def token(self, task: Task, token: Token, extras: Object) -> Iterator[Event]:
        self._sent[task.index] += 1
        yield self._partial(task, [token], self._sent[task.index]) | extras

    def finish(self, task: Task) -> Iterator[Event]:
        yield self._final(task, [])


def _selected(result: Object, paths: list[str]) -> Iterator[tuple[str, Any]]:
    """Paths are like `generation_settings/seed`."""
    for path in dict.fromkeys(paths):
        value: Any = result
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            yield path, value
