"""The grammar of a whole reply: its reasoning, then text, JSON or tool calls."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from spec.chat.formats import (
    END_FUNCTION,
    END_PARAMETER,
    END_THINK,
    GAP,
    PYTHON_TAG,
    THINK,
    CallFormat,
    Tool,
    literal_pattern,
)
from spec.chat.parameters import definitions, json_types, parameter_schemas
from spec.engine.grammar.schema import json_expression
from spec.target.tokenizer.vocabulary import Vocabulary

_ANY = "(?s:.*)"
_TEXT = "/(?s:.+)/?"
# A lexeme cannot be empty.
_SOME_GAP = GAP.replace("{0,", "{1,")
_GAP = f"/{_SOME_GAP}/?"


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _arguments(tool: Tool, checked: bool) -> dict[str, Any]:
    return {"type": "object", **(tool.parameters if checked else {})}


def _whole_call(tool: Tool, checked: bool) -> dict[str, Any]:
    properties = {"name": {"const": tool.name}, "parameters": _arguments(tool, checked)}
    whole = {"type": "object", "properties": properties, "required": [*properties]}
    return whole | (definitions(tool) if checked else {})


class ReplyGrammar:
    """Each method returns a Lark expression, and adds the rules that it needs."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._control = vocabulary.control
        self._rules: dict[tuple[str, bool], str] = {}

    def lark(self, thinks: bool, answer: str) -> str:
        thought = (
            f"({self._through(GAP, _GAP, THINK)} {self._through(_ANY, _TEXT, END_THINK)})?" if thinks else ""
        )
        rules = (f"{name}{'[lazy]' if lazy else ''}: {body}" for (body, lazy), name in self._rules.items())
        return "\n".join([f"start: {thought} {answer}", *rules])

    def _rule(self, body: str, lazy: bool = False) -> str:
        """A lazy lexeme ends as soon as it matches, and ends all that competed with it."""
        return self._rules.setdefault((body, lazy), f"r{len(self._rules)}")

    def _marker(self, text: str) -> str:
        return f"<[{self._control[text]}]>" if text in self._control else _text(text)

    def _through(self, pattern: str, expression: str, marker: str) -> str:
        """Some text, given in both forms, and the marker that ends it."""
        if marker in self._control:
            return f"{expression} {self._marker(marker)}"
        return self._rule(f"/{pattern}{literal_pattern(marker)}/", lazy=True)

    def json(self, schema: Mapping[str, Any]) -> str:
        return f"{_GAP} {self._rule(json_expression(schema))}"

    def calls(
        self, calls: CallFormat, tools: Sequence[Tool], several: bool, or_text: bool, checked: bool
    ) -> str:
        """With `or_text`, any text, which calls may end. Unless `checked`, arguments may be any object."""
        if not calls.opener and not or_text:
            # As JSON, because a lexeme for the head would lose out to a schema's opening brace.
            options = (self._rule(json_expression(_whole_call(t, checked), lenient=True)) for t in tools)
            return f"{self._marker(PYTHON_TAG)}? {_GAP} ({' | '.join(options)})"
        one = self._rule(" | ".join(self._call(calls, tool, checked) for tool in tools))
        if not calls.opener:
            return f"({self._marker(PYTHON_TAG)}? {one} | {_TEXT})"
        following = f"{_GAP} {self._marker(calls.opener)} {one}"
        rest = following if calls.section[0] else one
        rest += f" ({following})*" if several else ""
        rest += f" {_GAP} {self._marker(calls.section[1])}"
        if or_text:
            return f"({_TEXT} | {self._through(_ANY, _TEXT, calls.trigger)} {rest})"
        return f"{_GAP} {self._marker(calls.trigger)} {rest}"

    def _call(self, calls: CallFormat, tool: Tool, checked: bool) -> str:
        kind = f'"function" {self._marker(calls.kind)}' if calls.kind else ""
        head = self._rule(f"/{calls.head_for([tool.name])}/", lazy=not calls.separator)
        if calls.tagged:
            arguments = f"{self._parameters(tool, checked)} {_GAP} {_text(END_FUNCTION)}"
        else:
            arguments = f"{_GAP} {self._rule(json_expression(_arguments(tool, checked), lenient=True))}"
        tail = _GAP if calls.tail == GAP else f"{_GAP} /{calls.tail.removeprefix(GAP)}/"
        return (
            f"{kind} {head} {self._marker(calls.separator)} {arguments} {tail} {self._marker(calls.closer)}"
        )

    def _parameters(self, tool: Tool, checked: bool) -> str:
        """The required ones in order, and the others anywhere among them."""
        schemas, required = parameter_schemas(tool), tool.parameters.get("required")
        elements = {
            name: self._rule(
                f"{_GAP} {_text(f'<parameter={name}>')} {self._value(schema if checked else {})}"
            )
            for name, schema in schemas.items()
        }
        needed = [elements.pop(name) for name in schemas if isinstance(required, list) and name in required]
        if "properties" not in tool.parameters or tool.parameters.get("additionalProperties"):
            elements[""] = self._rule(rf"{_GAP} /<parameter=[^>\n]{{1,128}}>/ {self._value({})}")
        others = f" {self._rule(' | '.join(elements.values()))}* " if elements else " "
        return others.join(["", *needed, ""])

    def _value(self, schema: Mapping[str, Any]) -> str:
        types, values = json_types(schema), schema.get("enum")
        if "string" not in types:
            return f"{_GAP} {self._rule(json_expression(schema, lenient=True))} {_GAP} {_text(END_PARAMETER)}"
        if types == {"string"} and isinstance(values, list) and values:
            return "(" + " | ".join(_text(f"\n{value}\n{END_PARAMETER}") for value in values) + ")"
        return self._through(_ANY, _TEXT, END_PARAMETER)
