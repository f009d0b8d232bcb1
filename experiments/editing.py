"""Speculation over plain decoding, on edits of code at the end of a long context.

The context is modules of Python's own library, and each request repeats a function, to be changed.
Both engines read the context once, and then take turns on each request.
"""

import argparse
import inspect
import os
import statistics

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import calendar
import fnmatch
import heapq
import shlex
import textwrap

import spec

MODULES = (heapq, fnmatch, textwrap, shlex, calendar)
EDITS = [
    (heapq._siftdown, "Rename the variable newitem to entry"),
    (fnmatch.filter, "Add type annotations"),
    (textwrap.indent, "Rename the argument prefix to margin"),
    (textwrap.shorten, "Raise a ValueError if the width is negative"),
    (shlex.quote, "Raise a TypeError unless s is a string"),
    (calendar.monthrange, "Add comments"),
]
ROOM = 256  # tokens of the context that the request takes, at the most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", dest="model")
    parser.add_argument("-md", dest="draft")
    parser.add_argument("--context", type=int, default=8000)
    parser.add_argument("-n", dest="tokens", type=int, default=128)
    args = parser.parse_args()
    drafting = spec.load(args.model, args.draft)
    plain, tokenizer = spec.Engine(drafting.model), drafting.model.tokenizer
    code = tokenizer.decode(
        tokenizer.encode("\n".join(map(inspect.getsource, MODULES)))[: args.context - ROOM]
    )
    ratios = []
    for index, (function, change) in enumerate(EDITS):
        prompt = (
            f"Here is a project:\n```python\n{code}\n```\n\n{change} in this function, and give all of it:\n"
        )
        prompt += f"```python\n{inspect.getsource(function)}```"
        order = (plain, drafting) if index % 2 else (drafting, plain)
        replies = {each: each.generate(prompt, temperature=0, max_tokens=args.tokens) for each in order}
        fast, slow = (replies[each].statistics for each in (drafting, plain))
        ratios.append(fast.tokens_per_second / slow.tokens_per_second)
        same = "the same" if replies[plain].ids == replies[drafting].ids else "DIFFERENT"
        print(
            f"{function.__name__}: {ratios[-1]:.2f}x of {slow.tokens_per_second:.1f} tokens/s, at "
            f"{fast.tokens_per_round:.1f} a round, for {fast.tokens} tokens that are {same}",
            flush=True,
        )
    print(f"The geometric mean is {statistics.geometric_mean(ratios):.2f}x.")


if __name__ == "__main__":
    main()
