"""Decides how much of a text a drafter holds."""

# A drafter that may not read much at once holds no more than this, so that its cost stops growing.
LONGEST_HELD = 4096


def restart_point(
    skipped: int, position: int, length: int, window: int, limit: int, earliest: int = 0
) -> int | None:
    """Where to start reading afresh, or None to go on.

    The drafter holds a text of `length` from `skipped` to `position`, and can hold `limit` tokens.
    It may read `window` tokens, and none before `earliest`.
    """
    limit = min(limit, max(LONGEST_HELD, 2 * window))
    window = max(1, min(window, length - earliest, length if length <= limit else limit // 2))
    covered, behind = length - skipped, length - position
    # Reading again only for twice the text, or with much to read anyway, keeps the total cost in bounds.
    worth_widening = window >= 2 * covered or covered < window <= 3 * behind
    return length - window if behind > window or covered > limit or worth_widening else None
