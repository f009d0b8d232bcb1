"""Times a model's passes, its prompts and whole replies, and judges the targets."""

import statistics
from collections.abc import Iterator

from gpu_checks.card import measured
from gpu_checks.findings import (
    DRAFT_ROWS,
    LEAST_BANDWIDTH_SHARE,
    LEAST_SPEEDUP,
    MOST_DRAFT_COST,
    ONE_ROW,
    SPEEDUP,
    Finding,
    Setup,
)
from gpu_checks.loading import load
from gpu_checks.models import FULL, TINY
from gpu_checks.replies import replies
from gpu_checks.stand_in import DEPTH, reply_length
from spec.target.timing import Test, Timer, bytes_per_token

_TIMED_PASSES, _TIMED_ROUNDS = 15, 30


def _pass_seconds(timer: Timer, rows: int, tiny: bool) -> float:
    if tiny:
        return timer.verify(rows)
    # The first passes are compiled and recorded, which the median leaves out.
    return statistics.median(timer.verify(rows) for _ in range(_TIMED_PASSES))


def time_model(setup: Setup, kind: str, cpu_moe: bool = False) -> Iterator[Finding]:
    """`kind` is a field of `Models`. The dense one has the drafter, and the targets."""
    shapes, tiny = TINY if setup.tiny else FULL, setup.tiny
    drafter = shapes.drafter if kind == "dense" else None
    bandwidth = measured(setup).bandwidth  # while the card has room for the probe
    models = load(setup, getattr(shapes, kind), drafter, cpu_moe=cpu_moe)
    model, batch = models.target, models.planned.plan.batch

    def figure(subject: str, target: str, met: bool, detail: str) -> Finding:
        if drafter and not tiny:
            return Finding(target, "met" if met else "missed", detail)
        return Finding(subject, "measured", detail)

    timer = Timer(model, batch)
    one, many = (_pass_seconds(timer, rows, tiny) for rows in (1, DEPTH + 1))
    share = bytes_per_token(model, 0) / one / bandwidth
    of_bandwidth = "" if cpu_moe else f", at {share:.0%} of {bandwidth / 1e9:,.0f} GB/s"
    yield figure("One row", ONE_ROW, share >= LEAST_BANDWIDTH_SHARE, f"{1e3 * one:.2f} ms{of_bandwidth}")
    cost = many / one
    yield figure("16 rows", DRAFT_ROWS, cost <= MOST_DRAFT_COST, f"{1e3 * many:.2f} ms, or {cost:.2f}x")

    prompt_tokens, count = (4, 3) if tiny else (128, reply_length(_TIMED_ROUNDS))
    both = replies(models, prompt_tokens, count, temperature=0.8, warm_up=not tiny)
    yield both.same_tokens("The same tokens with speculation")
    plain, drafted = (each.statistics for each in both)
    speedup = drafted.tokens_per_second / plain.tokens_per_second
    drafting = "a DFlash pass" if drafter else "a free draft"
    detail = (
        f"{speedup:.2f}x: {plain.tokens_per_second:.1f} tokens/s plain, and {drafted.tokens_per_second:.1f} "
        f"at {drafted.tokens_per_round:.1f} a round, with {drafting} in each"
    )
    yield figure("Replies", SPEEDUP, speedup >= LEAST_SPEEDUP, detail)

    for rows in [8] if tiny else [512, 2048]:
        seconds = min(timer.samples(Test(rows, 0), 1 if tiny else 2, warm_up=False))
        yield Finding(f"A prompt of {rows}", "measured", f"{rows / seconds:,.0f} tokens/s")
