"""What a tool's schema says, without references or combinations, for both the parser and the grammar.

Schemas come from clients, so nothing here trusts a keyword to have its proper type.
"""

import ast
import contextlib
import itertools
import json
import urllib.parse
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pydantic_core

from spec.engine.grammar.schema import CONDITIONS, enforceable, note_unenforced

Schema = dict[str, Any]

TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
# Beyond these, a part of a schema allows anything.
_MOST_STEPS, _LONGEST_CHAIN = 4096, 32
_JSON_WORDS = {"true": True, "false": False, "null": None}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _referred_to(reference: object, root: Any) -> Any:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        note_unenforced("a $ref that is not a path within the schema")
        return None
    for step in reference.split("/")[1:]:
        key = urllib.parse.unquote(step).replace("~1", "/").replace("~0", "~")
        items = {str(index): each for index, each in enumerate(root)} if isinstance(root, list) else root
        root = _mapping(items).get(key)
    return root


def values_of(schema: Schema) -> list[Any]:
    """Those that it lists, if it does."""
    return [schema["const"]] if "const" in schema else listed(schema.get("enum"))


def _named_types(schema: Schema) -> set[str] | None:
    if not (named := schema.get("type")):
        return None
    types = set(map(str, listed(named) or [named]))
    if unknown := types.difference(TYPE_NAMES.values()):
        note_unenforced(f"the type {min(unknown)[:40]!r}")
        return None
    return types | ({"integer"} if "number" in types else set())


def types_of(schema: Schema) -> set[str]:
    if values := values_of(schema):
        return {TYPE_NAMES[type(value)] for value in values}
    implied = {"object"} if "properties" in schema else {"array"} if "items" in schema else None
    return _named_types(schema) or implied or set(TYPE_NAMES.values())


def _both(first: Schema, second: Schema) -> Schema | None:
    """None if no value has both types. Where a keyword cannot be joined, the second's counts."""
    both = first | second
    if (ours := _named_types(first)) and (theirs := _named_types(second)):
        if not ours & theirs:
            return None
        both["type"] = sorted(ours & theirs)
    for key in first.keys() & second.keys():
        a, b = first[key], second[key]
        if key == "properties":
            a, b = _mapping(a), _mapping(b)
            both[key] = {**a, **b} | {name: {"allOf": [a[name], b[name]]} for name in a.keys() & b.keys()}
        elif key == "required":
            both[key] = listed(a) + listed(b)
        elif key in ("items", "additionalProperties"):
            both[key] = a is not False and b is not False and {"allOf": [a, b]}
        elif key == "enum":
            both[key] = [value for value in listed(a) if value in listed(b)]
        elif isinstance(a, int | float) and isinstance(b, int | float):
            both[key] = max(a, b) if "min" in key.lower() else min(a, b) if "max" in key.lower() else b
    return both


def alternatives(schema: object, root: Mapping[str, Any]) -> list[Schema]:
    """Plain schemas, one of which a value must fit."""
    steps = 0

    def expand(each: Any, depth: int) -> list[Schema]:
        nonlocal steps
        if each is False:
            return []
        if not isinstance(each, Mapping) or depth > _LONGEST_CHAIN or (steps := steps + 1) > _MOST_STEPS:
            return [{}]
        groups = [[part] for part in listed(each.get("allOf"))]
        groups += filter(None, (listed(each.get("anyOf")), listed(each.get("oneOf"))))
        groups += [[_referred_to(each["$ref"], root)]] if "$ref" in each else []
        found = [{key: value for key, value in each.items() if key not in _COMBINING}]
        for group in groups:
            options = [option for part in group for option in expand(part, depth + 1)]
            if (steps := steps + len(found) * len(options)) <= _MOST_STEPS:
                joined = itertools.starmap(_both, itertools.product(found, options))
                found = [both for both in joined if both is not None]
        return [*found, {"type": "null"}] if each.get("nullable") is True else found

    return expand(schema, 0)


def is_free_text(options: Iterable[Schema]) -> bool:
    return any("string" in types_of(each) and not values_of(each) for each in options)


class Members(NamedTuple):
    """What an object may hold."""

    named: dict[str, Any]  # each one's schema, with the required ones first
    required: int
    patterns: Mapping[str, Any]  # the schemas of those whose names match
    others: Any  # the schema of the rest, or False


def members_of(options: Iterable[Schema]) -> list[Members]:
    """Of each option that is an object.

    As in llama.cpp, one that lists properties has no others unless it asks for them, or another option does.
    """
    objects = [enforceable(each) for each in options if "object" in types_of(each)]
    anywhere = {name: value for each in objects for name, value in _mapping(each.get("properties")).items()}
    found = []
    for each in objects:
        is_open = "properties" not in each or any(key in each for key in CONDITIONS)
        others = each.get("additionalProperties", is_open)
        named = ({} if "additionalProperties" in each else anywhere) | dict(_mapping(each.get("properties")))
        required = {name: named.get(name, others or {}) for name in map(str, listed(each.get("required")))}
        named = required | {name: value for name, value in named.items() if value is not False}
        found.append(Members(named, len(required), _mapping(each.get("patternProperties")), others))
        for key in each.keys() & {"minProperties", "maxProperties"}:
            note_unenforced(key)
    return found


def parameters_of(root: Mapping[str, Any]) -> list[Members]:
    return members_of(alternatives(root, root)) or members_of([{}])


def unnamed_schema(members: Members) -> Any:
    """For where a name's pattern cannot be checked."""
    schemas = [each for each in (*members.patterns.values(), members.others) if each is not False]
    return {"anyOf": schemas} if schemas else False


def parameter_options(root: Mapping[str, Any], shapes: list[Members], name: str) -> list[Schema]:
    schemas = [each.named[name] for each in shapes if name in each.named] or map(unnamed_schema, shapes)
    return alternatives({"anyOf": list(schemas)}, root) or [{}]


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _parsed(text: str) -> Any:
    """Templates show earlier calls' values as Python prints them, and models copy that."""
    with contextlib.suppress(ValueError):
        return pydantic_core.from_json(text, allow_inf_nan=False)
    if not text.startswith(("[", "{")) and text not in ("True", "False", "None"):
        raise ValueError(text)
    with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
        value = ast.literal_eval(_JsonWords().visit(ast.parse(text, mode="eval")))
    return json.loads(json.dumps(value, allow_nan=False))


def read_value(text: str, types: set[str]) -> Any:
    """A value of one of the `types` if it spells one, and otherwise the text itself."""
    try:
        value = _parsed(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    name = TYPE_NAMES[type(value)]
    return value if "string" not in types or (name in types and name != "string") else text
