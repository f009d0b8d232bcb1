"""Writes large JSON a little at a time, so that neither other streams nor the engine wait for it."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

_TURN_SECONDS = 0.002
_REST = 3  # times as long as the turn took, while the engine needs the interpreter too
_PLACE = secrets.token_hex(16)


@dataclass(frozen=True)
class Listing:
    """A JSON list whose items are made as it is written, `together` at a time."""

    items: Iterable[Any]
    together: int = 1


def to_json(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    # Escaped to ASCII, because some clients split a stream at Unicode's other line breaks too.
    return json.dumps(value, separators=(",", ":"), default=default)


def json_pieces(value: Any) -> Iterator[str]:
    listings: list[Listing] = []

    def place(listing: Listing) -> str:
        listings.append(listing)
        return _PLACE

    first, *others = to_json(value, place).split(f'"{_PLACE}"')
    yield first
    for listing, rest in zip(listings, others, strict=True):
        items, comma = iter(listing.items), ""
        yield "["
        while some := list(islice(items, listing.together)):
            yield comma + to_json(some)[1:-1]
            comma = ","
        yield "]" + rest


async def paced(pieces: Iterable[str], is_busy: Callable[[], bool]) -> AsyncIterator[bytes]:
    """What each turn has made."""
    made, start = [], time.thread_time()
    for piece in pieces:
        made.append(piece)
        if (spent := time.thread_time() - start) > _TURN_SECONDS:
            yield "".join(made).encode()
            await asyncio.sleep(_REST * spent * is_busy())
            made, start = [], time.thread_time()
    yield "".join(made).encode()
