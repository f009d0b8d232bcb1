"""Turns a JSON schema into a Lark expression, with every constraint that llguidance can enforce."""

import functools
import json
import logging
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from spec.support.errors import SettingError, first_line

log = logging.getLogger(__name__)

# Unbounded white space lets a weak model loop. This is a space, or a line break and an indent.
WHITESPACE = r"\x20|\n{1,2}[\x20\t]{0,20}"
STRING_KEYWORDS = ("pattern", "format", "minLength", "maxLength")
NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# These may give an object more properties.
CONDITIONS = ("if", "then", "else", "dependentSchemas", "dependencies")

# Any other format is an annotation, as the standard says.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_LACKING = (*CONDITIONS, "not", "uniqueItems", "contains", "dependentRequired", "unevaluatedItems")
_OPTIONS = {
    "whitespace_pattern": WHITESPACE,
    "lenient": True,
    "json_allow_general_unicode_escapes": True,
}

_ONE_SCHEMA = ("items", "additionalProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINING = ("anyOf", "oneOf", "allOf", "$ref", *CONDITIONS)


@functools.lru_cache(1024)
def note_unenforced(what: str) -> None:
    """Once, since an agent sends the same tools with every request."""
    log.warning("a schema has %s, which cannot be enforced; the rest of it is", what)


@functools.lru_cache(1024)
def _compiles(expression: str) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(f"start: {expression}"))


def _expression(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _OPTIONS})


def can_compile(schema: Mapping[str, Any]) -> bool:
    return _compiles(_expression(schema))


def json_expression(schema: Mapping[str, Any]) -> str:
    try:
        closed = '"allOf"' not in json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise SettingError("json_schema", f"must be plain JSON ({first_line(error)})") from error
    return _expression(_prepared(schema, closed))


def _without_property_names(schema: dict[str, Any]) -> dict[str, Any]:
    """A record's names are restricted with the keywords that llguidance has."""
    names, values = schema.pop("propertyNames", True), schema.get("additionalProperties", {})
    if not isinstance(names, Mapping) or names.keys() <= {"type"}:
        return schema
    if schema.keys().isdisjoint(("properties", "patternProperties")):
        if isinstance(listed := names.get("enum"), list):
            return schema | {
                "properties": dict.fromkeys(map(str, listed), values),
                "additionalProperties": False,
            }
        if isinstance(regex := names.get("pattern"), str):
            return schema | {"patternProperties": {regex: values}, "additionalProperties": False}
    note_unenforced("propertyNames")
    return schema


def enforceable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Without those of its own keywords that would not compile, such as a pattern that looks ahead."""
    result = _without_property_names(dict(schema))
    if result.get("format") not in _FORMATS:
        result.pop("format", None)
    for key in filter(result.get, _LACKING):
        note_unenforced(key)
    for side in ("Minimum", "Maximum"):
        # Draft 4 marks a bound as exclusive with a flag.
        if (
            isinstance(result.get(key := f"exclusive{side}"), bool)
            and result.pop(key)
            and side.lower() in result
        ):
            result[key] = result.pop(side.lower())
    numbers = "integer" if "integer" in str(result.get("type")) else "number"
    for kind, keywords in (("string", STRING_KEYWORDS), (numbers, NUMBER_KEYWORDS)):
        for key in keywords:
            if key in result and not can_compile({"type": kind, key: result[key]}):
                note_unenforced(f"the {key} {result.pop(key)!r:.60}")
    patterns = result.get("patternProperties")
    if isinstance(patterns, Mapping) and not can_compile(
        {"patternProperties": dict.fromkeys(patterns, True)}
    ):
        note_unenforced("patternProperties")
        del result["patternProperties"]
        result["additionalProperties"] = True
    return result


def _prepared(schema: Any, closed: bool, shares_object: bool = False) -> Any:
    """As in llama.cpp, an object that lists properties gets no others unless it asks for them.

    That is left undone where several schemas describe one object: each would forbid the others' keys.
    """
    if not isinstance(schema, Mapping):
        return schema
    result = enforceable(schema)
    listed, required = result.get("properties"), result.get("required", [])
    alone = closed and not shares_object and not any(key in result for key in _COMBINING)
    lists_all = (
        isinstance(listed, Mapping) and isinstance(required, list) and {*map(str, required)} <= {*listed}
    )
    if alone and lists_all:
        result.setdefault("additionalProperties", False)
    for key, value in result.items():
        if key in _ONE_SCHEMA:
            result[key] = _prepared(value, closed)
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            shared = key != "prefixItems" and (shares_object or listed is not None)
            result[key] = [_prepared(each, closed, shared) for each in value]
        elif key in _SCHEMA_MAPS and isinstance(value, Mapping):
            result[key] = {name: _prepared(each, closed) for name, each in value.items()}
    return result
