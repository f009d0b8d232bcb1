"""Log lines in llama-server's form, which people's scripts read."""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path

from spec.server.worker import Progress, Task
from spec.support.errors import SpecError
from spec.support.text import one_line, printable

log = logging.getLogger(__name__)

# By llama.cpp's verbosity.
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_PROGRESS_MS = 3000


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._start = time.time()

    def format(self, record: logging.LogRecord) -> str:
        seconds, micros = divmod(round(1e6 * max(0, record.created - self._start)), 10**6)
        stamp = f"{seconds // 60}.{seconds % 60:02}.{micros // 1000:03}.{micros % 1000:03}"
        lines = [
            f"{stamp} {record.levelname[0]} {one_line(record.getMessage())}",
            *getattr(record, "lines", ()),
        ]
        if record.exc_info:
            lines.append(printable(self.formatException(record.exc_info)))
        return "\n".join(lines)


def start_logging(verbosity: int, file: Path | None) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)]
    try:
        handlers += [logging.FileHandler(file, encoding="utf-8")] if file else []
    except OSError as error:
        raise SpecError(f"cannot write {file}: {error.strerror}; choose another --log-file") from error
    formatter, level = _Formatter(), _LEVELS[min(max(verbosity, 0), len(_LEVELS) - 1)]
    for handler in handlers:
        handler.setFormatter(formatter)
    for name, least in (("spec", level), ("uvicorn", max(level, logging.WARNING))):
        logging.getLogger(name).handlers = handlers
        logging.getLogger(name).setLevel(least)


class TimingLog:
    def __init__(self, explain: Callable[[], str]) -> None:
        self._explain = explain

    def advanced(self, task: Task, before: Progress) -> None:
        generation, now = task.generation, task.progress.timings
        if generation.slot is None:
            return
        who = f"id {generation.slot:2} | task {task.number} |"
        if not task.progress.finished:
            read, total = task.progress.read, len(generation.request.prompt)
            if now["prompt_ms"] // _PROGRESS_MS > before.timings.get("prompt_ms", 0) // _PROGRESS_MS:
                message = "slot update_slots: %s prompt processing progress, n_tokens = %d, progress = %.2f"
                log.info(message, who, read, read / total)
            if now["predicted_ms"] // _PROGRESS_MS > before.timings.get("predicted_ms", 0) // _PROGRESS_MS:
                rate = now["predicted_per_second"]
                log.info(
                    "slot print_timing: %s n_decoded = %6d, tg = %6.2f t/s", who, now["predicted_n"], rate
                )
            return
        numbers = generation.statistics
        log.info(
            "slot prompt_cache: %s %d tokens matched and %d were reused; %s",
            who,
            numbers.matched_tokens,
            numbers.cached_tokens,
            numbers.cache_reason,
        )
        log.info("slot print_timing: %s ", who, extra={"lines": _timing_lines(now)})
        log.info(
            "slot  speculation: %s %.2f tokens a round; %s",
            who,
            numbers.tokens_per_round,
            self._explain(),
        )
        held = task.progress.read + max(len(generation.tokens) - 1, 0) - generation.dropped
        log.info(
            "slot      release: %s stop processing: n_tokens = %d, truncated = %d",
            who,
            held,
            generation.truncated,
        )


def _timing_lines(timings: dict[str, float]) -> list[str]:
    def spent(label: str, *phases: str) -> str:
        milliseconds, tokens = (sum(timings[f"{phase}_{unit}"] for phase in phases) for unit in ("ms", "n"))
        return f"{label:>11} time = {milliseconds:10.2f} ms / {tokens:5} tokens"

    def rates(phase: str) -> str:
        each, rate = timings[f"{phase}_per_token_ms"], timings[f"{phase}_per_second"]
        return f" ({each:8.2f} ms per token, {rate:8.2f} tokens per second)"

    lines = [
        spent("prompt eval", "prompt") + rates("prompt"),
        spent("eval", "predicted") + rates("predicted"),
        spent("total", "prompt", "predicted"),
    ]
    if drafted := timings["draft_n"]:
        accepted = timings["draft_n_accepted"]
        counts = f"{accepted:5} accepted / {drafted:5} generated"
        lines.append(f"draft acceptance rate = {accepted / drafted:.5f} ({counts})")
    return lines
