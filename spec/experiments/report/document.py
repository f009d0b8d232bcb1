"""A report's parts, as HTML, as Markdown and in a terminal. Any text in them may be a stranger's."""

import base64
import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from spec.support.text import one_line, printable

PLOT_FOLDER = "plots"


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Plot(NamedTuple):
    name: str
    caption: str
    svg: str


class Quote(NamedTuple):
    """Text that is shown as it is, and folded away in HTML."""

    label: str
    text: str


Block = Heading | Paragraph | Table | Plot | Quote

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d8dee4; }
p { max-width: 50rem; }
img { max-width: 100%; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e6eaee; }
th { border-bottom: 2px solid #8c959f; }
small { color: #57606a; white-space: nowrap; }
pre { white-space: pre-wrap; background: #f6f8fa; padding: .8rem; }
summary { cursor: pointer; }
"""
_INTERVAL = re.compile(r"(?<= )\([-+\d.x%]+ to [-+\d.x%]+\)$")


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _html_row(cells: Sequence[str], tag: str) -> str:
    texts = (_INTERVAL.sub(r"<small>\g<0></small>", _escaped(cell)) for cell in cells)
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"


def _html_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{_escaped(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{_escaped(text)}</p>"
        case Table(header, rows):
            body = "\n".join(_html_row(row, "td") for row in rows)
            return f'<div class="table"><table>{_html_row(header, "th")}\n{body}</table></div>'
        case Plot(_, caption, svg):
            data = base64.b64encode(svg.encode()).decode()
            return f'<img alt="{_escaped(caption)}" src="data:image/svg+xml;base64,{data}">'
        case Quote(label, text):
            return f"<details><summary>{_escaped(label)}</summary><pre>{_escaped(text)}</pre></details>"


def as_html(title: str, blocks: Sequence[Block]) -> str:
    body = "\n".join(map(_html_block, blocks))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{_escaped(title)}</title><style>{_STYLE}</style></head>\n<body>\n{body}\n</body></html>\n"
    )


def _inline(text: str) -> str:
    """With whatever could start markup, a link or a formula escaped."""
    marked = re.sub(r"[\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text))
    return html.escape(marked, quote=False)


def _markdown_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_inline(text)}"
        case Paragraph(text):
            return _inline(text)
        case Table(header, rows):
            first, *lines = ("| " + " | ".join(map(_inline, row)) + " |" for row in (header, *rows))
            return "\n".join([first, "|---" * len(header) + "|", *lines])
        case Plot(name, caption, _):
            return f"![{_inline(caption)}]({PLOT_FOLDER}/{name}.svg)"
        case Quote(label, text):
            fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
            return f"**{_inline(label)}**\n\n{fence}text\n{printable(text)}\n{fence}"


def as_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_markdown_block, blocks)) + "\n"
