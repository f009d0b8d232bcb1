"""The time of one forward pass, beside ik_llama.cpp's on the same file.

The two take turns, so that a noisy machine slows both. The peer gets the better of `-rtr 0` and `-rtr 1`.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

import spec
from spec.engine.engine import PROMPT_ROWS
from spec.target.model import Model
from spec.target.timing import Test, Timer, bytes_per_token, read_bandwidth

# name -> (rows in a pass, passes), as llama-bench's -p and -n run them
TESTS = {"1 row": (1, 32), "Verifying 8": (8, 1), "Verifying 16": (16, 1), "Prefill of 512": (512, 1)}


def repeats(rows: int) -> int:
    return 4 if 1 < rows < PROMPT_ROWS else 1


def ours(model: Model, rows: int, passes: int) -> float:
    """Tokens a second. Verifying scores every row and then commits, which the peer's pass is spared."""
    timer = Timer(model, PROMPT_ROWS)
    if 1 < rows < PROMPT_ROWS:
        timer.verify(rows)
        return statistics.mean(rows / timer.verify(rows) for _ in range(repeats(rows)))
    test = Test(0, passes) if rows == 1 else Test(rows, 0)
    return statistics.mean(rows * passes / each for each in timer.samples(test, repeats(rows), rows == 1))


def theirs(peer: Path, model: str, threads: int, repack: int) -> dict[tuple[int, int], float]:
    output = ""
    for tests in (f"-p 8,16 -n 0 -r {repeats(8)}", f"-p 512 -n 32 -r {repeats(512)}"):
        flags = f"{tests} -t {threads} -rtr {repack} -o json".split()
        output += subprocess.run(
            [peer, "-m", model, *flags], capture_output=True, text=True, check=True
        ).stdout
    results = [json.loads(f"{{{part.partition('}')[0]}}}") for part in output.split("{")[1:]]
    return {(each["n_prompt"] or 1, each["n_gen"] or 1): each["avg_ts"] for each in results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="ik_llama.cpp's llama-bench, compiled for this machine")
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()

    print("| File | Pass | spec, tokens/s | ik_llama.cpp | Ratio | Of bandwidth |\n|---|---|---|---|---|---|")
    for name in args.models:
        model = spec.load(name, spec_type="none").model
        rates: dict[tuple[object, tuple[int, int]], list[float]] = defaultdict(list)
        shares = []
        for _ in range(args.turns):
            for repack in (0, 1):
                for test, rate in theirs(args.peer, name, model.backend.threads, repack).items():
                    rates[repack, test].append(rate)
            for test in TESTS.values():
                rates["spec", test].append(ours(model, *test))
                if test[0] == 1:
                    shares.append(
                        rates["spec", test][-1] * bytes_per_token(model, 16) / read_bandwidth(model)
                    )
        for label, test in TESTS.items():
            own, *peer = (statistics.median(rates[who, test]) for who in ("spec", 0, 1))
            share = f"{statistics.median(shares):.0%}" if test[0] == 1 else ""
            cells = f"{own:.1f} | {max(peer):.1f} | {own / max(peer):.2f}x | {share}"
            print(f"| {Path(name).stem} | {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
