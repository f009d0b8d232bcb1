"""Runs comparisons on servers."""

import os
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx

from spec.experiments.records import Record
from spec.experiments.results import Entrant, Reply, Setting
from spec.experiments.study.contest import WARM_UP, WARM_UP_TOKENS, Job
from spec.experiments.study.definition import Definition
from spec.experiments.study.llama_server import LlamaServer
from spec.experiments.study.openai_servers import OPENAI_SERVERS, ServedModel
from spec.experiments.study.server_client import Connection, RefusedError, Server
from spec.experiments.study.workloads import Messages
from spec.support.errors import SpecError

SERVER = "server"  # in place of a drafter's name and a controller's
_SECOND_SERVER = "start a second server without speculation, and name it as plain_server"


class _Models(Record):
    data: list[ServedModel]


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


def _connect(definition: Definition, url: str) -> Server:
    """vLLM and SGLang name themselves as their models' owner."""
    connection = Connection(url, api_key(definition))
    try:
        models = connection.ask("/v1/models", _Models).data
    except RefusedError:
        models = []  # a llama-server compatible one need not have the route
    if models and (kind := OPENAI_SERVERS.get(models[0].owned_by)):
        return kind(connection, definition, models[0])
    return LlamaServer(connection, definition)


def server_facts(definition: Definition, url: str) -> dict[str, Any]:
    return _connect(definition, url).facts


class ServerContest:
    def __init__(self, definition: Definition, setting: Setting, entrants: Sequence[Entrant]) -> None:
        self._is_rival, self._at_once = bool(definition.plain_is_rival), setting.concurrency
        self._drafting = _connect(definition, setting.target)
        self._plain = _connect(definition, setting.plain_server) if setting.plain_server else self._drafting
        self.sources = {server.url: server.facts for server in (self._drafting, self._plain)}
        self._check(setting, entrants)
        # Only that kind is sent tokens, so they must be its own.
        self._reader = self._drafting if isinstance(self._drafting, LlamaServer) else self._plain
        sampling = definition.sampling_for(setting.temperature, 0).replace(max_tokens=WARM_UP_TOKENS)
        self.race([None, *entrants], [Job(self.encode(self.render(WARM_UP)), sampling, WARM_UP)])

    def _check(self, setting: Setting, entrants: Sequence[Entrant]) -> None:
        for server in (self._drafting, self._plain):
            if server.slots and server.slots < setting.concurrency and not setting.rate:
                raise SpecError(
                    f"{server.url} has {server.slots} slots, too few for a concurrency of "
                    f"{setting.concurrency}; start it with -np {setting.concurrency}"
                )
        if not self._drafting.sets_depth:
            if any(each.depth for each in entrants):
                raise SpecError(f"{self._drafting.url} was started with its depth; leave out grid.depth")
            if not setting.plain_server:
                raise SpecError(
                    f"a request cannot turn off the drafts of {self._drafting.url}; {_SECOND_SERVER}"
                )

    def render(self, messages: Messages) -> str:
        return self._reader.render(messages)

    def encode(self, text: str) -> list[int]:
        return self._reader.encode(text)

    def _run(self, entrant: Entrant | None, wave: Sequence[Job]) -> list[Reply]:
        if entrant:
            return self._drafting.run(wave, entrant.depth, self._at_once)
        replies = self._plain.run(wave, None if self._is_rival else 0, self._at_once)
        if not self._is_rival and any(reply.drafted for reply in replies):
            raise SpecError(f"{self._plain.url} drafts even when a request says not to; {_SECOND_SERVER}")
        return replies

    def race(self, order: Sequence[Entrant | None], wave: Sequence[Job]) -> list[list[Reply]]:
        return [self._run(entrant, wave) for entrant in order]

    def margins(self, text: Sequence[int], lengths: Collection[int]) -> dict[int, float | None]:
        return {length: self._plain.margin(text[:length]) for length in lengths}
