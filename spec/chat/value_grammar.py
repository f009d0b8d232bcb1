"""The grammar of a call's values.

llguidance would hold an object's members to the schema's order, and to JSON. So objects and arrays are built
here, and only strings and numbers are left to it.
"""

import json
from collections.abc import Mapping
from typing import Any, Literal

from spec.chat.formats import QUOTE
from spec.chat.rules import ANY, MOST_BITS, Rules, literal, pattern, taking, when_complete
from spec.chat.schemas import (
    Members,
    Schema,
    alternatives,
    listed,
    members_of,
    types_of,
    unnamed_schema,
    values_of,
)
from spec.engine.grammar.schema import (
    NUMBER_KEYWORDS,
    STRING_KEYWORDS,
    WHITESPACE,
    can_compile,
    enforceable,
    json_expression,
    note_unenforced,
)

# JSON may have Python's True, False and None, and "python" its strings too. formats.py explains "quoted".
Spelling = Literal["json", "python", "quoted"]

# Beyond these, a value may be anything.
_DEEPEST, _MOST_SCHEMAS = 32, 4096
_MOST_COUNTED = 256  # items of an array
_JSON_STRING = r'"([^"\\\x00-\x1f]|\\["\\\x2fbfnrt]|\\u[0-9a-fA-F]{4})*"'
_PYTHON_STRING = r"""'([^'\\\x00-\x1f]|\\['"\\nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5})*'"""
_BARE_KEY = r"[^\[\]{},:<]{1,128}"


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= _MOST_COUNTED else None


class ValueGrammar:
    """For the schemas within one tool's `root`. Each method returns a Lark expression."""

    def __init__(self, rules: Rules, root: Mapping[str, Any], spelling: Spelling) -> None:
        self._rules, self._root, self._spelling, self._schemas = rules, root, spelling, 0
        self.gap = "" if spelling == "quoted" else rules.terminal(f"/{WHITESPACE}/") + "?"
        self._comma = f'{self.gap} "," {self.gap}'

    def value(self, schema: object, depth: int = 0) -> str:
        if depth > _DEEPEST or self._schemas > _MOST_SCHEMAS or not isinstance(schema, Mapping):
            schema = {}
        text = json.dumps(schema)

        def body(_name: str) -> str:
            self._schemas += 1
            options = alternatives(schema, self._root) or [{}]
            forms = [form for each in options for form in self._forms(each, depth + 1)]
            shapes = members_of(each for each in options if not values_of(each))
            return " | ".join(dict.fromkeys([*forms, *(self.members(each, depth + 1) for each in shapes)]))

        # Only references make a schema depend on its tool.
        return self._rules.named((self._spelling, text, self if '"$ref"' in text else None), body)

    def _forms(self, schema: Schema, depth: int) -> list[str]:
        """Of all its types but objects."""
        if values := values_of(schema):
            return [self._constant(value, depth) for value in values]
        types, schema = types_of(schema), enforceable(schema)
        words = [*[True, False] * ("boolean" in types), *[None] * ("null" in types)]
        forms = [self._spellings(word) for word in words]
        if "integer" in types:
            forms.append(self._scalar("number" if "number" in types else "integer", schema, NUMBER_KEYWORDS))
        if "string" in types:
            forms.append(self._string(schema))
        return [*forms, self._array(schema, depth)] if "array" in types else forms

    def _scalar(self, kind: str, schema: Schema, keywords: tuple[str, ...]) -> str:
        own = {"type": kind} | {key: schema[key] for key in keywords if key in schema}
        if not can_compile(own):
            note_unenforced(f"a {kind}'s limits, which no value meets")
            own = {"type": kind}
        return self._rules.rule(json_expression(own))

    def _string(self, schema: Schema) -> str:
        if self._spelling == "quoted":
            return f"{self._rules.sequence(QUOTE)} {self._rules.sequence(ANY, QUOTE, lazy=True)}"
        checked = self._scalar("string", schema, STRING_KEYWORDS)
        if self._spelling == "python" and schema.keys().isdisjoint(STRING_KEYWORDS):
            return f"{checked} | /{_PYTHON_STRING}/"
        return checked

    def _spellings(self, value: object) -> str:
        texts = [json.dumps(value, ensure_ascii=False), json.dumps(value)]
        if self._spelling == "python" or not isinstance(value, str):
            texts.append(repr(value))
        return f"({' | '.join(map(literal, dict.fromkeys(texts)))})"

    def _constant(self, value: object, depth: int) -> str:
        if isinstance(value, list):
            items = self._comma.join(self.value({"const": each}, depth) for each in value)
            return f'"[" {self.gap} {items} {self.gap} "]"'
        if isinstance(value, dict):
            return self.members(
                Members({k: {"const": v} for k, v in value.items()}, len(value), {}, False), depth
            )
        if isinstance(value, str) and self._spelling == "quoted":
            return " ".join([self._rules.sequence(QUOTE), literal(value), self._rules.sequence(QUOTE)])
        return self._spellings(value)

    def _array(self, schema: Schema, depth: int) -> str:
        leading, rest = listed(schema.get("prefixItems")), schema.get("items")
        if isinstance(rest, list):  # as drafts before 2020 have it
            leading, rest = rest, schema.get("additionalItems")
        least, most = _count(schema.get("minItems")) or 0, _count(schema.get("maxItems"))
        if rest is False:
            most = len(leading) if most is None else min(most, len(leading))
        items = [self.value(each, depth) for each in (leading[:_MOST_COUNTED] or [rest])][:most]
        if not items:
            return f'"[" {self.gap} "]"'
        fewest, tail = max(least - len(items), 0), ""
        if most is None or most > len(items):
            limit = "" if most is None else max(most - len(items), fewest)
            tail = f"({self._comma} {self.value(rest, depth)}){{{fewest},{limit}}}"
        for index in reversed(range(len(items))):
            tail = self._rules.rule(f"{self._comma * bool(index)} {items[index]} {tail}")
            tail += "?" * (index >= least)
        return f'"[" {self.gap} {tail} {self.gap} "]"'

    def _key(self, name: str) -> str:
        return literal(name + ":") if self._spelling == "quoted" else self._spellings(name)

    def _other_members(self, members: Members, depth: int) -> list[str]:
        rules, known = self._rules, " | ".join(map(self._key, members.named))

        def unknown(regex: str) -> str:
            return rules.without(pattern(regex), known).expression if known else f"/{regex}/"

        if self._spelling == "quoted":
            keys = {unknown(_BARE_KEY + ":"): unnamed_schema(members)}
        else:
            either = f"({_JSON_STRING}|{_PYTHON_STRING})" if self._spelling == "python" else _JSON_STRING
            keys = {unknown(either): members.others} | {
                self._scalar("string", {"pattern": regex}, STRING_KEYWORDS): schema
                for regex, schema in members.patterns.items()
            }
        return [self._member(key, schema, depth) for key, schema in keys.items() if schema is not False]

    def _member(self, key: str, schema: object, depth: int) -> str:
        colon = "" if self._spelling == "quoted" else f'{self.gap} ":" {self.gap}'
        return self._rules.rule(f"{key} {colon} {self.value(schema, depth)}")

    def members(self, members: Members, depth: int = 0) -> str:
        """An object, whose members may come in any order."""
        named = [self._member(self._key(name), schema, depth) for name, schema in members.named.items()]
        every = [*enumerate(named), *((None, each) for each in self._other_members(members, depth))]
        if not every:
            return f'"{{" {self.gap} "}}"'

        def later(name: str) -> str:
            steps = (taking(index, f"{self._comma} {each}", name) for index, each in every)
            return " | ".join([f'{self.gap} "}}" %if {when_complete(members.required)}', *steps])

        rest = self._rules.named((*every, members.required), later, suffix="::_")
        firsts = [
            f"{each} {rest}::{0 if index is None or index >= MOST_BITS else 1 << index:#x}"
            for index, each in every
        ]
        inside = self._rules.rule(" | ".join(firsts if members.required else [*firsts, '"}"']))
        return f'"{{" {self.gap} {inside}'
