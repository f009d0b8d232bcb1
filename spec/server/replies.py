"""Runs a request's tasks, and sends what a writer makes of them. A client that leaves cancels them."""

import asyncio
import contextlib
import itertools
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from spec.engine.generation import Token
from spec.server.bodies import Object
from spec.server.errors import describe_error
from spec.server.generating import Generating
from spec.server.pacing import json_pieces, paced, to_json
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


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


async def large_json_response(
    service: Service, value: Any, headers: Mapping[str, str] | None = None
) -> Response:
    """The `value` may hold listings."""
    pieces = [piece async for piece in paced(json_pieces(value), service.worker.is_busy)]
    return Response(b"".join(pieces), 200, headers, "application/json")


class Answer(NamedTuple):
    """Tasks, and what to send once they are done."""

    service: Service
    tasks: Sequence[Task]
    whole: Callable[[], Any]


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

    def frame(self, event: Event) -> Iterator[str]:
        yield f"event: {event['type']}\ndata: " if self.named_events and isinstance(event, dict) else "data: "
        yield from [event] if isinstance(event, str) else json_pieces(event)
        yield "\n\n"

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

    def __init__(self, writer: Writer | Answer) -> None:
        super().__init__()
        self._writer = writer
        self._changed = asyncio.Event()
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer, loop = self._writer, asyncio.get_running_loop()
        streamer = writer if isinstance(writer, Writer) and writer.body.stream else None
        del self.headers["content-length"]

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop may have closed
                loop.call_soon_threadsafe(self._changed.set)

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        for task in writer.tasks:
            task.on_finish = wake
            if streamer:
                task.on_progress = wake
        writer.service.worker.submit(writer.tasks)
        sending = asyncio.create_task(
            self._stream(streamer, send) if streamer else self._whole(scope, receive, send)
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
        response = await large_json_response(self._writer.service, self._writer.whole(), self.headers)
        await response(scope, receive, send)

    async def _stream(self, writer: Writer, send: Send) -> None:
        clock = asyncio.get_running_loop().time
        sent, finished, last_write = [Progress({})] * len(writer.tasks), False, clock()
        while not finished:
            unsent = b""  # a turn may end within an event, which an error must not follow
            try:
                progress = await self._next_progress(_PING_SECONDS)
                steps = (writer.events(*step) for step in zip(writer.tasks, sent, progress, strict=True))
                sent, finished = progress, all(each.finished for each in progress)
                events = itertools.chain(*steps, writer.end() if finished else ())
                pieces = (piece for event in events for piece in writer.frame(event))
                # Mostly one write for each round.
                async for data in paced(pieces, writer.service.worker.is_busy):
                    whole, gap, unsent = (unsent + data).rpartition(b"\n\n")
                    if gap or clock() - last_write >= _PING_SECONDS:
                        await self._write(send, whole + gap or b": ping\n\n")
                        last_write = clock()
            except Exception as error:
                if not self._streaming:
                    raise
                await self._write(send, "".join(writer.frame(writer.error(describe_error(error)))).encode())
                break
        await self._write(send, b"", last=True)

    async def _write(self, send: Send, data: bytes, last: bool = False) -> None:
        if not self._streaming:
            self._streaming = True
            self.headers.update(_STREAM_HEADERS)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": data, "more_body": not last})
