"""Cuts a file of prompts into rows, whichever way it was saved."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spec.support.errors import SpecError
from spec.support.text_input import json_value, read_text

MAX_FILE_BYTES = 1 << 30
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # which text never holds
_LISTS = ("data", "prompts", "questions", "examples", "items", "rows", "records")
_GAP = re.compile(r"[\s,]*")


class Row(NamedTuple):
    place: str  # the file and the line
    value: object  # a text, or a record


def key_of(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def read_rows(name: str, columns: Collection[str]) -> Iterator[Row]:
    """A table's header must have one of the `columns`. Blank rows are skipped."""
    text = read_text(name, MAX_FILE_BYTES).replace("\r", "\n")
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return _table(name, text, columns)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _json(name, text)
    return _lines(name, text)


def _lines(name: str, text: str) -> Iterator[Row]:
    # Not splitlines(), which would also cut at characters that JSON strings may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            yield Row(f"{name}, line {number}", line)


def _values(name: str, text: str, start: int, end: str = "") -> Iterator[Row]:
    """The JSON values that follow each other from `start` to the character `end`, or to the text's end."""
    decoder, line, counted = json.JSONDecoder(), 1, 0
    while text[(start := _GAP.match(text, start).end()) : start + 1] != end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = error.msg if isinstance(error, json.JSONDecodeError) else "it is too deep or too long"
            raise SpecError(f"{name}, line {line} is not valid JSON ({problem}); mend it there") from error
        yield Row(f"{name}, line {line}", value)


def is_message(item: object) -> bool:
    keys = set(map(key_of, item)) if isinstance(item, dict) else set()
    return "role" in keys or {"from", "value"} <= keys


def _json(name: str, text: str) -> Iterator[Row]:
    rows = list(_values(name, text, 0))
    if len(rows) != 1:
        yield from rows
        return
    place, whole = rows[0]
    if isinstance(whole, list) and not (whole and all(map(is_message, whole))):
        for number, row in enumerate(_values(name, text, text.index("[") + 1, "]"), 1):
            yield Row(f"{row.place}, item {number}", row.value)
    elif isinstance(whole, dict) and (key := _list_key(whole)):
        yield from (Row(f"{name}, item {n} of {key}", item) for n, item in enumerate(whole[key], 1))
    else:
        yield Row(place, whole)


def _list_key(record: dict[str, Any]) -> str | None:
    return next((key for key in record if key_of(key) in _LISTS and isinstance(record[key], list)), None)


def _header(line: str, separator: str) -> list[str]:
    return [key_of(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _table(name: str, text: str, columns: Collection[str]) -> Iterator[Row]:
    # Excel may name the separator on a line of its own.
    text = re.sub(r"\A(\s*)(?i:sep)=.(?=\n)", r"\1", text)
    if not (first := re.search(rf"^.*[^\s{_SEPARATORS}].*$", text, re.MULTILINE)):
        return
    csv.field_size_limit(MAX_FILE_BYTES)
    headers = {each: _header(first[0], each) for each in (_NO_SEPARATOR, *_SEPARATORS)}
    separator = max(headers, key=lambda each: (not {*headers[each]}.isdisjoint(columns), len(headers[each])))
    header, skipped = headers[separator], text.count("\n", 0, first.start())
    if {*header}.isdisjoint(columns):
        raise SpecError(
            f"{name}, line {skipped + 1} has the columns {', '.join(header)[:80]}; "
            f"head the prompts' column with one of {', '.join(columns)}"
        )
    if twice := [key for key in columns if header.count(key) > 1]:
        raise SpecError(f"{name}, line {skipped + 1} has the column {twice[0]} twice; rename one")
    lines = io.StringIO(text[first.end() + 1 :])
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    while True:
        place = f"{name}, line {skipped + reader.line_num + 2}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise SpecError(f"{place} is not valid CSV ({error}); check its quotation marks") from error
        if cells is None:
            return
        if "".join(cells[len(header) :]).strip():
            raise SpecError(
                f"{place} has more cells than the header; quote the text that holds {separator!r}"
            )
        if "".join(cells).strip():
            record: dict[str, Any] = dict(zip(header, cells, strict=False))
            for key in record.keys() & {"messages", "conversations", "turns"}:
                record[key] = json_value(record[key], place) if record[key].startswith("[") else record[key]
            yield Row(place, record)
