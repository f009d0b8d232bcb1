"""Progress bars, drawn on stderr when it is a terminal, and progress in words."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from spec.support.text import printable

_SECONDS_BETWEEN_REPORTS = 15


@contextlib.contextmanager
def progress_bar(label: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes each number of bytes done."""
    if not sys.stderr.isatty():
        yield lambda _: None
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
