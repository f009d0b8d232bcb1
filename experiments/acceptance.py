"""Drafters' acceptance by position on Spec-Bench's first turns: greedy, and one chain of a fixed depth."""

import argparse
import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import spec
from spec.engine.statistics import Statistics

MATHS = "math_reasoning"


def replies(engine: spec.Engine, prompts: list[str], tokens: int) -> list[Statistics]:
    return [engine.generate(prompt, temperature=0, max_tokens=tokens).statistics for prompt in prompts]


def cells(runs: list[Statistics], depth: int) -> str:
    """Of the rounds that drafted so deep, the share that got there; and tokens a round."""
    accepted = sum((each.accepted_lengths for each in runs), Counter())
    drafted = sum((each.depths for each in runs), Counter())
    shares = (
        sum(accepted[n] for n in accepted if n >= position)
        / sum(drafted[n] for n in drafted if n >= position)
        for position in range(1, depth + 1)
    )
    per_round = sum(each.tokens - 1 for each in runs) / sum(each.rounds for each in runs)
    return " ".join(f"{share:.0%}" for share in shares) + f" | {per_round:.2f}"


def accepted_by_llama_cpp(
    args: argparse.Namespace, draft: str, engine: spec.Engine, prompts: list[str]
) -> float:
    totals = {"n_accept": 0, "n_drafted": 0}
    flags = (
        f"--spec-type draft-{engine.drafters[0].name} --spec-draft-n-max {args.depth} --spec-draft-p-min 0"
    )
    flags += f" --temp 0 -c 1024 -n {args.tokens}"
    for prompt in prompts:
        text = engine.model.chat_template.render([{"role": "user", "content": prompt}])
        command = [args.llama_cpp, "-m", args.model, "-md", draft, "-p", text, *flags.split()]
        log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stderr
        for name in totals:
            totals[name] += int(re.search(rf"{name} *= (\d+)", log)[1])
    return totals["n_accept"] / totals["n_drafted"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec_bench", type=Path, help="question.jsonl of hemingkx/Spec-Bench")
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-md", dest="drafts", nargs="+", required=True, metavar="KIND=PATH")
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--each", type=int, default=10, help="prompts in each category")
    parser.add_argument(
        "-ctkd", dest="cache", default="f16", help="the type of the drafters' keys and values"
    )
    parser.add_argument("--llama-cpp", help="its llama-speculative-simple, to compare on the maths prompts")
    args = parser.parse_args()

    prompts = defaultdict(list)
    for row in map(json.loads, args.spec_bench.read_text(encoding="utf-8").splitlines()):
        if len(prompts[row["category"]]) < args.each:
            prompts[row["category"]].append(row["turns"][0])
    settings = {"controller": "fixed", "draft_max": args.depth}
    settings |= {"draft_cache_type_k": args.cache, "draft_cache_type_v": args.cache}
    drafts = dict(each.split("=", 1) for each in args.drafts)
    engines = {kind: spec.load(args.model, path, spec_type=kind, **settings) for kind, path in drafts.items()}

    print("| Category |", *(f"{kind}: by position | Tokens a round |" for kind in engines))
    print("|---" * (1 + 2 * len(engines)) + "|")
    runs = {kind: {} for kind in engines}
    for name, texts in prompts.items():
        for kind, engine in engines.items():
            runs[kind][name] = replies(engine, texts, args.tokens)
        print(f"| {name} |", *(f"{cells(own[name], args.depth)} |" for own in runs.values()), flush=True)
    pooled = ([run for each in own.values() for run in each] for own in runs.values())
    print("| All |", *(f"{cells(each, args.depth)} |" for each in pooled))

    for kind in engines if args.llama_cpp else ():
        maths = runs[kind][MATHS]
        own = sum(each.accepted for each in maths) / sum(each.drafted for each in maths)
        peer = accepted_by_llama_cpp(args, drafts[kind], engines[kind], prompts[MATHS])
        print(f"Of {kind}'s drafted tokens, spec accepts {own:.1%} and llama.cpp {peer:.1%}.")


if __name__ == "__main__":
    main()
