"""A report's parts, as HTML, Markdown and LaTeX. Any text in them may be a stranger's."""

import base64
import html
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spec.support.text import one_line, printable

PLOT_FOLDER = "plots"


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str


class Answer(NamedTuple):
    """A paragraph that stands out, after its bold start."""

    lead: str
    text: str


class Terms(NamedTuple):
    meanings: Mapping[str, str]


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


Block = Heading | Paragraph | Answer | Terms | Table | Plot | Quote

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #57606a; --paper: #fff; --panel: #f3f6f9;
  --line: #d8dee4; --accent: #0072b2; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e2e7ec; --faint: #a3adb8; --paper: #14181d; --panel: #1f262e; --line: #39424c;
    --accent: #56b4e9; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 72rem;
  margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { line-height: 1.2; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid var(--line); }
p, dl { max-width: 50rem; }
.answer { padding: .7rem 1rem; background: var(--panel); border-left: 4px solid var(--accent); }
dl { color: var(--faint); font-size: 14px; }
dt, dd { display: inline; margin: 0; }
dt { font-weight: 600; color: var(--ink); }
img { display: block; width: min(100%, 32rem); margin: 1rem 0; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
th, td { padding: .3rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line); }
th { border-bottom: 2px solid var(--faint); vertical-align: bottom; }
tr > :first-child { position: sticky; left: 0; padding-left: 0; background: var(--paper);
  min-width: min(9rem, 40vw); max-width: min(28rem, 45vw); overflow-wrap: anywhere; }
small { display: block; color: var(--faint); white-space: nowrap; }
pre { white-space: pre-wrap; background: var(--panel); padding: .8rem; }
summary { cursor: pointer; }
"""
_INTERVAL = re.compile(r"(?<= )\([-+\d.x%]+ to [-+\d.x%]+\)(, \d+ of \d+)?$")


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _html_row(cells: Sequence[str], tag: str) -> str:
    texts = [_INTERVAL.sub(r"<small>\g<0></small>", _escaped(cell)) for cell in cells]
    texts[0] = re.sub(r"[/+_(]|,(?! )", r"\g<0><wbr>", _escaped(cells[0]))  # where a long name may break
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"


def _html_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{_escaped(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{_escaped(text)}</p>"
        case Answer(lead, text):
            return f'<p class="answer"><strong>{_escaped(lead)}</strong> {_escaped(text)}</p>'
        case Terms(meanings):
            items = (
                f"<div><dt>{_escaped(k)}.</dt> <dd>{_escaped(v)}</dd></div>" for k, v in meanings.items()
            )
            return f"<dl>{''.join(items)}</dl>"
        case Table(header, rows):
            body = "\n".join(_html_row(row, "td") for row in rows)
            return f'<div class="table" tabindex="0"><table>{_html_row(header, "th")}\n{body}</table></div>'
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
        case Answer(lead, text):
            return f"**{_inline(lead)}** {_inline(text)}"
        case Terms(meanings):
            return "\n".join(f"- **{_inline(term)}.** {_inline(text)}" for term, text in meanings.items())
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


_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
)


def _latex_row(cells: Sequence[str]) -> str:
    name, *figures = (one_line(cell).translate(_LATEX) for cell in cells)
    return " & ".join([name, *(re.sub(r"(?<=\d)x\b", r"$\\times$", each) for each in figures)]) + r" \\"


def as_latex(table: Table) -> str:
    start = r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    body = r"\toprule", _latex_row(table.header), r"\midrule", *map(_latex_row, table.rows), r"\bottomrule"
    return "\n".join([*start, *body, r"\end{tabular}", ""])
