"""Progress bars, drawn on stderr when it is a terminal and otherwise logged, and progress in words."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from spec.support.text import byte_size, printable

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 15
_SECONDS_BETWEEN_LINES = 3


def _logged_progress(label: str, total_bytes: int) -> Callable[[int], None]:
    done, logged = 0, time.monotonic()

    def advance(more: int) -> None:
        nonlocal done, logged
        done += more
        if (now := time.monotonic()) - logged >= _SECONDS_BETWEEN_LINES:
            logged = now
            log.info("%s: %d%% of %s", label, 100 * done // max(total_bytes, 1), byte_size(total_bytes))

    return advance


@contextlib.contextmanager
def progress_bar(label: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes each number of bytes done."""
    if not sys.stderr.isatty():
        yield _logged_progress(label, total_bytes)
        return

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=total_bytes)
        yield lambda done: bar.advance(task, done)


class Pace:
    """Words for a log line, now and then, on how far a long job has come."""

    def __init__(self, done: int, total: int) -> None:
        self._first, self._total = done, total
        self._started = self._reported = time.monotonic()

    def report(self, done: int) -> str | None:
        now = time.monotonic()
        if now - self._reported < _SECONDS_BETWEEN_REPORTS or done == self._first:
            return None
        self._reported = now
        left = (now - self._started) * (self._total - done) / (done - self._first)
        return f"{done} of {self._total}, {timedelta(seconds=round(left))} left"
