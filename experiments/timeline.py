"""Plots what the controller does in each round of one reply that moves between prose and copied code.

It needs matplotlib.
"""

import argparse
import itertools
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import matplotlib.pyplot as plt

import spec
from spec.adaptive.pricing import AdaptiveController

PROMPT = """Here is a function from our shop:

```python
def total_price(items, tax_rate, coupon=None):
    subtotal = 0
    for item in items:
        if item.quantity <= 0:
            raise ValueError("quantity must be positive")
        subtotal += item.price * item.quantity
    if coupon is not None and subtotal >= coupon.minimum:
        subtotal -= coupon.amount
    shipping = 0 if subtotal > 50 else 4.99
    return round(subtotal * (1 + tax_rate) + shipping, 2)
```

First explain in a paragraph why good names matter. Then show the function with `subtotal` renamed to `net`. \
End with a paragraph of advice for a new programmer."""
COLOURS = {"draft": "#1f77b4", "ngram": "#e8890c"}


class Record(NamedTuple):
    position: int
    emitted: int
    verified: Counter[str]
    steps: int


class Recording(AdaptiveController):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[Record] = []

    def observe(self, round: spec.Round) -> None:
        super().observe(round)
        (lane,) = round.lanes
        verified = Counter(lane.tree.sources[node] for node in lane.chosen)
        steps = sum(len(run.steps) for run in round.runs)
        self.records.append(Record(lane.generated, len(lane.emitted), verified, steps))


def code_spans(reply: spec.Generation) -> list[tuple[int, int]]:
    """In tokens, between fences."""
    texts = itertools.accumulate(token.text for token in reply.tokens)
    inside = [text.count("```") % 2 for text in texts]
    edges = [at for at, (a, b) in enumerate(itertools.pairwise([0, *inside, 0])) if a != b]
    return list(zip(edges[::2], edges[1::2], strict=True))


def plot(records: list[Record], spans: list[tuple[int, int]], path: Path) -> None:
    plt.rcParams |= {
        "svg.fonttype": "none",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, axes = plt.subplots(3, sharex=True, figsize=(8, 5), height_ratios=(3, 2, 2), layout="constrained")
    starts = [record.position for record in records]
    bars = {"width": [record.emitted - 0.3 for record in records], "align": "edge"}
    below = [0] * len(records)
    for name, colour in COLOURS.items():
        heights = [record.verified[name] for record in records]
        axes[0].bar(starts, heights, bottom=below, color=colour, label=f"first proposed by {name}", **bars)
        below = [a + b for a, b in zip(below, heights, strict=True)]
    axes[1].bar(starts, [record.steps for record in records], color=COLOURS["draft"], **bars)
    axes[2].bar(starts, [record.emitted for record in records], color="#555555", **bars)
    for axis, label in zip(axes, ("Drafts verified", "Draft model's steps", "Tokens emitted"), strict=True):
        axis.set_ylabel(label)
        axis.yaxis.get_major_locator().set_params(integer=True)
        for first, last in spans:
            axis.axvspan(first, last, color="#eeeeee", zorder=0)
    axes[0].legend(frameon=False)
    axes[2].set_xlabel("Position in the reply. A bar is one round, and the shaded part is code.")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path, help="an .svg or .png file to write")
    parser.add_argument("-m", dest="model")
    parser.add_argument("-md", dest="draft")
    args = parser.parse_args()

    controller = Recording()
    engine = spec.load(args.model, args.draft, controller=controller)
    engine.generate("Why is the sky blue?", max_tokens=64, temperature=0)
    controller.records.clear()
    reply = engine.generate(PROMPT, max_tokens=320, temperature=0)
    print(reply.text, controller.explain(), sep="\n\n")
    plot(controller.records, code_spans(reply), args.plot)


if __name__ == "__main__":
    main()
