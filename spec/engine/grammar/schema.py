"""Turns a JSON schema into a Lark expression."""

import json
from collections.abc import Mapping
from typing import Any

from spec.support.errors import SettingError, first_line

# Unbounded white space lets a weak model loop. This is a space, or a line break and an indent.
_WHITESPACE = r"\x20|\n{1,2}[\x20\t]{0,20}"
# Any other format is an annotation, as the standard says, but llguidance would refuse it.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")

_ONE_SCHEMA = ("items", "additionalProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINING = ("anyOf", "oneOf", "allOf", "$ref")


def json_expression(schema: Mapping[str, Any], lenient: bool = False) -> str:
    """If `lenient`, keywords that cannot be enforced are skipped, and not refused."""
    options = {"whitespace_pattern": _WHITESPACE, "coerce_one_of": True, "lenient": lenient}
    try:
        closed = '"allOf"' not in json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise SettingError(
            "tools" if lenient else "json_schema", f"must be plain JSON ({first_line(error)})"
        ) from error
    return "%json " + json.dumps(_prepared(schema, closed) | {"x-guidance": options})


def _prepared(schema: Any, closed: bool, shares_object: bool = False) -> Any:
    """As in llama.cpp, an object that lists properties gets no others unless it asks for them.

    That is left undone where several schemas describe one object: each would forbid the others' keys.
    """
    if not isinstance(schema, Mapping):
        return schema
    result = dict(schema)
    if result.get("format") not in _FORMATS:
        result.pop("format", None)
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
