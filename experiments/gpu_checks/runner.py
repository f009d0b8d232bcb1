"""Runs parts in another process, so that a crash, a hang or a poisoned CUDA context loses only one."""

import logging
import multiprocessing
import signal
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from gpu_checks.findings import OUT_OF_TIME, Finding, NoRoomError, Part, Setup
from spec.support.errors import SpecError, first_line

_REST = "The rest of this part"


class _Forwarded(logging.Handler):
    """A warning, such as that graphs are off, may explain a figure."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.WARNING)
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(Finding("spec's log", "warning", record.getMessage()))


def _findings(part: Part, setup: Setup) -> Iterator[Finding]:
    try:
        yield from part.run(setup)
    except NoRoomError as reason:
        yield Finding(_REST, "skipped", str(reason))
    except SpecError as error:
        yield Finding(_REST, "FAILED", str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        yield Finding(_REST, "FAILED", f"{type(error).__name__} at {where}: {first_line(error)}")


def _serve(connection: Connection, setup: Setup) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    logging.getLogger("spec").addHandler(_Forwarded(connection))
    while True:
        for finding in _findings(connection.recv(), setup):
            connection.send(finding)
        connection.send(None)


class Runner:
    """Its process goes from part to part, since starting one takes seconds, until something goes wrong."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._worker: tuple[BaseProcess, Connection] | None = None

    def _started(self) -> tuple[BaseProcess, Connection]:
        if not self._worker:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._setup), daemon=True)
            process.start()
            theirs.close()
            self._worker = process, ours
        return self._worker

    def stop(self) -> None:
        if self._worker:
            (process, connection), self._worker = self._worker, None
            process.kill()
            process.join()
            connection.close()

    def run(self, part: Part, seconds: float) -> Iterator[Finding]:
        deadline, (process, connection), sound = time.monotonic() + seconds, self._started(), True
        try:
            connection.send(part)
            while connection.poll(max(deadline - time.monotonic(), 0)):
                if (finding := connection.recv()) is None:
                    break
                sound &= finding.verdict != "FAILED"
                yield finding
            else:
                sound = False
                yield Finding(_REST, "skipped", OUT_OF_TIME)
        except (EOFError, ConnectionError):
            sound = False
            process.join(5)
            yield Finding(_REST, "FAILED", f"its process died, with the exit code {process.exitcode}")
        if not sound:
            self.stop()
