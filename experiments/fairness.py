"""Seven clients' time between tokens, with and without an eighth that is as costly as the limits allow."""

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

sys.path.insert(1, str(Path(__file__).parents[1] / "tests"))

from support.serving import serving_process

CLIENTS = 7
ENDLESS = {"prompt": "a", "n_predict": 2000, "ignore_eos": True, "stream": True}
AMBIGUOUS = "root ::= s\ns ::= s s | [a-z ] | s s s"
BREAKERS = [f"{index}{'z' * 4000}" for index in range(256)]
FIELDS = {f"field{index}": {"type": "string"} for index in range(20)}

Costly = Callable[[int], tuple[str, dict[str, Any]]]  # from the context's size to a route and a body


def _tools(_context: int) -> tuple[str, dict[str, Any]]:
    parameters = {"type": "object", "properties": FIELDS}
    tools = [{"function": {"name": f"t{random.random()}", "parameters": parameters}} for _ in range(12)]
    return "/v1/chat/completions", {
        "messages": [{"role": "user", "content": "a"}],
        "tools": tools,
        "max_tokens": 1,
    }


COSTLY: dict[str, Costly] = {
    "A prompt that fills the context": lambda context: (
        "/completion",
        ENDLESS | {"prompt": random.choices(range(100, 300), k=context - 8)},
    ),
    "An ambiguous grammar": lambda _: ("/completion", ENDLESS | {"grammar": AMBIGUOUS, "top_k": 0}),
    "DRY with 256 long breakers": lambda _: (
        "/completion",
        ENDLESS | {"dry_multiplier": 0.8, "dry_base": 1.01, "dry_sequence_breakers": BREAKERS},
    ),
    "1,024 log-probabilities a token": lambda _: ("/completion", ENDLESS | {"n_probs": 1024}),
    "128 replies": lambda _: ("/completion", ENDLESS | {"n": 128, "n_predict": 16}),
    "New tools with every request": _tools,
    "Tokenizing 8 Mi characters": lambda _: (
        "/tokenize",
        {"content": "hello world " * 690_000, "with_pieces": True},
    ),
}


@contextlib.contextmanager
def _client(url: str, request: Callable[[], tuple[str, dict[str, Any]]]) -> Iterator[list[float]]:
    """Sends one request after another. Yields the times at which something arrived."""
    times, stop = list[float](), threading.Event()

    def run() -> None:
        with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
            while not stop.is_set():
                path, body = request()
                with (
                    contextlib.suppress(httpx.TransportError),
                    client.stream("POST", path, json=body) as reply,
                ):
                    reply.raise_for_status()
                    for _ in itertools.takewhile(lambda _: not stop.is_set(), reply.iter_raw()):
                        times.append(time.perf_counter())

    threading.Thread(target=run, daemon=True).start()
    yield times
    stop.set()


def _gaps(arrivals: list[list[float]], seconds: float) -> list[float]:
    start = time.perf_counter()
    time.sleep(seconds)
    return [b - a for times in arrivals for a, b in itertools.pairwise(times) if b > start]


def _compare(model: str, costly: Costly, seconds: float, log: Path) -> tuple[list[float], list[float]]:
    """Without drafts, so that each arrival is one token."""
    flags = "-m", model, "-np", CLIENTS + 1, "--spec-type", "none"
    with serving_process(log, *flags) as (_, url), contextlib.ExitStack() as stack:
        context = httpx.get(f"{url}/props", trust_env=False).json()["default_generation_settings"]["n_ctx"]
        arrivals = [
            stack.enter_context(_client(url, lambda: ("/completion", ENDLESS))) for _ in range(CLIENTS)
        ]
        time.sleep(1)
        alone = _gaps(arrivals, seconds / 3)
        with _client(url, lambda: costly(context)):
            return alone, _gaps(arrivals, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=15, help="beside each costly client (15)")
    args = parser.parse_args()
    print(
        "| The eighth client | Without it, ms | With it | Ratio | Longest wait, ms |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, costly in COSTLY.items():
            alone, beside = _compare(args.model, costly, args.seconds, Path(folder) / "log")
            before, after = 1e3 * statistics.fmean(alone), 1e3 * statistics.fmean(beside)
            print(
                f"| {name} | {before:.0f} | {after:.0f} | {after / before:.2f}x | {1e3 * max(beside):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
