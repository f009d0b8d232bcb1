"""What the clients of other programs' servers share."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx
import pydantic

from spec.experiments.records import Record
from spec.experiments.results import Reply
from spec.experiments.study.contest import Job
from spec.experiments.study.definition import Definition
from spec.experiments.study.workloads import Messages
from spec.support.errors import SpecError, first_line

MAX_REPLY_SECONDS = 3600
_CONNECT_SECONDS = 10
# Sent even if they are not set, so that a server's own defaults cannot differ.
_ALWAYS_SENT = ("temperature", "seed", "top_k", "top_p", "min_p", "repeat_penalty")

Answer = TypeVar("Answer", bound=Record)


class RefusedError(SpecError):
    """The server is there, but did not give what was asked for."""


class Tokens(Record):
    tokens: list[int]


def base_url(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


class Connection:
    def __init__(self, url: str, key: str | None) -> None:
        self.url = base_url(url)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(MAX_REPLY_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
        )

    @contextlib.contextmanager
    def opened(self, route: str, body: dict[str, Any] | None = None) -> Iterator[httpx.Response]:
        place = self.url + route
        try:
            with self._http.stream("GET" if body is None else "POST", place, json=body) as response:
                if (status := response.status_code) != 200:
                    cure = "set api_key_variable" if status in (401, 403) else "check the URL and its log"
                    text = response.read().decode(errors="replace")[:200].strip()
                    raise RefusedError(f"{place} answered {status} ({text}); {cure}")
                yield response
        except httpx.HTTPError as error:
            raise SpecError(
                f"no answer from {place} ({first_line(error)}); check that it is running"
            ) from error

    def parsed(self, route: str, kind: type[Answer], text: str | bytes) -> Answer:
        try:
            return kind.model_validate_json(text)
        except pydantic.ValidationError as error:
            lacking = ".".join(map(str, error.errors()[0]["loc"])) or "JSON"
            raise RefusedError(
                f"{self.url}{route} gave no valid {lacking}; "
                "name a llama-server compatible URL, vLLM's or SGLang's"
            ) from error

    def ask(self, route: str, kind: type[Answer], body: dict[str, Any] | None = None) -> Answer:
        with self.opened(route, body) as response:
            return self.parsed(route, kind, response.read())


class Server(ABC):
    facts: dict[str, Any]  # what it serves
    sets_depth = False  # a request may cap its drafts, or turn them off
    slots: int | None = None

    def __init__(self, connection: Connection, definition: Definition) -> None:
        self.url, self._connection, self._definition = connection.url, connection, definition

    @abstractmethod
    def render(self, messages: Messages) -> str: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def _complete(self, job: Job, depth: int | None) -> Reply: ...

    def margin(self, text: Sequence[int]) -> float | None:
        return None

    def _sampling(self, job: Job) -> dict[str, Any]:
        return {name: getattr(job.sampling, name) for name in (*_ALWAYS_SENT, *self._definition.sampling)}

    def run(self, wave: Sequence[Job], depth: int | None, at_once: int) -> list[Reply]:
        """A request that finds `at_once` others under way waits here, and that counts as its wait."""
        start, pool = time.perf_counter(), ThreadPoolExecutor(at_once)

        def timed(job: Job) -> Reply:
            time.sleep(max(start + (job.arrival or 0) - time.perf_counter(), 0))
            reply = self._complete(job, depth)
            waited = job.waited(time.perf_counter() - start, reply.first_token_seconds + reply.decode_seconds)
            return reply.model_copy(update={"waited_seconds": waited})

        try:
            replies = list(pool.map(timed, wave))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        share = (time.perf_counter() - start) / len(wave)
        return [reply.model_copy(update={"busy_seconds": share}) for reply in replies]


def derived_rounds(tokens: int, accepted: int) -> int:
    """Each round gives one token of the target's own."""
    return max(tokens - 1 - accepted, int(tokens > 1))
