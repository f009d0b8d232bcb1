"""Runs a request's tasks, and sends what a writer makes of them. A client that leaves cancels them."""

import asyncio
import contextlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from spec.engine.generation import Token
from spec.server.bodies import Object
from spec.server.errors import describe_error
from spec.server.generating import Generating
from spec.server.service import Service
from spec.server.worker import Progress, Task

# Proxies and clients give up on a silent connection, and a long prompt is silent.
_PING_SECONDS = 15
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}

Event = Object | str


def to_json(value: Any) -> str:
    # Escaped to ASCII, because some clients split a stream at Unicode's other line breaks too.
    return json.dumps(value, separators=(",", ":"))


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


class Writer(ABC):
    """Writes one request's replies in one protocol: whole, or as events."""

    named_events = False

    def __init__(self, service: Service, body: Generating, tasks: Sequence[Task]) -> None:
        self.service, self.body, self.tasks = service, body, tasks

    @abstractmethod
    def whole(self) -> Any: ...

    def begin(self, task: Task) -> Iterable[Event]:
        """The task's prompt has been read."""
        return ()

    @abstractmethod
    def token(self, task: Task, token: Token, extras: Object) -> Iterable[Event]:
        """`extras` are the fields that the request asked to have on every token."""

    @abstractmethod
    def finish(self, task: Task) -> Iterable[Event]: ...

    def end(self) -> Iterable[Event]:
        return ()

    def prompt_progress(self, task: Task, extras: Object) -> Iterable[Event]:
        return ()

    def error(self, details: Object) -> Event:
        return {"error": details}

    def frame(self, event: Event) -> str:
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if self.named_events else "") + f"data: {to_json(event)}\n\n"

    def events(self, task: Task, before: Progress, now: Progress) -> Iterator[Event]:
        prompt_size, timings = len(task.generation.request.prompt), now.timings
        if self.body.return_progress and now.read > before.read:
            reading = {"total": prompt_size, "cache": timings["cache_n"], "processed": now.read}
            yield from self.prompt_progress(
                task, {"prompt_progress": reading | {"time_ms": round(timings["prompt_ms"])}}
            )
        if now.read == prompt_size > before.read:
            yield from self.begin(task)
        for token in task.generation.tokens[before.tokens : now.tokens]:
            extras: Object = {"timings": timings} if self.body.timings_per_token else {}
            yield from self.token(
                task, token, extras | ({"source": token.source} if self.body.return_sources else {})
            )
        if now.finished and not before.finished:
            yield from self.finish(task)


class Reply(Response):
    """Nothing is sent until there is something to say, so that an early error gets its own status."""

    def __init__(self, writer: Writer) -> None:
        super().__init__()
        self._writer = writer
        self._changed = asyncio.Event()
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer, loop = self._writer, asyncio.get_running_loop()
        del self.headers["content-length"]

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop may have closed
                loop.call_soon_threadsafe(self._changed.set)

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        for task in writer.tasks:
            task.on_finish = wake
            if writer.body.stream:
                task.on_progress = wake
        writer.service.worker.submit(writer.tasks)
        sending = asyncio.create_task(
            self._stream(send) if writer.body.stream else self._whole(scope, receive, send)
        )
        watching = asyncio.create_task(disconnect())
        try:
            await asyncio.wait([sending, watching], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        finally:
            for task in writer.tasks:
                task.generation.cancel()
            sending.cancel()
            watching.cancel()

    async def _next_progress(self, timeout: float | None = None) -> list[Progress]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()
        self._changed.clear()
        progress = [task.progress for task in self._writer.tasks]
        for task in self._writer.tasks:
            if task.generation.error:
                raise task.generation.error
        return progress

    async def _whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not all(each.finished for each in await self._next_progress()):
            pass
        await json_response(self._writer.whole(), headers=self.headers)(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        writer, clock = self._writer, asyncio.get_running_loop().time
        sent, finished, last_write = [Progress({})] * len(writer.tasks), False, clock()
        while not finished:
            try:
                progress = await self._next_progress(_PING_SECONDS)
                events = [
                    event
                    for step in zip(writer.tasks, sent, progress, strict=True)
                    for event in writer.events(*step)
                ]
                sent, finished = progress, all(each.finished for each in progress)
                events += writer.end() if finished else ()
            except Exception as error:
                if not self._streaming:
                    raise
                events, finished = [writer.error(describe_error(error))], True
            if events or finished or clock() - last_write >= _PING_SECONDS:
                # One write for each round.
                await self._write(send, "".join(map(writer.frame, events)) or ": ping\n\n", finished)
                last_write = clock()

    async def _write(self, send: Send, text: str, last: bool) -> None:
        if not self._streaming:
            self._streaming = True
            self.headers.update(_STREAM_HEADERS)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": text.encode(), "more_body": not last})
