"""How a pass's time and the process's memory grow with the context, beside what the cache alone demands.

Time does not depend on what the cache holds, so it is filled with copies of a short text's entries.
"""

import argparse
import contextlib
import functools
import statistics
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from turns import answer, started

import spec
from spec.engine.engine import PROMPT_ROWS
from spec.target.model import Model, Segment
from spec.target.state import SequenceState

SHORT, LONG = 3_000, 30_000
TURNS, ROWS = 15, (1, 8)


def seconds(model: Model, state: SequenceState, rows: int) -> float:
    tokens = np.random.default_rng(rows).integers(0, len(model.vocabulary), rows).tolist()
    start = time.perf_counter()
    model.forward([Segment(state, tokens, scored=min(rows, 8), certain=rows != 8)])
    state.commit(range(state.pending))
    return time.perf_counter() - start


def filled(model: Model, length: int) -> SequenceState:
    seconds(model, state := model.new_state(), 64)
    if not hasattr(state.cache, "seat_bytes"):  # as in 53c5032, whose layers are all alike
        for layer in range(state.layers):
            state.cache.read_layer(layer, entries := np.empty((64, state.cache.slot_bytes), np.uint8))
            state.cache.write_layer(layer, np.resize(entries, (length, entries.shape[1])))
        state.tokens = [0] * length
        return state
    samples = [np.empty((64, size), np.uint8) for size in state.cache.seat_bytes]
    for layer, entries in enumerate(samples):
        state.cache.read_layer(layer, entries)
    # A pass of one row after each piece lets sliding layers release their seats, as they do in a real text.
    while (first := len(state.tokens)) < length:
        count = min(PROMPT_ROWS, length - first)
        for layer, size in enumerate(state.cache.seat_bytes):
            state.cache.write_layer(layer, np.resize(samples[layer], (count, size)), first)
        state.tokens += [0] * count
        seconds(model, state, 1)
    return state


def peak_while_reading(model: Model, state: SequenceState) -> int:
    reading = threading.Thread(target=seconds, args=(model, state, PROMPT_ROWS))
    reading.start()
    peak = 0
    while reading.is_alive():
        peak = max(peak, psutil.Process().memory_info().rss)
        reading.join(0.01)
    return peak


def serve(name: str) -> None:
    @functools.cache
    def loaded(kind: str) -> tuple[Model, list[SequenceState]]:
        model = spec.load(name, spec_type="none", cache_type_k=kind, cache_type_v=kind).model
        return model, [filled(model, length) for length in (SHORT, LONG)]

    def run(kind: str, rows: int | None = None) -> list[float]:
        """A pass's seconds at both lengths; or the cache's growth, and the seconds to read that."""
        model, states = loaded(kind)
        if rows:
            return [seconds(model, state, rows) for state in states]
        return [
            growth := (LONG - SHORT) * model.cache_bytes_per_token,
            growth / model.backend.read_bandwidth(1 << 30),
        ]

    answer(run)


def memory(name: str) -> str:
    model = spec.load(name, spec_type="none").model
    short, long = (peak_while_reading(model, filled(model, length)) for length in (SHORT, LONG))
    cache = (LONG - SHORT) * model.cache_bytes_per_token
    return f"{(long - short) / 1e6:.0f} MB more, of which the cache is {cache / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--other", metavar="FOLDER", help="another version, to take turns with in f16")
    parser.add_argument("--memory", action="store_true", help="measure the peak memory, and not the time")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.model)
        return
    print(f"{Path(args.model).stem}, from {SHORT:,} to {LONG:,} tokens")
    if args.memory:
        print(f"  memory: {memory(args.model)}")
        return
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(started())
        entrants = {kind: functools.partial(ours, kind) for kind in ("f16", "q8_0")}
        if args.other:
            entrants["the other"] = functools.partial(stack.enter_context(started(args.other)), "f16")
        for name, ask in entrants.items():
            size, reading = ask()
            print(f"  {name}: {size / 1e6:.0f} MB more, which takes {1e3 * reading:.1f} ms to read")
        for rows in ROWS:
            turns = [[ask(rows) for ask in entrants.values()] for _ in range(TURNS)]
            added = [
                statistics.median(long - short for short, long in each) for each in zip(*turns, strict=True)
            ]
            for name, each in zip(entrants, added, strict=True):
                share = f", or {each / added[-1]:.2f} of the other's" * (
                    bool(args.other) and name != "the other"
                )
                print(f"  {name}: a pass of {rows} takes {1e3 * each:.1f} ms more{share}")


if __name__ == "__main__":
    main()
