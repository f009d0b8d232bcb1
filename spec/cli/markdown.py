"""Shows a reply's Markdown in a terminal as it comes."""

import itertools
import time
from collections.abc import Iterable

from markdown_it import MarkdownIt
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines

from spec.chat.parser import Part
from spec.support.text import printable

# Drawing holds up the engine, so it gets only this share of the time.
_DRAWING_SHARE = 0.03
# Rich would drop HTML, such as the <T> of a generic type, and an entity could spell a control character.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("entity")


def _rendered(text: str) -> Markdown:
    # Without hyperlinks, a link's address is shown, and so cannot hide behind its text.
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(text)
    return markdown


def _last_block_start(text: str) -> int:
    """Only whole lines count, as the next character can change what a line is."""
    lines = text.split("\n")[:-1]
    starts = [each.map[0] for each in _PARSER.parse("\n".join(lines)) if each.map and not each.level]
    return sum(len(line) + 1 for line in lines[: max(starts, default=0)])


class _Screen:
    """Whole blocks are printed for good. The last is drawn again and again, as far as it fits."""

    def __init__(self, live: Live) -> None:
        self._live, self._console = live, live.console
        self.open_text, self._due = "", 0.0

    def settle(self, length: int) -> None:
        done, self.open_text = self.open_text[:length], self.open_text[length:]
        if done.strip():
            self._live.update("")
            self._console.print(_rendered(done))
            if self.open_text:
                self._console.print()

    def draw(self) -> None:
        if (start := time.perf_counter()) >= self._due:
            self.settle(_last_block_start(self.open_text))
            lines = self._console.render_lines(_rendered(self.open_text), pad=False)
            self._live.update(SegmentLines(lines[1 - self._console.height :], new_lines=True), refresh=True)
            self._due = start + (time.perf_counter() - start) / _DRAWING_SHARE


def show_markdown(parts: Iterable[Part], console: Console) -> None:
    """Reasoning is shown dimmed, as it is."""
    for kind, some in itertools.groupby(parts, lambda part: part.kind):
        (_show_reasoning if kind == "reasoning" else _show_content)(
            (printable(part.text) for part in some), console
        )


def _show_reasoning(pieces: Iterable[str], console: Console) -> None:
    for piece in pieces:
        console.out(piece, style="dim", end="", highlight=False)
    console.out("\n")


def _show_content(pieces: Iterable[str], console: Console) -> None:
    with Live(console=console, auto_refresh=False, transient=True) as live:
        screen = _Screen(live)
        try:
            for piece in pieces:
                screen.open_text += piece
                screen.draw()
        finally:
            screen.settle(len(screen.open_text))
