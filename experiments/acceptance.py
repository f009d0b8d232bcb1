"""A DFlash drafter's acceptance on Spec-Bench's first turns: greedy, and one chain as deep as the block."""

import argparse
import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import spec

MATHS = "math_reasoning"


def ours(engine: spec.Engine, prompts: list[str], tokens: int) -> tuple[float, float, float]:
    """First-position acceptance, tokens a round, and the share of drafted tokens that were accepted."""
    runs = [engine.generate(prompt, temperature=0, max_tokens=tokens).statistics for prompt in prompts]
    rounds, drafting = (sum(each.rounds - skip * each.depths[0] for each in runs) for skip in (0, 1))
    return (
        sum(each.rounds - each.accepted_lengths[0] for each in runs) / drafting,
        sum(each.tokens - 1 for each in runs) / rounds,
        sum(each.accepted for each in runs) / sum(each.drafted for each in runs),
    )


def theirs(args: argparse.Namespace, engine: spec.Engine, prompts: list[str]) -> float:
    depth, totals = engine.drafters[0].network.settings.depth, {"n_accept": 0, "n_drafted": 0}
    flags = (
        f"--spec-type draft-dflash --spec-draft-n-max {depth} --spec-draft-p-min 0 --temp 0 -n {args.tokens}"
    )
    for prompt in prompts:
        text = engine.model.chat_template.render([{"role": "user", "content": prompt}])
        command = [
            args.llama_cpp,
            "-m",
            args.model,
            "-md",
            args.draft,
            "-c",
            "1024",
            "-p",
            text,
            *flags.split(),
        ]
        log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stderr
        for name in totals:
            totals[name] += int(re.search(rf"{name} *= (\d+)", log)[1])
    return totals["n_accept"] / totals["n_drafted"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec_bench", type=Path, help="question.jsonl of hemingkx/Spec-Bench")
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-md", dest="draft", required=True)
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    parser.add_argument("--each", type=int, default=10, help="prompts in each category; maths gets all")
    parser.add_argument(
        "--llama-cpp", help="its llama-speculative-simple, to compare on as many maths prompts"
    )
    args = parser.parse_args()

    prompts = defaultdict(list)
    for row in map(json.loads, args.spec_bench.read_text(encoding="utf-8").splitlines()):
        prompts[row["category"]].append(row["turns"][0])
    settings = {"spec_type": "dflash", "controller": "fixed"}
    engine = spec.load(args.model, args.draft, **settings)
    quantized = spec.load(
        args.model, args.draft, draft_cache_type_k="q8_0", draft_cache_type_v="q8_0", **settings
    )
    cases = [
        (name, engine, texts if name == MATHS else texts[: args.each]) for name, texts in prompts.items()
    ]

    print("| Category | Prompts | First position | Tokens a round |\n|---|---|---|---|")
    for name, runner, texts in [*cases, (f"{MATHS}, q8_0 draft cache", quantized, prompts[MATHS])]:
        first, per_round, _ = ours(runner, texts, args.tokens)
        print(f"| {name} | {len(texts)} | {first:.1%} | {per_round:.2f} |", flush=True)
    if args.llama_cpp:
        texts = prompts[MATHS][: args.each]
        own, peer = ours(engine, texts, args.tokens)[2], theirs(args, engine, texts)
        print(f"\nOf drafted tokens, spec accepts {own:.1%} and llama.cpp {peer:.1%}.")


if __name__ == "__main__":
    main()
