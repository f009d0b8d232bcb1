"""Runs comparisons on a llama-server compatible URL, by the server's own timings and draft counters."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import pydantic

from spec.experiments.records import Count, Record, Seconds
from spec.experiments.results import Entrant, Reply, Setting
from spec.experiments.study.contest import WARM_UP, WARM_UP_TOKENS, Job
from spec.experiments.study.definition import Definition
from spec.experiments.study.workloads import Messages, digest
from spec.support.errors import SpecError, first_line

SERVER = "server"  # in place of a drafter's name and a controller's
MAX_REPLY_SECONDS = 3600
_CONNECT_SECONDS = 10
# Sent even if they are not set, so that a server's own defaults cannot differ.
_ALWAYS_SENT = ("temperature", "seed", "top_k", "top_p", "min_p", "repeat_penalty")

Answer = TypeVar("Answer", bound=Record)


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


class _Tokens(Record):
    tokens: list[int]


class _Properties(Record):
    model_path: str | None = None
    build_info: str | None = None
    total_slots: int | None = None
    chat_template: str = ""


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and httpx.URL(url).host and parts.port != 0
    except (ValueError, httpx.InvalidURL):
        valid = False
    if valid and (parts.username or parts.password or parts.query):
        raise SpecError(
            "a server's URL goes into the results, so it may hold no secret; use api_key_variable"
        )
    if not valid:
        raise SpecError(f"the server {url[:80]!r} is no URL; write it like http://127.0.0.1:8080")


def api_key(definition: Definition) -> str | None:
    if (name := definition.api_key_variable) is None:
        return None
    if not (key := os.environ.get(name, "").strip()) or not (key.isascii() and key.isprintable()):
        raise SpecError(f"the variable {name} holds no key; export the server's API key in it")
    return key


class _Client:
    def __init__(self, url: str, key: str | None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(MAX_REPLY_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
        )

    def ask(self, route: str, kind: type[Answer], body: dict[str, Any] | None = None) -> Answer:
        place = self.url + route
        try:
            response = self._http.request("GET" if body is None else "POST", place, json=body)
        except httpx.HTTPError as error:
            raise SpecError(
                f"no answer from {place} ({first_line(error)}); check that it is running"
            ) from error
        if response.status_code != 200:
            cure = (
                "set api_key_variable" if response.status_code in (401, 403) else "check the URL and its log"
            )
            raise SpecError(
                f"{place} answered {response.status_code} ({response.text[:200].strip()}); {cure}"
            )
        try:
            return kind.model_validate_json(response.content)
        except pydantic.ValidationError as error:
            lacking = ".".join(map(str, error.errors()[0]["loc"])) or "JSON"
            raise SpecError(f"{place} gave no valid {lacking}; name a llama-server compatible URL") from error


class ServerContest:
    def __init__(self, definition: Definition, setting: Setting, entrants: Sequence[Entrant]) -> None:
        self._definition, key = definition, api_key(definition)
        self._drafting = _Client(setting.target, key)
        self._plain = _Client(setting.plain_server, key) if setting.plain_server else self._drafting
        self.sources: dict[str, dict[str, Any]] = {}
        for client in {self._drafting, self._plain}:
            facts = client.ask("/props", _Properties)
            if facts.total_slots and facts.total_slots < setting.concurrency:
                raise SpecError(
                    f"{client.url} has {facts.total_slots} slots, too few for a concurrency of "
                    f"{setting.concurrency}; start it with -np {setting.concurrency}"
                )
            template = {"chat_template_sha256": digest(facts.chat_template)}
            self.sources[client.url] = facts.model_dump(exclude={"chat_template"}) | template
        sampling = definition.sampling_for(setting.temperature, 0).replace(max_tokens=WARM_UP_TOKENS)
        self.race([None, *entrants], [Job(self.encode(self.render(WARM_UP)), sampling)])

    def render(self, messages: Messages) -> str:
        body = {"messages": messages, "chat_template_kwargs": self._definition.chat_template_kwargs}
        return self._drafting.ask("/apply-template", _Rendered, body).prompt

    def encode(self, text: str) -> list[int]:
        tokens = self._drafting.ask("/tokenize", _Tokens, {"content": text, "add_special": True}).tokens
        # The template may have written the first token that the server adds.
        return tokens[1:] if tokens[:1] == tokens[1:2] else tokens

    def _complete(self, entrant: Entrant | None, job: Job) -> _Completion:
        body = {name: getattr(job.sampling, name) for name in (*_ALWAYS_SENT, *self._definition.sampling)}
        body |= {"prompt": job.prompt, "n_predict": job.sampling.max_tokens}
        body |= {"cache_prompt": False, "return_tokens": True}
        rival = self._definition.plain_is_rival
        if (depth := entrant.depth if entrant else None if rival else 0) is not None:
            body["speculative.n_max"] = depth
        answer = (self._drafting if entrant else self._plain).ask("/completion", _Completion, body)
        if not entrant and not rival and answer.timings.draft_n:
            raise SpecError(
                f"{self._plain.url} drafts even when a request says not to; "
                "start a second server without speculation, and name it as plain_server"
            )
        if entrant and depth and answer.timings.draft_n_accepted > depth * (_rounds(answer.timings) + 1):
            raise SpecError(f"{self._drafting.url} ignores a request's depth; leave out grid.depth")
        return answer

    def race(self, order: Sequence[Entrant | None], wave: Sequence[Job]) -> list[list[Reply]]:
        replies = []
        for entrant in order:
            start, pool = time.perf_counter(), ThreadPoolExecutor(len(wave))
            try:
                answers = list(pool.map(self._complete, [entrant] * len(wave), wave))
            finally:
                pool.shutdown(wait=False)
            share = (time.perf_counter() - start) / len(wave)
            replies.append([_reply(answer, job, share) for answer, job in zip(answers, wave, strict=True)])
        return replies

    def margin(self, text: Sequence[int]) -> float | None:
        body = {"prompt": list(text), "n_predict": 1, "n_probs": 2, "temperature": 0, "cache_prompt": False}
        try:
            steps = self._plain.ask("/completion", _Completion, body).completion_probabilities
            best, second = (float(each["logprob"]) for each in steps[0]["top_logprobs"])
        except (LookupError, TypeError, ValueError):
            return None
        return best - second


def _rounds(timings: _Timings) -> int:
    """Each round gives one token of the target's own."""
    derived = max(timings.predicted_n - 1 - timings.draft_n_accepted, int(timings.predicted_n > 1))
    return derived if timings.rounds is None else timings.rounds


def _reply(answer: _Completion, job: Job, busy_seconds: float) -> Reply:
    timings = answer.timings
    return Reply(
        text=answer.content,
        ids=answer.tokens,
        tokens=timings.predicted_n,
        finish_reason="length" if answer.stop_type == "limit" or answer.stopped_limit else "stop",
        prompt_tokens=len(job.prompt),
        first_token_seconds=timings.prompt_ms / 1e3,
        decode_seconds=timings.predicted_ms / 1e3,
        busy_seconds=busy_seconds,
        rounds=_rounds(timings),
        drafted=timings.draft_n,
        accepted=timings.draft_n_accepted,
    )
