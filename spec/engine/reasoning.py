"""Follows a reply's reasoning, where stop strings do not count, and closes it when its budget is spent."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class Watch(Protocol):
    is_reasoning: bool

    def feed(self, text: str) -> object: ...


class Reasoning(NamedTuple):
    watch: Callable[[], Watch]  # makes one for a reply
    end: str  # its last marker
    budget: int | None  # of tokens
    closing: Sequence[int]


class Thought:
    """One reply's reasoning."""

    def __init__(self, reasoning: Reasoning) -> None:
        self._reasoning, self._watch = reasoning, reasoning.watch()
        self._tokens, self._closing = 0, deque[int]()

    def reach(self, text: str) -> int:
        """Take a token's text. Returns how much of it comes before the end of the reasoning."""
        watch, reach = self._watch, 0
        self._tokens += watch.is_reasoning
        for index, character in enumerate(text, 1):
            was_reasoning = watch.is_reasoning
            watch.feed(character)
            reach = index if was_reasoning or watch.is_reasoning else reach
        return reach

    def imposed(self, may_follow: Callable[[Sequence[int]], bool]) -> int | None:
        """The token that must come next, if any."""
        _, _, budget, closing = self._reasoning
        is_spent = budget is not None and self._tokens >= budget and self._watch.is_reasoning
        if is_spent and not self._closing and may_follow(closing):
            self._closing.extend(closing)
        return self._closing.popleft() if self._closing else None
