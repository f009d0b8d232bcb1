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


def prompt_segments(model: Model, reading: Sequence[Busy], budget: int) -> list[tuple[Busy, Segment]]:
    """The next rows of some prompts, as many as fit in `budget`."""
    chosen = []
    # A short prompt should not wait for a long one.
    for slot, generation in sorted(
        reading, key=lambda pair: len(pair[1].request.prompt) - len(pair[0].state.tokens)
    ):
        try:
            segment = _next_segment(model, slot, generation, budget) if budget else None
        except Exception as error:  # of this request's image alone
            generation.fail(error)
            continue
        if segment:
            chosen.append(((slot, generation), segment))
            budget -= len(segment.tokens)
    return chosen
