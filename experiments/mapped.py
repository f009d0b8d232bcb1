"""The speed of weights that run from their file, over that of repacked ones. The file's pages are in memory.

With `--cold`, on Linux, it instead times a reply's first tokens after the pages have been dropped.
"""

import argparse
import logging
import os
import statistics
import time
from pathlib import Path

import spec
from spec.engine.engine import PROMPT_ROWS
from spec.target.timing import Test, Timer

TURNS = 9


def timer_of(name: str, mebibytes: int | None) -> Timer:
    return Timer(spec.load(name, spec_type="none", backend="cpu", weights_ram=mebibytes).model, PROMPT_ROWS)


def cold(name: str) -> None:
    timer = timer_of(name, 0)
    with Path(name).open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    timer.samples(Test(0, 16), 1, warm_up=False)
    print(f"{Path(name).stem}: 16 tokens take {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--share", type=float, default=0, help="of the file's size, for --weights-ram (0)")
    parser.add_argument("--cold", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.models:
        if args.cold:
            cold(name)
            continue
        timers = [timer_of(name, each) for each in (None, int(args.share * Path(name).stat().st_size) >> 20)]
        cells = []
        for label, test in (("1 row", Test(0, 8)), ("8 rows", Test(8, 0)), ("64 rows", Test(64, 0))):
            turns = [[timer.samples(test, 1, turn == 0)[0] for timer in timers] for turn in range(TURNS)]
            cells.append(f"{label} {statistics.median(whole / mapped for whole, mapped in turns):.2f}x")
        print(f"{Path(name).stem}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
