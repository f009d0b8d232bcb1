"""What OpenAI's two completion formats share."""

import time
from collections.abc import Iterator
from typing import Any

from spec.server.bodies import Fields, Object
from spec.server.replies import Event, Writer, new_id
from spec.server.worker import Task


class StreamOptions(Fields):
    include_usage: bool = False


class ChoicesWriter(Writer):
    id_prefix = "chatcmpl-"
    whole_object = chunk_object = "text_completion"
    include_usage = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._identity = {
            "id": new_id(self.id_prefix),
            "created": int(time.time()),
            "model": self.service.alias,
        }

    def _report(self, task: Task) -> Object:
        asked = {"speculation": task.progress.speculation} if self.body.return_sources else {}
        return task.progress.report | asked

    def chunk(self, task: Task, choice: Object, finish_reason: str | None = None) -> Object:
        choices = [{"index": task.index, **choice, "finish_reason": finish_reason}]
        report = self._report(task) if finish_reason else {}
        return self._identity | {"object": self.chunk_object, "choices": choices, **report}

    def summary(self, choices: list[Object]) -> Object:
        # A prompt counts once, however many choices it has.
        firsts = [task.generation for task in self.tasks if task.generation.request.choice == 0]
        prompt = sum(len(generation.request.prompt) for generation in firsts)
        reply = sum(len(task.generation.tokens) for task in self.tasks)
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": reply,
            "total_tokens": prompt + reply,
            "prompt_tokens_details": {"cached_tokens": sum(each.statistics.cached_tokens for each in firsts)},
        }
        kind = self.chunk_object if self.body.stream else self.whole_object
        return self._identity | {
            "object": kind,
            "choices": choices,
            "usage": usage,
            **self._report(self.tasks[0]),
        }

    def end(self) -> Iterator[Event]:
        if self.include_usage:
            yield self.summary([])
        yield "[DONE]"
