"""The time of one forward pass, beside ik_llama.cpp's on the same file.

The two take turns, so that a noisy machine slows both. The peer gets the better of `-rtr 0` and `-rtr 1`.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import spec
from spec.engine.engine import PROMPT_ROWS
from spec.target.model import Model
from spec.target.timing import Test, Timer, bytes_per_token, read_bandwidth


class Timed(NamedTuple):
    label: str
    passes: int = 1


# By the rows in a pass, as llama-bench's -p and -n run them.
TESTS = {
    1: Timed("1 row", 32),
    8: Timed("Verifying 8"),
    16: Timed("Verifying 16"),
    512: Timed("Prefill of 512"),
}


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


def theirs(peer: Path, model: str, threads: int, repack: int, rows: list[int]) -> dict[int, float]:
    output = ""
    for times in {repeats(each) for each in rows}:
        prompts = ",".join(str(each) for each in rows if each > 1 and repeats(each) == times) or 0
        tokens = TESTS[1].passes if 1 in rows and times == repeats(1) else 0
        flags = f"-p {prompts} -n {tokens} -r {times} -t {threads} -rtr {repack} -o json".split()
        output += subprocess.run(
            [peer, "-m", model, *flags], capture_output=True, text=True, check=True
        ).stdout
    results = [json.loads(f"{{{part.partition('}')[0]}}}") for part in output.split("{")[1:]]
    return {each["n_prompt"] or 1: each["avg_ts"] for each in results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="ik_llama.cpp's llama-bench, compiled for this machine")
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", choices=TESTS, default=[*TESTS])
    args = parser.parse_args()

    print("| File | Pass | spec, tokens/s | ik_llama.cpp | Ratio | Of bandwidth |\n|---|---|---|---|---|---|")
    for name in args.models:
        model = spec.load(name, spec_type="none").model
        rates: dict[tuple[object, int], list[float]] = defaultdict(list)
        shares = []
        for _ in range(args.turns):
            for repack in (0, 1):
                for rows, rate in theirs(args.peer, name, model.backend.threads, repack, args.rows).items():
                    rates[repack, rows].append(rate)
            for rows in args.rows:
                rates["spec", rows].append(ours(model, rows, TESTS[rows].passes))
                if rows == 1:
                    shares.append(
                        rates["spec", rows][-1] * bytes_per_token(model, 16) / read_bandwidth(model)
                    )
        for rows in args.rows:
            own, *peer = (statistics.median(rates[who, rows]) for who in ("spec", 0, 1))
            share = f"{statistics.median(shares):.0%}" if rows == 1 else ""
            cells = f"{own:.1f} | {max(peer):.1f} | {own / max(peer):.2f}x | {share}"
            print(f"| {Path(name).stem} | {TESTS[rows].label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
