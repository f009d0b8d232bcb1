"""Decoding speed with default speculation, over plain decoding of the same loaded model.

Prompts are JSON Lines with "category" and "prompt". Each runs both ways, in alternating order,
from a cold cache. What the controller has learned carries over, as it does in a server.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import spec


def rate(replies: list[spec.Generation]) -> float:
    return sum(len(reply.ids) - 1 for reply in replies) / sum(reply.statistics.seconds for reply in replies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("-m", dest="model")
    parser.add_argument("-md", dest="draft")
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--spec-type", default="auto")
    args = parser.parse_args()

    drafted = spec.load(args.model, args.draft, spec_type=args.spec_type)
    plain = spec.Engine(drafted.model)
    replies: dict[spec.Engine, dict[str, list[spec.Generation]]] = {}
    for engine in (plain, drafted):
        replies[engine] = defaultdict(list)
        engine.generate("Name three rivers.", max_tokens=16, temperature=0)
    for index, row in enumerate(map(json.loads, args.prompts.read_text(encoding="utf-8").splitlines())):
        for engine in (plain, drafted) if index % 2 else (drafted, plain):
            engine.clear_cache()
            reply = engine.generate(row["prompt"], max_tokens=args.tokens, temperature=args.temp, seed=index)
            replies[engine][row["category"]].append(reply)

    print("| Prompts | Plain, tokens/s | Speculative | Speed-up | Tokens a round | Same tokens |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for category, slow in replies[plain].items():
        fast = replies[drafted][category]
        ratios.append(rate(fast) / rate(slow))
        per_round = statistics.mean(reply.statistics.tokens_per_round for reply in fast)
        same = sum(a.ids == b.ids for a, b in zip(slow, fast, strict=True))
        cells = f"{rate(slow):.1f} | {rate(fast):.1f} | {ratios[-1]:.2f}x | {per_round:.1f}"
        print(f"| {category} | {cells} | {same} of {len(fast)} |")
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f}x | | |")


if __name__ == "__main__":
    main()
