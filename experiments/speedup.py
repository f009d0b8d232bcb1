"""Decoding speed with speculation, over plain decoding of the same loaded model.

Prompts are JSON Lines with "category", and "prompt" or "turns". An entrant is CONTROLLER[:DEPTH][/DRAFTERS],
such as adaptive, fixed:3 or adaptive/ngram. The entrants take turns round by round, so that a noisy machine
slows them alike. What each has learned carries over between prompts, as it does in a server.
"""

import argparse
import json
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import spec
from spec.drafters.ngram import NgramDrafter
from spec.engine.engine import DEFAULT_DRAFT_MAX


class Entrant:
    def __init__(self, name: str, loaded: spec.Engine, slots: int) -> None:
        policy, _, kinds = name.partition("/")
        controller, _, depth = policy.partition(":")
        drafters = [NgramDrafter(lasting=controller != "fixed"), *loaded.drafters[1:]]
        drafters = [each for each in drafters if not kinds or each.name in kinds.split(",")]
        self.name = name
        self.engine = spec.Engine(
            loaded.model, drafters, controller, draft_max=int(depth or DEFAULT_DRAFT_MAX), slots=slots
        )
        self.engine.generate("Name three rivers.", max_tokens=16, temperature=0)
        self.wave: list[spec.Generation] = []
        self.replies: list[list[int]] = []
        self.first_token_seconds = 0.0
        self.seconds: dict[str, float] = defaultdict(float)  # by category

    def start(self, rows: list[dict[str, str]], **sampling: float) -> None:
        self.wave = [self.engine.stream(row["prompt"], **sampling) for row in rows]
        for reply in self.wave:
            self.engine.submit(reply)

    def progress(self) -> int:
        return sum(len(reply.tokens) for reply in self.wave)

    def step(self, category: str) -> None:
        """One reply is timed from its first token. Several are timed whole, prompts included."""
        waiting, start = not all(reply.tokens for reply in self.wave), time.perf_counter()
        self.engine.step()
        seconds = time.perf_counter() - start
        self.first_token_seconds += waiting * seconds
        self.seconds[category] += seconds if len(self.wave) > 1 or not waiting else 0


def run_wave(entrants: list[Entrant], category: str, share_prompt: bool) -> None:
    if share_prompt:
        first, *others = entrants
        while not first.progress():
            first.step(category)
        state = first.engine.slots[0].state
        for entrant in others:
            entrant.engine.slots[0].state = state.fork(len(state.tokens))
    while running := [each for each in entrants if not all(reply.finish_reason for reply in each.wave)]:
        min(running, key=lambda each: (each.progress(), each.first_token_seconds)).step(category)
    for entrant in entrants:
        entrant.replies += [reply.ids for reply in entrant.wave]


def report(entrants: list[Entrant], with_first_token: bool) -> None:
    plain = entrants[0]
    columns = [
        "Entrant",
        *plain.seconds,
        "Geometric mean",
        "Same tokens",
        *["First token"] * with_first_token,
    ]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for entrant in entrants[1:]:
        ratios = [seconds / entrant.seconds[category] for category, seconds in plain.seconds.items()]
        same = sum(a == b for a, b in zip(entrant.replies, plain.replies, strict=True))
        cells = [f"{ratio:.3f}x" for ratio in (*ratios, statistics.geometric_mean(ratios))]
        cells.append(f"{same} of {len(plain.replies)}")
        cells += [f"{plain.first_token_seconds / entrant.first_token_seconds:.3f}x"] * with_first_token
        print("| " + " | ".join([entrant.name, *cells]) + " |")
    rate = sum(len(ids) - 1 for ids in plain.replies) / sum(plain.seconds.values())
    print(f"\nPlain decoding ran at {rate:.1f} tokens a second.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("entrants", nargs="*", default=["adaptive"])
    parser.add_argument("-m", dest="model")
    parser.add_argument("-md", dest="draft")
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--clients", type=int, default=1, help="prompts at a time")
    parser.add_argument("--first-token", action="store_true", help="each entrant reads the prompts itself")
    parser.add_argument("--each", type=int, help="the most prompts of a category")
    args = parser.parse_args()

    by_category = defaultdict(list)
    for row in map(json.loads, args.prompts.read_text(encoding="utf-8").splitlines()):
        by_category[row["category"]].append(row | {"prompt": row.get("prompt") or row["turns"][0]})
    rows = [row for each in by_category.values() for row in each[: args.each]]
    loaded, clients = spec.load(args.model, args.draft), args.clients
    entrants = [Entrant(name, loaded, clients) for name in ("fixed:0/none", *args.entrants)]
    own_prompts = args.first_token or clients > 1
    for first in range(0, len(rows) - clients + 1, clients):
        for entrant in entrants:
            entrant.start(
                rows[first : first + clients], max_tokens=args.tokens, temperature=args.temp, seed=1
            )
        run_wave(entrants, rows[first]["category"] if clients == 1 else f"{clients} clients", not own_prompts)
    report(entrants, own_prompts)


if __name__ == "__main__":
    main()
