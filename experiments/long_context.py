"""How a pass's time and the process's memory grow with the context, beside what the cache alone demands.

Time does not depend on what the cache holds, so it is filled with copies of a short text's entries.
"""

import argparse
import statistics
import threading
import time
from pathlib import Path

import numpy as np
import psutil

import spec
from spec.engine.engine import PROMPT_ROWS
from spec.target.model import Model, Segment
from spec.target.state import SequenceState
from spec.target.timing import read_bandwidth

SHORT, LONG = 3_000, 30_000
TURNS = 9


def seconds(model: Model, state: SequenceState, rows: int) -> float:
    tokens = np.random.default_rng(rows).integers(0, len(model.vocabulary), rows).tolist()
    start = time.perf_counter()
    model.score([Segment(state, tokens, scored=min(rows, 8), certain=rows != 8)])
    state.commit(range(state.pending))
    return time.perf_counter() - start


def filled(model: Model, length: int) -> SequenceState:
    seconds(model, state := model.new_state(), 64)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    model = spec.load(name := parser.parse_args().model, spec_type="none").model
    peaks = [peak_while_reading(model, filled(model, length)) for length in (SHORT, LONG)]
    states, cache = (
        [filled(model, length) for length in (SHORT, LONG)],
        (LONG - SHORT) * model.cache_bytes_per_token,
    )
    print(f"{Path(name).stem}, from {SHORT:,} to {LONG:,} tokens")
    print(f"  memory: {(peaks[1] - peaks[0]) / 1e6:.0f} MB more, of which the cache is {cache / 1e6:.0f}")
    print(f"  reading that much takes {1e3 * cache / read_bandwidth(model):.1f} ms")
    for rows in (1, 8):
        turns = [[seconds(model, state, rows) for state in states] for _ in range(TURNS)]
        short, long = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
        print(f"  a pass of {rows}: {short:.1f} to {long:.1f} ms, which is {long - short:.1f} more")


if __name__ == "__main__":
    main()
