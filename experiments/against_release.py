"""This version's speed over another's, and whether their tokens are the same.

Install the other one with `pip install --no-deps --target FOLDER`. Each version runs in a process of its
own, and they take short turns, so that a noisy machine slows both alike. Where a process's weights happen to
lie in memory changes its speed a little, so the turns are spread over several loads.
"""

import argparse
import statistics
import time
from collections import defaultdict

from turns import answer, started

PROMPT = "Write a Python function that merges two sorted lists, and explain it."
TESTS = ("decoding", "8 rows", "prefill", "speculation")


def serve(model: str, draft: str | None) -> None:
    """Answers with a test's seconds and tokens."""
    import spec
    from spec.target.model import Segment

    drafting = spec.load(model, draft, controller="fixed", draft_max=3)
    target, plain = drafting.model, spec.Engine(drafting.model)
    raw = "tokenizer.chat_template" not in target.file.metadata

    def run(test: str, turn: int) -> tuple[float, list[int]]:
        if test in ("decoding", "speculation"):
            engine = plain if test == "decoding" else drafting
            reply = engine.generate(PROMPT, raw=raw, max_tokens=16, seed=turn, temperature=0.8 * (turn % 2))
            return reply.statistics.seconds, reply.ids
        rows, scored, passes = (8, 8, 4) if test == "8 rows" else (128, 1, 1)
        state, tokens, start = target.new_state(), range(100 + turn, 100 + turn + rows), time.perf_counter()
        for _ in range(passes):
            (logits,) = target.forward([Segment(state, list(tokens), scored=scored)])
            state.commit(range(rows))
        return time.perf_counter() - start, logits.argmax(axis=1).tolist()

    answer(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the folder that holds the other version")
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-md", dest="draft")
    parser.add_argument("--loads", type=int, default=4)
    parser.add_argument("--turns", type=int, default=8, help="for each load")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.model, args.draft)
        return

    ratios, different = defaultdict(list), 0
    for load in range(args.loads):
        with started() as ours, started(args.other) as theirs:
            for ask in (ours, theirs):
                ask("speculation", 0)  # untimed
            for turn in range(load * args.turns, (load + 1) * args.turns):
                for test in TESTS:
                    order = (ours, theirs) if turn // 2 % 2 else (theirs, ours)
                    results = {ask: ask(test, turn) for ask in order}
                    ratios[test].append(results[theirs][0] / results[ours][0])
                    different += results[theirs][1] != results[ours][1]
    for test, each in ratios.items():
        low, median, high = statistics.quantiles(each)
        print(f"{test}: {median:.3f}x (quartiles {low:.3f} and {high:.3f})")
    print(f"The tokens differ in {different} of {sum(map(len, ratios.values()))} turns.")


if __name__ == "__main__":
    main()
