"""The routes, and what every request goes through: the key, the limits and the form of errors."""

import asyncio
import hashlib
import hmac
import itertools
import logging
import urllib.parse
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from spec.server import status
from spec.server.errors import HttpError, describe_error, unsupported
from spec.server.generating import Generating
from spec.server.pacing import to_json
from spec.server.page_files import PAGE_HEADERS, PageFile, page_files
from spec.server.protocols.anthropic import CountTokens, Messages
from spec.server.protocols.chat import ApplyTemplate, ChatCompletion
from spec.server.protocols.completions import TextCompletion
from spec.server.protocols.embeddings import Embedding, OpenAiEmbedding
from spec.server.protocols.infill import Infill
from spec.server.protocols.native import Completion
from spec.server.protocols.responses import Responses
from spec.server.protocols.tokens import Detokenize, Tokenize
from spec.server.replies import Answer, Reply, Writer, json_response, large_json_response
from spec.server.service import Service
from spec.server.settings import MAX_BODY_BYTES, ServerSettings
from spec.server.slot_actions import act_on_slot

log = logging.getLogger(__name__)

IGNORED_HEADER = "x-spec-ignored"
_MOST_IGNORED = 32

_POSTS: dict[Any, tuple[str, ...]] = {
    Completion: ("/completion", "/completions"),
    TextCompletion: ("/v1/completions",),
    ChatCompletion: ("/v1/chat/completions", "/chat/completions"),
    Messages: ("/v1/messages",),
    Responses: ("/v1/responses", "/responses"),
    Infill: ("/infill",),
    Embedding: ("/embedding", "/embeddings"),
    OpenAiEmbedding: ("/v1/embeddings",),
    CountTokens: ("/v1/messages/count_tokens",),
    ApplyTemplate: ("/apply-template",),
    Tokenize: ("/tokenize",),
    Detokenize: ("/detokenize",),
}
_POST_ONLY = (*_POSTS[Infill], *_POSTS[Embedding], *_POSTS[OpenAiEmbedding])  # GET gives 501, and not 405
_LACKING = {
    "reranking": ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking"),
    "LoRA adapters": ("/lora-adapters",),
    "transcription": ("/v1/audio/transcriptions",),
}

Handler = Callable[[Request], Awaitable[Response]]


def _digest(key: str, encoding: str = "utf-8") -> bytes:
    """Digests are compared, so that the time taken does not reveal a key's length either."""
    return hashlib.sha256(key.encode(encoding, "surrogateescape")).digest()


def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        what = f"{request.method} {request.scope['path'][:100]}"
        error = HttpError(error.status_code, f"there is no route {what}; check the method and the path")
    details = describe_error(error)
    level = logging.WARNING if request.method == "POST" else logging.DEBUG
    log.log(level, "%s gave %d: %s", request.scope["path"][:100], details["code"], details["message"])
    if "n_ctx" in details and request.headers.get("originator", "").startswith("codex"):
        # Codex compacts only after a stream that fails with this code.
        failure = {
            "status": "failed",
            "error": {"code": "context_length_exceeded", "message": details["message"]},
        }
        event = to_json({"type": "response.failed", "sequence_number": 0, "response": failure})
        return Response(f"event: response.failed\ndata: {event}\n\n", media_type="text/event-stream")
    kind = {"type": "error"} if "/v1/messages" in request.scope["path"] else {}
    headers = {"retry-after": "1"} if details["code"] == 503 else None
    return json_response({**kind, "error": details}, details["code"], headers)


@dataclass(frozen=True)
class _Endpoint:
    """Errors can come from the handler, or from a reply until it has sent something."""

    handle: Handler
    check_access: Callable[[Request], None] | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if self.check_access:
                self.check_access(request)
            await (await self.handle(request))(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await _error_response(request, error)(scope, receive, send)


class Application:
    """It answers 503 until `service` is set."""

    def __init__(self, settings: ServerSettings) -> None:
        self.service: Service | None = None
        self._settings = settings
        self._keys = [_digest(key) for key in settings.api_keys]
        self._reported: set[str] = set()

    def asgi(self) -> ASGIApp:
        def routes(
            paths: Iterable[str], methods: list[str], handle: Handler, public: bool = False
        ) -> list[Route]:
            endpoint = _Endpoint(handle, None if public else self._check_key)
            return [Route(self._settings.api_prefix + path, endpoint, methods=methods) for path in paths]

        table = [
            routes(["/health", "/v1/health"], ["GET"], self._reporter(status.health), public=True),
            routes(["/models", "/v1/models"], ["GET"], self._reporter(status.models), public=True),
            routes(["/props"], ["GET"], self._reporter(status.props)),
            routes(["/props"], ["POST"], _refuser("changing properties")),
            routes(["/metrics"], ["GET"], self._reporter(status.metrics)),
            routes(["/slots"], ["GET"], self._slots),
            routes(["/slots/{id}"], ["POST"], self._slot_action),
            *(routes(paths, ["POST"], self._answerer(body)) for body, paths in _POSTS.items()),
            routes(_POST_ONLY, ["GET"], _refuser("GET on this route", "use POST")),
            *(routes(paths, ["GET", "POST"], _refuser(what)) for what, paths in _LACKING.items()),
            *(
                routes([path], ["GET"], _file(file), public=True)
                for path, file in (page_files() if self._settings.page else {}).items()
            ),
        ]
        app = Starlette(
            routes=[*itertools.chain(*table)], exception_handlers={HTTPException: _error_response}
        )
        return CORSMiddleware(
            app,
            allow_origins=self._settings.cors_origins,
            allow_methods=self._settings.cors_methods,
            allow_headers=self._settings.cors_headers,
            allow_credentials=self._settings.cors_credentials,
            expose_headers=[IGNORED_HEADER],
        )

    def _check_key(self, request: Request) -> None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = [
            bearer.strip() if scheme.lower() == "bearer" else scheme,
            request.headers.get("x-api-key", ""),
        ]
        matches = [
            str(index)
            for each in offered
            for index, key in enumerate(self._keys)
            if hmac.compare_digest(_digest(each, "latin-1"), key)
        ]
        if self._keys and not matches:
            raise HttpError(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`")
        request.state.owner = matches[0] if matches and not self._settings.share_ngrams else ""

    def _ready(self) -> Service:
        if self.service is None:
            raise HttpError(503, "Loading model")
        return self.service

    async def _body(self, request: Request) -> bytes:
        too_large = HttpError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB; send less")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        data = bytearray()
        try:
            async with asyncio.timeout(self._settings.timeout):
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > MAX_BODY_BYTES:
                        raise too_large
        except TimeoutError as error:
            raise HttpError(
                408, "the body took too long to arrive; send it again, or raise --timeout"
            ) from error
        return bytes(data)

    def _reporter(self, report: Callable[[Service], Any]) -> Handler:
        async def handle(request: Request) -> Response:
            result = report(self._ready())
            return result if isinstance(result, Response) else json_response(result)

        return handle

    async def _slots(self, request: Request) -> Response:
        slots = status.slots(self._ready())
        if request.query_params.get("fail_on_no_slot") and all(slot["is_processing"] for slot in slots):
            raise HttpError(503, "no slot is free; try again later")
        return json_response(slots)

    async def _slot_action(self, request: Request) -> Response:
        slot, action = request.path_params["id"], request.query_params.get("action", "")
        return json_response(await act_on_slot(self._ready(), slot, action, await self._body(request)))

    def _answerer(self, kind: Any) -> Handler:
        def prepare(service: Service, data: bytes, owner: str) -> tuple[Any, list[str]]:
            body = kind.parse(data, owner)
            return body.answer(service), list(itertools.islice(body.ignored(), _MOST_IGNORED))

        async def handle(request: Request) -> Response:
            service, data = self._ready(), await self._body(request)
            if issubclass(kind, Generating) and kind not in (CountTokens, ApplyTemplate):
                service.worker.require_room(1)
            # Templates, tokenizers and grammars take long enough to stall other clients' streams.
            result, ignored = await asyncio.to_thread(prepare, service, data, request.state.owner)
            has_tasks = isinstance(result, Writer | Answer)
            response = Reply(result) if has_tasks else await large_json_response(service, result)
            self._report_ignored(ignored, response)
            return response

        return handle

    def _report_ignored(self, fields: list[str], response: Response) -> None:
        names = [urllib.parse.quote(name[:40]) for name in fields]
        if names:
            response.headers[IGNORED_HEADER] = ", ".join(names)
        if (new := set(names) - self._reported) and len(self._reported) < 1000:
            self._reported |= new
            log.warning("these parts of a request have no effect here: %s", ", ".join(sorted(new)))


def _refuser(what: str, cure: str = "use llama-server for this route") -> Handler:
    async def handle(request: Request) -> Response:
        raise unsupported(what, cure)

    return handle


def _file(file: PageFile) -> Handler:
    async def handle(request: Request) -> Response:
        return Response(file.content, headers=PAGE_HEADERS, media_type=file.media_type)

    return handle
