"""Cuts prompts into the segments of a pass."""

from collections.abc import Sequence

from spec.engine.generation import Generation
from spec.engine.slots import Slot
from spec.target.model import Model, Segment

Busy = tuple[Slot, Generation]


def _next_segment(model: Model, slot: Slot, generation: Generation, budget: int) -> Segment | None:
    """A prompt's next rows, or None while an image is encoded. That goes a step a round, so others go on."""
    request, first = generation.request, len(slot.state.tokens)
    end, embedded = min(first + budget, len(request.prompt)), []
    for place, image in request.images:
        if model.vision and place.start < end and first < place.end:
            if (values := model.vision.advance(image)) is None:
                return None
            start = max(first, place.start)
            embedded.append((start - first, values[start - place.start : end - place.start]))
    scored = int(end == len(request.prompt))
    return Segment(slot.state, request.prompt[first:end], scored=scored, certain=True, embedded=embedded)


def _wait(pair: Busy) -> int:
    """A short prompt goes first, but a long one counts as shorter with every pass that it misses."""
    slot, generation = pair
    return len(generation.request.prompt) - len(slot.state.tokens) >> 2 * generation.passed_over


def prompt_segments(model: Model, reading: Sequence[Busy], budget: int) -> list[tuple[Busy, Segment]]:
    """The next rows of some prompts, as many as fit in `budget`."""
    chosen = []
    for slot, generation in sorted(reading, key=_wait) if budget else ():
        generation.passed_over = 0 if budget else generation.passed_over + 1
        try:
            segment = _next_segment(model, slot, generation, budget) if budget else None
        except Exception as error:  # of this request's image alone
            generation.fail(error)
            continue
        if segment:
            chosen.append(((slot, generation), segment))
            budget -= len(segment.tokens)
    return chosen
