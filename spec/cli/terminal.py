"""Shows a reply as it comes, and then what speculation did for it."""

import sys
from typing import TYPE_CHECKING

import click

from spec.support.text import one_line, printable

if TYPE_CHECKING:
    from spec.engine.engine import Engine
    from spec.engine.generation import Generation

_COLOURS = ("green", "cyan", "magenta", "yellow", "blue")
_POSITIONS_SHOWN = 12


def _colours(engine: "Engine") -> dict[str | None, str]:
    return {drafter.name: _COLOURS[index % len(_COLOURS)] for index, drafter in enumerate(engine.drafters)}


def show_reply(engine: "Engine", generation: "Generation", coloured: bool) -> None:
    """A file or pipe gets the exact text. A terminal gets none of the model's control characters."""
    colours = _colours(engine) if coloured else {}
    guarded = coloured or sys.stdout.isatty()
    try:
        for token in generation:
            text = printable(token.text) if guarded else token.text
            sys.stdout.write(click.style(text, colours[token.source]) if token.source in colours else text)
            sys.stdout.flush()
    finally:
        if generation.tokens:
            print(flush=True)


def show_report(engine: "Engine", generation: "Generation", coloured: bool) -> None:
    numbers, sampling = generation.statistics, generation.request.sampling
    cached = f" ({numbers.cached_tokens} more reused)" if numbers.cached_tokens else ""
    seed = f", seed {generation.sampler.seed}" if sampling.temperature else ""
    ending = ""
    if generation.finish_reason == "length":
        ending = (
            ", ended by -n" if generation.limit == sampling.max_tokens else ", ended by the context size (-c)"
        )
    lines = [
        ("prompt", f"{numbers.prompt_tokens} tokens in {numbers.prompt_seconds:.2f} s{cached}"),
        ("reply", f"{numbers.tokens} tokens at {numbers.tokens_per_second:.1f} tokens/s{seed}{ending}"),
    ]
    if numbers.matched_tokens:
        lines.insert(1, ("cache", one_line(numbers.cache_reason)))
    if generation.dropped:
        lines.append(("context", f"shifts dropped {generation.dropped} tokens from the model's view"))
    if engine.drafters:
        lines += _speculation_lines(engine, generation, coloured)
    print(file=sys.stderr)
    for label, text in lines:
        print(f"{label:<12}{text}", file=sys.stderr)


def _speculation_lines(engine: "Engine", generation: "Generation", coloured: bool) -> list[tuple[str, str]]:
    numbers = generation.statistics
    depth = f"depth {numbers.mean_depth:.1f} on average and {max(numbers.depths, default=0)} at most"
    lines = [("rounds", f"{numbers.rounds}, of {numbers.tokens_per_round:.2f} tokens each; {depth}")]
    if numbers.drafted:
        each = ", ".join(
            f"{click.style(name, colour) if coloured else name} "
            f"{numbers.accepted_by[str(name)]} of {numbers.drafted_by[str(name)]}"
            for name, colour in _colours(engine).items()
        )
        rates = numbers.acceptance_by_position
        shown = " ".join(f"{rate:.0%}" for rate in rates[:_POSITIONS_SHOWN])
        lines += [
            (
                "accepted",
                f"{numbers.accepted} of {numbers.drafted} drafted ({numbers.acceptance:.0%}): {each}",
            ),
            ("by position", shown + (" ..." if len(rates) > _POSITIONS_SHOWN else "")),
        ]
    return [*lines, ("controller", one_line(engine.controller.explain()))]
