"""A server's life: it listens at once, loads its model, serves, and drains."""

import asyncio
import contextlib
import ipaddress
import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import uvicorn

from spec.engine.engine import Engine
from spec.server.app import Application
from spec.server.service import Service
from spec.server.settings import ServerSettings
from spec.support.errors import SpecError, first_line

log = logging.getLogger(__name__)

# Longer than clients keep an idle connection, so that they never reuse one as we close it.
_KEEP_ALIVE_SECONDS = 120
_LAST_WORDS_SECONDS = 5
_STALLED_SECONDS = 1.5
# The engine asks for the interpreter after each operation, and may wait this long for another thread.
_SWITCH_SECONDS = 0.0001


class _Http(uvicorn.Server):
    """While it drains, it drops the clients that have stopped reading."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        dropping = asyncio.create_task(self._drop_stalled())
        await super().shutdown(sockets)
        dropping.cancel()

    async def _drop_stalled(self) -> None:
        earlier: dict[Any, int] = {}
        while True:
            transports = (connection.transport for connection in self.server_state.connections)
            unsent = {transport: transport.get_write_buffer_size() for transport in transports}
            for transport, size in unsent.items():
                if 0 < earlier.get(transport, 0) <= size:
                    transport.abort()
            earlier = unsent
            await asyncio.sleep(_STALLED_SECONDS)


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise SpecError(
            f"cannot listen on {host}:{port} ({first_line(error)}); choose another --host or --port"
        ) from error
    # Connections inherit this. Without it, tokens would wait for the client's acknowledgements.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def exposure_warning(address: str, settings: ServerSettings) -> str | None:
    if settings.api_keys or ipaddress.ip_address(address).is_loopback:
        return None
    return f"anyone who can reach {address} can use this server; add --api-key, or leave out --host"


class Server:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._application = Application(settings)
        config = uvicorn.Config(
            self._application.asgi(),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_keyfile=settings.ssl_key_file,
            ssl_certfile=settings.ssl_cert_file,
        )
        try:
            config.load()
        except OSError as error:
            raise SpecError(
                f"cannot use the TLS files ({first_line(error)}); give a PEM key and certificate"
            ) from error
        listener = _bind(settings.host, settings.port)
        address, port = listener.getsockname()[:2]
        if warning := exposure_warning(address, settings):
            log.warning("%s", warning)
        host = f"[{address}]" if ":" in address else address
        self.url = f"http{'s' if config.is_ssl else ''}://{host}:{port}{settings.api_prefix}"
        self._http = _Http(config)
        self._thread = threading.Thread(target=self._http.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def start(self, engine: Engine) -> None:
        self._application.service = Service(engine, self._settings)
        log.info("main: server is listening on %s", self.url)

    def close(self, hurry: Callable[[], bool] = lambda: True) -> None:
        """Take no more requests, and let those in hand finish until `hurry` says otherwise."""
        self._http.should_exit = True
        while self._thread.is_alive() and not hurry():
            self._thread.join(0.05)
        if service := self._application.service:
            service.worker.abandon()
        self._thread.join(_LAST_WORDS_SECONDS)
        self._http.force_exit = True
        if service:
            service.worker.stop()


def serve(settings: ServerSettings, load: Callable[[], Engine]) -> None:
    """Run until SIGTERM or Ctrl-C. A second one cuts the replies in hand short."""
    server, signals = Server(settings), list[int]()
    with contextlib.ExitStack() as stack:
        stack.callback(server.close)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        # While loading, SIGTERM unwinds as Ctrl-C does, so that no half-written file stays.
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        engine = load()
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(
                signal.signal, number, signal.signal(number, lambda number, _: signals.append(number))
            )
        server.start(engine)
        while not signals:
            time.sleep(0.2)
        log.info("main: finishing the requests in hand; signal again to cut them short")
        deadline = time.monotonic() + settings.timeout
        server.close(lambda: len(signals) > 1 or time.monotonic() > deadline)
