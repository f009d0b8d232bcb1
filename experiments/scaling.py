"""Counts a pass's barriers, times the serial work between them, and gives a MODEL of its speed on many cores.

The jobs and their tasks are those of a real pool of so many threads, whatever this machine has. Their work is
timed on one thread. A pass then takes its serial work, its barriers, and the longer of its busiest threads'
work and of reading its weights. Each number of threads gets that speed, over the speed of perfect scaling.
"""

import argparse
import math
import statistics
import time
from pathlib import Path

import spec
from spec.target.model import Model, Segment
from spec.target.timing import bytes_per_token

CONTEXT, TURNS = 256, 15


def timed_pass(
    name: str, threads: int, rows: int, turns: int
) -> tuple[Model, float, list[tuple[int, float]]]:
    """The median pass: its seconds outside jobs, and each job's tasks and seconds."""
    model = spec.load(name, spec_type="none", backend="cpu", threads=threads, numa="numactl").model
    model.score([Segment(state := model.new_state(), range(CONTEXT), scored=1, certain=True)])
    passes = []
    for _ in range(turns):
        model.backend.time_jobs(True)
        start = time.perf_counter()
        model.score([Segment(state, range(rows))])
        seconds, jobs = time.perf_counter() - start, model.backend.time_jobs(False)
        passes.append((seconds - sum(each for _, each in jobs), jobs))
        state.commit([])
    return model, *statistics.median_low(passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--threads", type=int, nargs="+", default=[8, 32, 64])
    parser.add_argument("--barrier-us", type=float, default=3, help="assumed (3)")
    parser.add_argument(
        "--gb-per-core", type=float, default=8, help="assumed: memory's GB/s for each thread (8)"
    )
    args = parser.parse_args()
    print(
        "| Model | Rows | Barriers a layer | Serial µs a layer |", *(f"{n} threads |" for n in args.threads)
    )
    print("|---" * (4 + len(args.threads)) + "|")
    for name in args.models:
        for rows in (1, 8):
            model, serial, jobs = timed_pass(name, 1, rows, TURNS)
            work, layers, cells = sum(seconds for _, seconds in jobs), model.config.layers, []
            for threads in args.threads:
                shared = timed_pass(name, threads, rows, 1)[2]
                # Jobs differ a little between pools, and then the work is shared out as in the larger one.
                own = jobs if len(jobs) == len(shared) else shared
                scale = work / sum(seconds for _, seconds in own)
                busiest = sum(
                    scale * seconds * math.ceil(tasks / threads) / tasks
                    for (tasks, _), (_, seconds) in zip(shared, own, strict=True)
                )
                reading = bytes_per_token(model, CONTEXT) / (threads * args.gb_per_core * 1e9)
                modelled = serial + len(shared) * args.barrier_us / 1e6 + max(busiest, reading)
                cells.append(f"{max((work + serial) / threads, reading) / modelled:.0%} |")
            print(
                f"| {Path(name).stem} | {rows} | {len(shared) / layers:.1f} | {1e6 * serial / layers:.0f} |",
                *cells,
                flush=True,
            )


if __name__ == "__main__":
    main()
