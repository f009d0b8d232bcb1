"""Signs that a reply says little about real use."""

from collections.abc import Sequence

from spec.chat.formats import END_THINK, THINK
from spec.experiments.results import Reply

LOOPS, IN_REASONING = "loops", "ends in reasoning"
_LEAST_REPEATS, _LEAST_LOOP_TOKENS, _LONGEST_PERIOD = 3, 24, 512


def loops(ids: Sequence[object]) -> bool:
    """Whether it ends in one stretch, said at least three times."""
    for period in range(1, min(len(ids) // _LEAST_REPEATS, _LONGEST_PERIOD) + 1):
        span = max(_LEAST_REPEATS * period, _LEAST_LOOP_TOKENS)
        if span <= len(ids) and ids[period - span :] == ids[-span:-period]:
            return True
    return False


def flags_of(prompt: str, reply: Reply) -> list[str]:
    """`prompt` is rendered, since a template may open the reasoning itself."""
    text = THINK * prompt.rstrip().endswith(THINK) + reply.text
    signs = {
        LOOPS: loops(reply.ids or reply.text.split()),
        IN_REASONING: text.rfind(THINK) > text.rfind(END_THINK),
    }
    return [name for name, shown in signs.items() if shown and reply.finish_reason == "length"]
