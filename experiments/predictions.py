"""The speeds that `spec plan` predicts, over those that `spec bench` measures. The two take turns."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any


def spec(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "spec", *arguments]))


def ratios(model: str) -> tuple[float, float]:
    plan = spec("plan", "-m", model, "--json")
    prefill, decoding = spec("bench", "-m", model, "-n", "64", "-r", "1", "--no-machine", "-o", "json")
    return (
        plan["decoding"]["tokens_per_second"] / decoding["avg_ts"],
        plan["prefill"]["tokens_per_second"] / prefill["avg_ts"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    print("| Model | Decoding | Prefill |\n|---|---|---|")
    for model in args.models:
        turns = [ratios(model) for _ in range(args.turns)]
        cells = (f"{statistics.median(each):.2f}x" for each in zip(*turns, strict=True))
        print(f"| {Path(model).name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
