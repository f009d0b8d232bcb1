"""What a part of the check is given, and what it yields."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from spec.kernels.cards import Card

LEAST_BANDWIDTH_SHARE, MOST_DRAFT_COST, LEAST_SPEEDUP = 0.8, 1.2, 4.5
ONE_ROW = f"One row at {LEAST_BANDWIDTH_SHARE:.0%} of the memory's bandwidth"
DRAFT_ROWS = f"16 rows within {MOST_DRAFT_COST}x of one"
SPEEDUP = f"{LEAST_SPEEDUP}x plain decoding at 6.5 tokens a round"
TARGETS = (ONE_ROW, DRAFT_ROWS, SPEEDUP)
OUT_OF_TIME = "its time was up"

Verdict = Literal["passed", "FAILED", "met", "missed", "measured", "skipped", "warning"]


class NoRoomError(Exception):
    """A reason to skip a part."""


class Setup(NamedTuple):
    card: Card
    tiny: bool


class Finding(NamedTuple):
    subject: str
    verdict: Verdict
    detail: str


class Part(NamedTuple):
    name: str
    run: Callable[[Setup], Iterator[Finding]]  # it must pickle
    share: float  # the most that it may take of the whole time, so that a slow part leaves some for the next


def checked(subject: str, holds: bool, detail: str) -> Finding:
    return Finding(subject, "passed" if holds else "FAILED", detail)
