"""What one reply cost, and how its drafts fared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from spec.drafters.draft_tree import DraftTree


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


@dataclass
class Statistics:
    """The prompt's pass yields the first token, so decoding is timed and counted from the second."""

    cached_tokens: int = 0  # of the prompt, reused from an earlier request
    prompt_tokens: int = 0  # of the prompt, computed
    matched_tokens: int = 0  # of the prompt, the same as the start of a cached text
    cache_reason: str = ""  # why no more were reused
    prompt_seconds: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    depth: int = 0  # of the latest round's draft
    depths: Counter[int] = field(default_factory=Counter)  # rounds, by their deepest verified node
    accepted_lengths: Counter[int] = field(default_factory=Counter)  # rounds, by drafts accepted
    drafted_by: Counter[str] = field(default_factory=Counter)  # verified nodes, by drafter
    accepted_by: Counter[str] = field(default_factory=Counter)

    def add_round(self, tree: DraftTree, verified: Sequence[int], accepted: Sequence[int]) -> None:
        self.depth = max((tree.depths[node] for node in verified), default=0)
        self.depths[self.depth] += 1
        self.accepted_lengths[len(accepted)] += 1
        for node in verified:
            self.drafted_by[tree.sources[node]] += 1
        for node in accepted:
            self.accepted_by[tree.sources[node]] += 1

    @property
    def rounds(self) -> int:
        return self.depths.total()

    @property
    def drafted(self) -> int:
        return self.drafted_by.total()

    @property
    def accepted(self) -> int:
        return self.accepted_by.total()

    @property
    def acceptance(self) -> float:
        return ratio(self.accepted, self.drafted)

    @property
    def tokens_per_round(self) -> float:
        """The target's own token counts too."""
        return ratio(self.tokens - 1, self.rounds)

    @property
    def tokens_per_second(self) -> float:
        return ratio(max(self.tokens - 1, 0), self.seconds)

    @property
    def mean_depth(self) -> float:
        return ratio(sum(depth * rounds for depth, rounds in self.depths.items()), self.rounds)

    @property
    def acceptance_by_position(self) -> list[float]:
        """For positions 1, 2, ...: of the rounds that verified so deep a draft, the share that got there."""

        def at_least(position: int, lengths: Counter[int]) -> int:
            return sum(rounds for length, rounds in lengths.items() if length >= position)

        positions = range(1, max(self.depths, default=0) + 1)
        return [at_least(p, self.accepted_lengths) / at_least(p, self.depths) for p in positions]

    def prompt_cache(self) -> dict[str, int | str]:
        counts = {
            "matched": self.matched_tokens,
            "reused": self.cached_tokens,
            "computed": self.prompt_tokens,
        }
        return {**counts, "reason": self.cache_reason}

    def timings(self) -> dict[str, float]:
        """The figures under llama-server's names."""
        return {
            "cache_n": self.cached_tokens,
            "prompt_n": self.prompt_tokens,
            "prompt_ms": 1e3 * self.prompt_seconds,
            "prompt_per_token_ms": ratio(1e3 * self.prompt_seconds, self.prompt_tokens),
            "prompt_per_second": ratio(self.prompt_tokens, self.prompt_seconds),
            "predicted_n": self.tokens,
            "predicted_ms": 1e3 * self.seconds,
            "predicted_per_token_ms": ratio(1e3, self.tokens_per_second),
            "predicted_per_second": self.tokens_per_second,
            "draft_n": self.drafted,
            "draft_n_accepted": self.accepted,
            "draft_depth": self.depth,
            "rounds": self.rounds,
        }
