"""A llama-server compatible URL, which gives its own timings and draft counters."""

from collections.abc import Sequence
from typing import Any

from spec.experiments.records import Count, Record, Seconds
from spec.experiments.results import Reply
from spec.experiments.study.contest import Job
from spec.experiments.study.definition import Definition
from spec.experiments.study.server_client import Connection, Server, Tokens, derived_rounds
from spec.experiments.study.workloads import Messages, digest
from spec.support.errors import SpecError


class _Timings(Record):
    prompt_ms: Seconds
    predicted_ms: Seconds
    predicted_n: Count
    draft_n: Count = 0
    draft_n_accepted: Count = 0
    rounds: Count | None = None


class _Completion(Record):
    content: str
    tokens: list[int] = []
    stop_type: str = ""
    stopped_limit: bool = False  # before there was a stop_type
    timings: _Timings
    completion_probabilities: list[dict[str, Any]] = []


class _Rendered(Record):
    prompt: str


class _Properties(Record):
    model_path: str | None = None
    build_info: str | None = None
    total_slots: int | None = None
    chat_template: str = ""


class LlamaServer(Server):
    sets_depth = True

    def __init__(self, connection: Connection, definition: Definition) -> None:
        super().__init__(connection, definition)
        found = connection.ask("/props", _Properties)
        self.slots, template = found.total_slots, {"chat_template_sha256": digest(found.chat_template)}
        self.facts = found.model_dump(exclude={"chat_template"}) | template

    def render(self, messages: Messages) -> str:
        body = {"messages": messages, "chat_template_kwargs": self._definition.chat_template_kwargs}
        return self._connection.ask("/apply-template", _Rendered, body).prompt

    def encode(self, text: str) -> list[int]:
        tokens = self._connection.ask("/tokenize", Tokens, {"content": text, "add_special": True}).tokens
        # The template may have written the first token that the server adds.
        return tokens[1:] if tokens[:1] == tokens[1:2] else tokens

    def _complete(self, job: Job, depth: int | None) -> Reply:
        body = self._sampling(job) | {"prompt": job.prompt, "n_predict": job.sampling.max_tokens}
        body |= {"cache_prompt": False, "return_tokens": True}
        if depth is not None:
            body["speculative.n_max"] = depth
        answer = self._connection.ask("/completion", _Completion, body)
        timings = answer.timings
        rounds = timings.rounds or derived_rounds(timings.predicted_n, timings.draft_n_accepted)
        if depth and timings.draft_n_accepted > depth * (rounds + 1):
            raise SpecError(f"{self.url} ignores a request's depth; leave out grid.depth")
        return Reply(
            text=answer.content,
            ids=answer.tokens,
            tokens=timings.predicted_n,
            finish_reason="length" if answer.stop_type == "limit" or answer.stopped_limit else "stop",
            prompt_tokens=len(job.prompt),
            first_token_seconds=timings.prompt_ms / 1e3,
            decode_seconds=timings.predicted_ms / 1e3,
            busy_seconds=0,
            rounds=rounds,
            drafted=timings.draft_n,
            accepted=timings.draft_n_accepted,
        )

    def margin(self, text: Sequence[int]) -> float | None:
        body = {"prompt": list(text), "n_predict": 1, "n_probs": 2, "temperature": 0, "cache_prompt": False}
        try:
            steps = self._connection.ask("/completion", _Completion, body).completion_probabilities
            best, second = (float(each["logprob"]) for each in steps[0]["top_logprobs"])
        except (LookupError, TypeError, ValueError):
            return None
        return best - second
