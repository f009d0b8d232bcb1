"""Prometheus metrics: llama-server's, and speculation's."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from spec.engine.statistics import ratio
from spec.server.worker import Progress, Task, Worker

# name -> (its field in a reply's timings, a scale, help)
_COUNTERS = {
    "prompt_tokens": ("prompt_n", 1, "Prompt tokens computed."),
    "prompt_tokens_cached": ("cache_n", 1, "Prompt tokens reused."),
    "prompt_seconds": ("prompt_ms", 1e-3, "Time spent on prompts."),
    "tokens_predicted": ("predicted_n", 1, "Tokens generated."),
    "tokens_predicted_seconds": ("predicted_ms", 1e-3, "Time spent generating, summed over replies."),
    "draft_tokens": ("draft_n", 1, "Drafted tokens verified."),
    "draft_tokens_accepted": ("draft_n_accepted", 1, "Drafted tokens accepted."),
    "draft_rounds": ("rounds", 1, "Decoding rounds, summed over replies."),
}


class Totals:
    """Sums of the timings of every reply, running ones included."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def advanced(self, task: Task, before: Progress) -> None:
        now = task.progress
        # Until a prompt is read, its count of reused tokens can still change.
        if now.read < len(task.generation.request.prompt):
            return
        earlier = before.timings if before.read == now.read else {}
        with self._lock:
            for field, _, _ in _COUNTERS.values():
                self._sums[field] += now.timings[field] - earlier.get(field, 0)
            self._sums["timed_tokens"] += max(now.tokens - 1, 0) - max(before.tokens - 1, 0)
            self._sums["most_tokens"] = max(self._sums["most_tokens"], now.read + now.tokens)

    def snapshot(self) -> dict[str, float]:
        with self._lock:
            return defaultdict(float, self._sums)


def speculation_summary(totals: Totals, worker: Worker) -> dict[str, float]:
    sums, tasks = totals.snapshot(), list(worker.latest.values())
    running = [task for task in tasks if not task.progress.finished]
    current = running or sorted(tasks, key=lambda task: task.number)[-1:]
    return {
        "draft_n": int(sums["draft_n"]),
        "draft_n_accepted": int(sums["draft_n_accepted"]),
        "acceptance": ratio(sums["draft_n_accepted"], sums["draft_n"]),
        "depth": ratio(sum(task.progress.timings.get("draft_depth", 0) for task in current), len(current)),
    }


def _families(totals: Totals, worker: Worker) -> Iterator[Metric]:
    sums, summary = totals.snapshot(), speculation_summary(totals, worker)
    for name, (field, scale, text) in _COUNTERS.items():
        yield CounterMetricFamily(f"llamacpp:{name}", text, sums[field] * scale)
    yield CounterMetricFamily("llamacpp:n_decode", "Passes of the target.", worker.passes)
    for name, text, value in (
        ("n_tokens_max", "The longest sequence so far.", sums["most_tokens"]),
        ("prompt_tokens_seconds", "Mean prompt speed.", ratio(1e3 * sums["prompt_n"], sums["prompt_ms"])),
        (
            "predicted_tokens_seconds",
            "Mean speed of a reply.",
            ratio(1e3 * sums["timed_tokens"], sums["predicted_ms"]),
        ),
        ("requests_processing", "Replies in slots.", sum(slot.busy for slot in worker.engine.slots)),
        ("requests_deferred", "Replies waiting for a slot.", worker.waiting),
        ("n_busy_slots_per_decode", "Mean slots in a pass.", ratio(worker.busy_slot_passes, worker.passes)),
        ("draft_acceptance", "The share of verified drafts that were accepted.", summary["acceptance"]),
        ("draft_depth", "The latest round's depth, as a mean over replies.", summary["depth"]),
    ):
        yield GaugeMetricFamily(f"llamacpp:{name}", text, value)


def exposition(totals: Totals, worker: Worker) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: _families(totals, worker)))
