"""Where in a text recurrent state is worth keeping."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from spec.target.tokenizer.vocabulary import Vocabulary

# How likely a later prompt is to part from this text just after a checkpoint.
ORDINARY, BOUNDARY, PINNED = 1, 4, 1 << 40
Checkpoints = dict[int, int]  # position -> one of those

_LONGEST_HEADER = 24  # tokens from the end of one message to the content of the next
_LEAST_STEP = 16
_MOST_CANDIDATES = 2048


def message_starts(prompt: Sequence[int], vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """For each message but the first: where the one before it ends, and where its own content starts."""
    control, starts = set(vocabulary.control.values()), []
    for end in (index + 1 for index, token in enumerate(prompt) if token in vocabulary.end_tokens):
        # A header is a control token, and then the rest of its line.
        header = itertools.dropwhile(
            lambda index: prompt[index] not in control, range(end, min(end + _LONGEST_HEADER, len(prompt)))
        )
        starts.append((end, next((i + 1 for i in header if b"\n" in vocabulary.piece(prompt[i])), end)))
    return starts


def reply_start(prompt: Sequence[int], starts: Sequence[tuple[int, int]]) -> int:
    """A template may write a reply's start, such as the opening of its reasoning, differently next time."""
    last = len(prompt) - 1
    return min(starts[-1][1], last) if starts and last - starts[-1][1] <= _LONGEST_HEADER else last


def plan(
    length: int,
    starts: Sequence[tuple[int, int]],
    images: Iterable[int],
    held: Iterable[int],
    resumed: int,
    step: int,
) -> Checkpoints:
    """Choose the checkpoints of a prompt that is read from `resumed` on. Earlier ones must be `held`."""
    last = length - 1  # that token is always computed, for its logits
    worths = {min(at, last): BOUNDARY for at in (*(content for _, content in starts), *images)}
    # The end of the system prompt, and the start of the reply.
    pinned = [*starts[0], starts[-1][1]] if starts else []
    worths |= {min(at, last): PINNED for at in (*pinned, last)}
    chosen = {at for at in worths if at > resumed} | {at for at in held if at <= resumed} | {resumed}
    step = max(step, _LEAST_STEP)
    for before, after in itertools.pairwise(sorted({0, *chosen})):
        chosen.update(at for at in range(before + step, after - step // 2, step) if at > resumed)
    return {at: worths.get(at, ORDINARY) for at in sorted(chosen) if at}


def thinned(checkpoints: Mapping[int, int], most: int) -> Checkpoints:
    """Drop those whose loss costs least: the text that falls back, times how far it falls."""
    positions = sorted(checkpoints)
    if (stride := -(-len(positions) // max(most, _MOST_CANDIDATES))) > 1:
        positions = [
            at for index, at in enumerate(positions) if not index % stride or checkpoints[at] == PINNED
        ]
    worths = [float(checkpoints[at]) for at in positions]
    while len(positions) > most:
        # A reply follows the last one, and a prompt may part from the text anywhere in that.
        gaps = np.diff([0, *positions, 2 * positions[-1]])
        cheapest = int(np.argmin(gaps[:-1] * gaps[1:] * worths))
        del positions[cheapest], worths[cheapest]
    return {at: checkpoints[at] for at in positions}
