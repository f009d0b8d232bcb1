"""Trains a DFlash drafter and an EAGLE-3 head for one target, on the same replies for as long.

They learn from GSM8K's training set and Self-Instruct's seed tasks, so maths is in their domain.
"""

import argparse
import json
import sys
from pathlib import Path

from spec.cli.main import run

GSM8K_PROMPTS = 1400
SHARED = "-n 192 --mlp-width 1024 --batch 3 --learning-rate 0.002"
# The first run trains for one step, and stores the taps for the others.
RUNS = {
    "replies": "--epochs 1e-6",
    "dflash": "--kind dflash --block-size 4 --anchors 64 --epochs 2.5",
    "eagle3": "--kind eagle3 --unroll 3 --draft-vocab-size 8192 --anchors 64 --epochs 2.7",
}


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `spec train`.", allow_abbrev=False
    )
    parser.add_argument("gsm8k", type=Path, help="train.jsonl of openai/grade-school-math")
    parser.add_argument("seed_tasks", type=Path, help="seed_tasks.jsonl of yizhongw/self-instruct")
    parser.add_argument(
        "spec_bench", help="question.jsonl of hemingkx/Spec-Bench, which is checked for overlap"
    )
    parser.add_argument("-o", dest="folder", type=Path, required=True, help="each run gets a folder in it")
    parser.add_argument("-m", dest="model", default="HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument(
        "--taps",
        default="1,8,14,20,26,30",
        help="to store: five, with EAGLE-3's among them, and the final norm",
    )
    args, more = parser.parse_known_args()

    prompts = records(args.gsm8k)[:GSM8K_PROMPTS]
    prompts += [task | task["instances"][0] for task in records(args.seed_tasks)]
    args.folder.mkdir(parents=True, exist_ok=True)
    (path := args.folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)), encoding="utf-8")
    for name in args.runs:
        files = [
            "-m",
            args.model,
            "--prompts",
            path,
            "--eval-prompts",
            args.spec_bench,
            "-o",
            args.folder / name,
        ]
        files += ["--taps", args.taps] if name == "replies" else ["--replies", args.folder / "replies"]
        if status := run(["train", *map(str, files), *SHARED.split(), *RUNS[name].split(), *more]):
            sys.exit(status)


if __name__ == "__main__":
    main()
