"""Translates llama.cpp's GBNF to Lark.

Every character becomes a lexeme of its own. llguidance's own converter joins them, and its greedy
lexer then refuses text that the grammar allows.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from spec.support.errors import SettingError
from spec.target.tokenizer.vocabulary import Vocabulary

MAX_RULES = 4096
MAX_NESTING = 24
MAX_REPEATS = 100_000
_MOST_BLANKS = 100

_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[^xuU]"
_SPACE = re.compile(r"(?:\s|#[^\r\n]*)*")
_NAME = re.compile(r"[\w-]+")
_HEAD = re.compile(r"([\w-]+)\s*::=")
_LITERAL = re.compile(rf'"((?:{_CHARACTER}|[^"\\])*)"')
_CLASS = re.compile(rf"\[(\^?+)((?:{_CHARACTER}|[^\]\\])+)\]")
_RANGE = re.compile(rf"({_CHARACTER}|.)(?:-({_CHARACTER}|.))?", re.DOTALL)
_TOKEN = re.compile(r"(!?)(<\[(\d{1,10})\]>|<[^>\s]+>)")
_REPEAT = re.compile(r"[*+?]|\{\s*(\d{1,10})\s*(?:(,)\s*(\d{0,10})\s*)?\}")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class _Piece(NamedTuple):
    lark: str
    # 0 if it cannot be empty; otherwise, how many counted copies of an empty part it can hold.
    blanks: Callable[[], int] = lambda: 0

    def grouped(self) -> "_Piece":
        return self._replace(lark=f"({self.lark})")


_EMPTY = _Piece('""', lambda: 1)


def gbnf_to_lark(text: str, vocabulary: Vocabulary) -> str:
    return _Translator(text, vocabulary).rules()


class _Translator:
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._text, self._position = text, 0
        self._vocabulary = vocabulary
        self._names = {"root": "start"}
        self._blanks: dict[str, int] = {}  # by rule
        self._counted: list[tuple[int, _Piece]] = []  # with their positions

    def _fail(self, problem: str) -> NoReturn:
        line = self._text.count("\n", 0, self._position) + 1
        rest = self._text[self._position : self._position + 20]
        raise SettingError(
            "grammar", f"{problem} on line {line}, " + (f"at {rest!r}" if rest else "at its end")
        )

    def _peek(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if space := _SPACE.match(self._text, self._position):
            self._position = space.end()
        return re.compile(pattern).match(self._text, self._position)

    def _take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if found := self._peek(pattern):
            self._position = found.end()
        return found

    def _rule(self, name: str) -> str:
        if name not in self._names and len(self._names) >= MAX_RULES:
            self._fail(f"has over {MAX_RULES} rules")
        return self._names.setdefault(name, f"r{len(self._names)}")

    def rules(self) -> str:
        bodies = {}
        while not self._peek(r"\Z"):
            if not (head := self._take(_HEAD)):
                self._fail("needs a rule like `name ::= ...`")
            bodies[self._rule(head[1])] = self._alternatives(0)
        for name, rule in self._names.items():
            if rule not in bodies:
                raise SettingError("grammar", f"has no rule {name[:60]!r}; define it with `::=`")
        if self._counted:
            self._check_counts(bodies)
        return "".join(f"{rule}: {body.lark}\n" for rule, body in bodies.items())

    def _check_counts(self, bodies: dict[str, _Piece]) -> None:
        """Many copies of something that may be empty would hold the parser for minutes on one token."""
        for rule, body in [*reversed(bodies.items()), *bodies.items()] * 2:
            self._blanks[rule] = min(body.blanks(), _MOST_BLANKS + 1)
        for position, piece in self._counted:
            if piece.blanks() > _MOST_BLANKS:
                self._position = position
                self._fail(f"is too ambiguous: it counts over {_MOST_BLANKS} of a part that may be empty,")

    def _alternatives(self, depth: int) -> _Piece:
        options = [self._sequence(depth)]
        while self._take(r"\|"):
            options.append(self._sequence(depth))
        return _Piece(
            " | ".join(each.lark for each in options), lambda: max(each.blanks() for each in options)
        )

    def _sequence(self, depth: int) -> _Piece:
        items = []
        while not self._peek(r"[|)]|\Z") and not self._peek(_HEAD):
            item, repeats = self._item(depth), 0
            while repeat := self._take(_REPEAT):
                if depth + repeats > MAX_NESTING or repeats > 2:
                    self._fail(f"is nested over {MAX_NESTING} deep, or stacks its repeats,")
                item, repeats = self._repeated(item.grouped() if repeats else item, repeat), repeats + 1
            items.append(item)

        def blanks() -> int:
            each = [item.blanks() for item in items]
            return max(each) if all(each) else 0

        return _Piece(" ".join(item.lark for item in items), blanks) if items else _EMPTY

    def _repeated(self, item: _Piece, repeat: re.Match[str]) -> _Piece:
        if repeat[1] is None:
            return _Piece(item.lark + repeat[0], lambda: item.blanks() or int(repeat[0] != "+"))
        least, most = int(repeat[1]), repeat[3] if repeat[2] else repeat[1]
        if not least <= (count := int(most or least)) <= MAX_REPEATS:
            self._fail(f"needs counts that rise, up to {MAX_REPEATS}, in {repeat[0]}")
        if most and not count:
            return _EMPTY
        piece = _Piece(
            f"{item.lark}{{{least},{most and count}}}", lambda: item.blanks() * count or int(not least)
        )
        self._counted.append((repeat.start(), piece))
        return piece

    def _item(self, depth: int) -> _Piece:
        if literal := self._take(_LITERAL):
            characters = re.findall(f"{_CHARACTER}|.", literal[1], re.DOTALL)
            lexemes = [f"/{self._escaped(self._code(each))}/" for each in characters]
            return _Piece(" ".join(lexemes)).grouped() if lexemes else _EMPTY
        if found := self._take(_CLASS):
            return _Piece(f"/[{found[1]}{''.join(self._range(*pair) for pair in _RANGE.findall(found[2]))}]/")
        if self._take(r"\."):
            return _Piece("/(?s:.)/")
        if name := self._take(_NAME):
            rule = self._rule(name[0])
            return _Piece(rule, lambda: self._blanks.get(rule, 0))
        if token := self._take(_TOKEN):
            return _Piece(f"<[{'^' if token[1] else ''}{self._token_id(token)}]>")
        if not self._take(r"\("):
            self._fail("has something unclosed, badly escaped or out of place")
        if depth >= MAX_NESTING:
            self._fail(f"is nested over {MAX_NESTING} deep")
        inside = self._alternatives(depth + 1)
        if not self._take(r"\)"):
            self._fail("needs a `)`")
        return inside.grouped()

    def _code(self, character: str) -> int:
        if len(character) <= 2:
            return ord(_ESCAPES.get(character[1:], character[-1]))
        return int(character[2:], 16)

    def _escaped(self, code: int) -> str:
        if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            self._fail(f"has U+{code:X}, which is not a character,")
        return f"\\x{{{code:x}}}"

    def _range(self, first: str, last: str) -> str:
        low, high = self._code(first), self._code(last or first)
        if low > high:
            self._fail(f"has the backwards range {first}-{last}")
        return f"{self._escaped(low)}-{self._escaped(high)}"

    def _token_id(self, token: re.Match[str]) -> int:
        vocabulary = self._vocabulary
        found = int(token[3]) if token[3] else (vocabulary.control | vocabulary.user_defined).get(token[2])
        if found is None or found >= len(vocabulary):
            self._fail(f"names the token {token[2][:60]}, which this model lacks,")
        return found
