"""What a model remembers of one sequence."""

from collections.abc import Collection, Iterator, Sequence

from spec.kernels.backend import Backend, Cache, Recurrent, RecurrentSpan, Snapshots, Span
from spec.kernels.operations import CacheTypes
from spec.target.architectures.parts.config import Config
from spec.target.vision.places import ImagePlace, first_difference, position
from spec.target.window import Window


class SequenceState:
    """Committed tokens, and a tree of pending rows after them.

    A pass only adds pending rows. `commit` keeps one path through them and forgets the rest,
    so a rejected draft leaves nothing to undo.

    Attention can go back to any prefix. Recurrent layers can go back only to a snapshot, which is taken
    whenever the committed text reaches one of the `marks`. Sliding layers keep the window before each mark.
    """

    def __init__(
        self, cache: Cache, recurrent: Recurrent | None = None, window: Window | None = None
    ) -> None:
        self.cache, self.recurrent, self.window = cache, recurrent, window
        self.sliding_token_bytes = sum(cache.seat_bytes[layer] for layer in window.layers) if window else 0
        self.token_bytes = sum(cache.seat_bytes) - self.sliding_token_bytes  # of the layers that hold all
        self.tokens: list[int] = []
        self.images: Sequence[ImagePlace] = ()  # of the text, perhaps beyond what has been read
        self.marks: Collection[int] = ()
        self.snapshots: dict[int, Recurrent] = {}  # never changed once filled, so forks share them
        self.dropped_at: int | None = None  # from here on it is not what reading its tokens would give
        self._pending_tokens: list[int] = []
        self._pending_parents: list[int] = []

    @classmethod
    def empty(cls, backend: Backend, config: Config, types: CacheTypes) -> "SequenceState":
        cache = backend.cache(config.caches, types)
        recurrent = (
            backend.recurrent_state(len(config.recurrent_layers), config.delta) if config.delta else None
        )
        sliding = frozenset(layer for layer, shape in enumerate(config.caches) if shape.window)
        return cls(cache, recurrent, Window(config.window, sliding) if sliding else None)

    @property
    def pending(self) -> int:
        return len(self._pending_tokens)

    @property
    def snapshot_bytes(self) -> int:
        """What a mark takes."""
        sliding = self.window.size * self.sliding_token_bytes if self.window else 0
        return sliding + (self.recurrent.nbytes if self.recurrent else 0)

    @property
    def marked_bytes(self) -> int:
        """What its sliding layers hold for the marks alone."""
        return self.window.surplus(len(self.tokens)) * self.sliding_token_bytes if self.window else 0

    def held_runs(self) -> Iterator[tuple[int, int, int, int]]:
        """Each run of committed seats that a layer holds: the layer, a seat's bytes, first and end."""
        for layer, size in enumerate(self.cache.seat_bytes):
            window = self.window if self.window and layer in self.window.layers else None
            for first, end in window.held(len(self.tokens)) if window else [(0, len(self.tokens))]:
                yield layer, size, first, end

    @property
    def exact_length(self) -> int:
        return len(self.tokens) if self.dropped_at is None else self.dropped_at

    def span(self, tokens: Sequence[int], parents: Sequence[int] | None, certain: bool = False) -> Span:
        """Describe a pass that would add these rows, without adding them."""
        chain = range(self.pending - 1, self.pending + len(tokens) - 1)
        parents = chain if parents is None else parents
        in_order = all(-1 <= parent < row for row, parent in enumerate(parents, self.pending))
        if not tokens or len(parents) != len(tokens) or not in_order:
            raise ValueError("a segment needs tokens, each with a parent that comes before it")
        tree = [*self._pending_parents, *parents]
        if certain and (self.pending or tree != list(chain)):
            raise ValueError("certain rows must be a chain that starts at the committed text")
        positions = [position(self.images, at) for at in self.places(tree)] if self.images else ()
        blanks = self._blanks(len(tokens)) if certain else []
        recurrent = RecurrentSpan(self.recurrent, certain, blanks) if self.recurrent else None
        return Span(self.cache, len(self.tokens), tree, len(tokens), positions, recurrent)

    def places(self, parents: Sequence[int]) -> list[int]:
        """Where in the text each new row would be. The `parents` are of the pending rows too."""
        indices: list[int] = []
        for parent in parents:
            indices.append(len(self.tokens) if parent < 0 else indices[parent] + 1)
        return indices[self.pending :]

    def _blanks(self, rows: int) -> Snapshots:
        """Snapshots to fill, for the marks among the next rows."""
        length, recurrent = len(self.tokens), self.recurrent
        return [
            (at - length, recurrent.blank()) for at in self.marks if recurrent and 0 < at - length <= rows
        ]

    def add(self, tokens: Sequence[int], span: Span, certain: bool = False) -> None:
        self._pending_tokens += tokens
        self._pending_parents = span.parents
        if certain:
            self._append(list(range(len(tokens))), span.recurrent.snapshots if span.recurrent else ())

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
        path, snapshots = list(path), self._blanks(len(path))
        if self.recurrent:
            self.recurrent.keep(path, snapshots)
        self._append(path, snapshots)

    def _append(self, path: list[int], snapshots: Snapshots) -> None:
        self.cache.keep(len(self.tokens), path)
        for rows, snapshot in snapshots:
            self.snapshots[len(self.tokens) + rows] = snapshot
        self.tokens += [self._pending_tokens[row] for row in path]
        self._pending_tokens, self._pending_parents = [], []
        self._slide()

    def _slide(self) -> None:
        for first, end in self.window.slide(len(self.tokens), self.marks) if self.window else ():
            self.cache.release(first, end)

    def mark(self, positions: Collection[int]) -> None:
        """Hold snapshots at these lengths only: those that it has, and the others as it gets there."""
        self.marks = frozenset(positions if self.recurrent or self.window else ())
        self._slide()
        if not self.recurrent:
            return
        self.snapshots = {at: snapshot for at, snapshot in self.snapshots.items() if at in self.marks}
        if self.tokens and (length := len(self.tokens)) in self.marks and length not in self.snapshots:
            self.snapshots[length] = self.recurrent.copy()

    def shared_with(self, tokens: Sequence[int], images: Sequence[ImagePlace] = ()) -> int:
        """How much of the start of a text this has read."""
        shared = min(common_prefix(self.tokens, tokens), self.exact_length)
        different = first_difference(self.images, images)
        return shared if different is None else min(shared, different)

    def restorable(self, length: int) -> int:
        """The longest prefix, up to `length`, that it can go back to."""
        length = min(length, self.exact_length)
        if self.window:
            return self.window.restorable(length)
        if not self.recurrent or length == len(self.tokens):
            return length
        return max((at for at in self.snapshots if at <= length), default=0)

    def _recurrent_at(self, length: int) -> Recurrent | None:
        if not self.recurrent:
            return None
        if length:
            return (self.recurrent if length == len(self.tokens) else self.snapshots[length]).copy()
        start = self.recurrent.blank()
        start.numpy().fill(0)
        return start

    def truncate(self, length: int) -> None:
        """Go back to the `restorable` prefix, to reuse it for another prompt."""
        if (length := self.restorable(length)) < len(self.tokens):
            self.recurrent = self._recurrent_at(length)
        del self.tokens[length:]
        self.window = self.window and self.window.cut(length)
        self.snapshots = {at: snapshot for at, snapshot in self.snapshots.items() if at <= length}
        self.dropped_at = None
        self.commit([])

    def fork(self, length: int) -> "SequenceState":
        """An independent state for the `restorable` prefix."""
        length = self.restorable(length)
        forked = SequenceState(
            self.cache.fork(length), self._recurrent_at(length), self.window and self.window.cut(length)
        )
        forked.tokens, forked.images = self.tokens[:length], self.images
        forked.snapshots = {at: snapshot for at, snapshot in self.snapshots.items() if at <= length}
        forked.marks = (
            frozenset(at for at in self.marks if at <= length) if self.window else frozenset(forked.snapshots)
        )
        return forked

    def note_dropped(self, first: int, count: int) -> None:
        self.dropped_at = min(first, self.exact_length)
        del self.tokens[first : first + count]
        self.commit([])


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    length, start = min(len(first), len(second)), 0
    # Lists compare far faster than a loop does.
    while start < length and first[start : start + 256] == second[start : start + 256]:
        start += 256
    return next((index for index in range(start, length) if first[index] != second[index]), length)
