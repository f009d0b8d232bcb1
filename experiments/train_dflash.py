"""The recipe for a DFlash drafter of SmolLM2-135M-Instruct that trains in under an hour on two cores.

It learns from GSM8K's training set and Self-Instruct's seed tasks, so maths is in its domain.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from spec.cli.main import run

GSM8K_PROMPTS = 2800
FLAGS = "-n 192 --mlp-width 1024 --block-size 4 --batch 3 --anchors 64 --epochs 3.3 --learning-rate 0.002"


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
    parser.add_argument("-m", dest="model", default="HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0")
    args, more = parser.parse_known_args()

    prompts = records(args.gsm8k)[:GSM8K_PROMPTS]
    prompts += [task | task["instances"][0] for task in records(args.seed_tasks)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)))
        files = ["-m", args.model, "--prompts", str(path), "--eval-prompts", args.spec_bench]
        sys.exit(run(["train", *files, *FLAGS.split(), *more]))


if __name__ == "__main__":
    main()
