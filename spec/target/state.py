"""What a model remembers of one sequence."""

from collections.abc import Sequence

from spec.kernels.backend import Cache, Span


class SequenceState:
    """Committed tokens, and a tree of pending rows after them.

    A pass only adds pending rows. `commit` keeps one path through them and forgets the rest,
    so a rejected draft leaves nothing to undo.
    """

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.tokens: list[int] = []
        self._pending_tokens: list[int] = []
        self._pending_parents: list[int] = []

    @property
    def pending(self) -> int:
        return len(self._pending_tokens)

    def span(self, tokens: Sequence[int], parents: Sequence[int] | None) -> Span:
        """Describe a pass that would add these rows, without adding them."""
        if parents is None:
            parents = range(self.pending - 1, self.pending + len(tokens) - 1)
        in_order = all(-1 <= parent < row for row, parent in enumerate(parents, self.pending))
        if not tokens or len(parents) != len(tokens) or not in_order:
            raise ValueError("a segment needs tokens, each with a parent that comes before it")
        return Span(self.cache, len(self.tokens), [*self._pending_parents, *parents], len(tokens))

    def add(self, tokens: Sequence[int], span: Span) -> None:
        self._pending_tokens += tokens
        self._pending_parents = span.parents

    def follow(self, tokens: Sequence[int]) -> list[int]:
        """The longest path of pending rows that spells the start of `tokens`."""
        path = [-1]
        for row, (token, parent) in enumerate(zip(self._pending_tokens, self._pending_parents, strict=True)):
            if len(path) <= len(tokens) and parent == path[-1] and token == tokens[len(path) - 1]:
                path.append(row)
        return path[1:]

    def commit(self, path: Sequence[int]) -> None:
        """Append these pending rows, each the child of the one before, and drop all the others."""
        steps = zip(path, [-1, *path], strict=False)
        if any(not 0 <= row < self.pending or self._pending_parents[row] != parent for row, parent in steps):
            raise ValueError("only a path that starts at the committed text can be committed")
        self.cache.keep(len(self.tokens), list(path))
        self.tokens += [self._pending_tokens[row] for row in path]
        self._pending_tokens, self._pending_parents = [], []

    def truncate(self, length: int) -> None:
        """Go back to a prefix, to reuse it for another prompt."""
        del self.tokens[length:]
        self.commit([])

    def fork(self, length: int) -> "SequenceState":
        """An independent state for a prefix of the committed text."""
        forked = SequenceState(self.cache.fork(min(length, len(self.tokens))))
        forked.tokens = self.tokens[:length]
        return forked


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = zip(first, second, strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))
