"""What a tool's schema says about parameters that are written as bare text, as Qwen's XML calls are."""

from collections.abc import Mapping
from typing import Any

import pydantic_core

from spec.chat.formats import Tool

_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_DEFINITIONS = ("$defs", "definitions")
# Templates show earlier calls' values as Python prints them, and models copy that.
_PYTHON_SPELLINGS = {"True": "true", "False": "false", "None": "null"}
_MOST_VISITS = 256


def definitions(tool: Tool) -> dict[str, Any]:
    return {key: tool.parameters[key] for key in _DEFINITIONS if key in tool.parameters}


def parameter_schemas(tool: Tool) -> dict[str, dict[str, Any]]:
    """Each can stand alone: it has the definitions that it may refer to."""
    listed = tool.parameters.get("properties")
    pairs = listed.items() if isinstance(listed, Mapping) else ()
    return {
        name: definitions(tool) | (dict(schema) if isinstance(schema, Mapping) else {})
        for name, schema in pairs
    }


def json_types(schema: Mapping[str, Any]) -> set[str]:
    """The types that a value may have."""
    types: set[str] = set()
    pending: list[Any] = [schema]
    for _ in range(_MOST_VISITS):
        if not pending:
            return types
        if not isinstance(each := pending.pop(), Mapping):
            break
        options = each.get("anyOf") or each.get("oneOf") or each.get("allOf")
        values = [each["const"]] if "const" in each else each.get("enum")
        if named := each.get("type"):
            types.update(map(str, named if isinstance(named, list) else [named]))
        elif isinstance(values, list):
            types.update(_TYPE_NAMES[type(value)] for value in values)
        elif isinstance(options, list):
            pending += options
        else:
            pending.append(_referred_to(each.get("$ref"), schema))
    return set(_TYPE_NAMES.values())


def _referred_to(reference: object, root: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, Mapping) else None
    return root


def read_value(text: str, types: set[str]) -> Any:
    """JSON of one of the `types` if it is that, and otherwise the text itself."""
    try:
        value = pydantic_core.from_json(_PYTHON_SPELLINGS.get(text.strip(), text), allow_inf_nan=False)
    except ValueError:
        return text
    name = _TYPE_NAMES[type(value)]
    fits = name in types or (name == "integer" and "number" in types)
    return value if "string" not in types or (fits and name != "string") else text
