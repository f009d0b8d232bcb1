"""What a unit needs of whatever generates its replies: engines here, or a server."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from spec.engine.sampling import Sampling
from spec.experiments.results import Entrant, Reply
from spec.experiments.study.workloads import Messages

# Long enough for a controller to time its first passes. It is in no workload.
WARM_UP = [
    {"role": "user", "content": "Describe, in a few paragraphs, how a river changes on its way to the sea."}
]
WARM_UP_TOKENS = 32


class Job(NamedTuple):
    prompt: list[int]
    sampling: Sampling
    messages: Messages
    arrival: float | None = None  # seconds after its wave's start, if requests arrive at a rate

    def waited(self, ended: float, working: float) -> float | None:
        """For a slot, if its reply ended at this time after so many seconds of work."""
        return None if self.arrival is None else max(ended - self.arrival - working, 0.0)


class Contest(Protocol):
    sources: dict[str, dict[str, Any]]  # what it has loaded, with hashes

    def render(self, messages: Messages) -> str: ...

    def encode(self, text: str) -> list[int]: ...

    def race(self, order: Sequence[Entrant | None], wave: Sequence[Job]) -> list[list[Reply]]:
        """Each entrant's replies to the wave, from cold caches. None is plain decoding."""

    def margins(self, text: Sequence[int], lengths: Collection[int]) -> Mapping[int, float | None]:
        """The gap between the two best logits, after so many tokens of this text."""
