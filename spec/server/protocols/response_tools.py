"""The Responses API's tools, all as the plain functions that a model knows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spec.chat.formats import Tool
from spec.server.bodies import Fields, Object
from spec.server.protocols.chat_common import ToolName, free_form_tool
from spec.support.errors import SettingError


class Declaration(Fields):
    type: str
    name: ToolName | None = None
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}
    format: Object = {}  # of a custom tool's text
    tools: list["Declaration"] = []  # of a namespace


class Offer(NamedTuple):
    tool: Tool
    names: Object  # the fields that name it in a call
    is_custom: bool


def full_name(namespace: str, name: str) -> str:
    if namespace in ("", "functions"):
        return name
    return namespace + name if namespace.endswith("__") else f"{namespace}__{name}"


def offers(declarations: Sequence[Declaration], namespace: str = "") -> Iterator[Offer]:
    for each in declarations:
        if each.type not in ("namespace", "function", "custom"):
            continue
        if not each.name:
            raise SettingError("tools", f"has a {each.type} without a name")
        if each.type == "namespace":
            yield from offers(each.tools, each.name)
            continue
        name, names = full_name(namespace, each.name), {"name": each.name}
        tool = Tool(name, each.description, each.parameters)
        if is_custom := each.type == "custom":
            tool = free_form_tool(name, each.description, each.format)
        yield Offer(tool, names | ({"namespace": namespace} if namespace else {}), is_custom)


def hosted(declarations: Sequence[Declaration]) -> Iterator[str]:
    """The names of those that only OpenAI's own servers run."""
    for each in declarations:
        if each.type == "namespace":
            yield from hosted(each.tools)
        elif each.type not in ("function", "custom"):
            yield each.name or each.type
