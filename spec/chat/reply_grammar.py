"""The grammar of a whole reply: its reasoning, then text, JSON or tool calls."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from spec.chat.formats import GAP, PYTHON_TAG, QUOTE, CallFormat, Tags, Thinking, Tool, literal_pattern
from spec.chat.parameters import definitions, json_types, parameter_schemas
from spec.engine.grammar.schema import json_expression
from spec.target.tokenizer.vocabulary import Vocabulary

ANY = "(?s:.*)"
TEXT = "/(?s:.+)/?"
# A lexeme cannot be empty.
_SOME_GAP = GAP.replace("{0,", "{1,")
SPACE = f"/{_SOME_GAP}/?"
_ANY_VALUE = "any_value"  # a rule that refers to itself
_DEEPEST_SCHEMA = 8  # quoted arguments nested more deeply may hold anything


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

    def __init__(self, vocabulary: Vocabulary, thinking: Thinking) -> None:
        self._control, self._thinking, self._needs_any_value = vocabulary.control, thinking, False
        self._rules: dict[tuple[str, bool], str] = {}

    def lark(self, thinks: bool, answer: str) -> str:
        lines = [f"start: {self._thought() if thinks else ''} {answer}"]
        lines += [self._any_value()] if self._needs_any_value else []
        lines += (f"{name}{'[lazy]' if lazy else ''}: {body}" for (body, lazy), name in self._rules.items())
        return "\n".join(lines)

    def _thought(self) -> str:
        start, end, *_ = self._thinking
        return f"({self._through(GAP, SPACE, start)} {self._through(ANY, TEXT, end)})?"

    def _rule(self, body: str, lazy: bool = False) -> str:
        """A lazy lexeme ends as soon as it matches, and ends all that competed with it."""
        return self._rules.setdefault((body, lazy), f"r{len(self._rules)}")

    def _pieces(self, marker: str) -> list[str]:
        """A marker may be several control tokens, with text between them."""
        tokens = "|".join(re.escape(each) for each in self._thinking.tokens if each in self._control)
        return [*filter(None, re.split(f"({tokens})", marker))] if tokens else [marker]

    def _marker(self, text: str) -> str:
        pieces = self._pieces(text)
        return " ".join(
            f"<[{self._control[each]}]>" if each in self._control else _text(each) for each in pieces
        )

    def _through(self, pattern: str, expression: str, marker: str) -> str:
        """Some text, given in both forms, and the marker that ends it."""
        if self._pieces(marker)[0] in self._control:
            return f"{expression} {self._marker(marker)}"
        return self._rule(f"/{pattern}{literal_pattern(marker)}/", lazy=True)

    def json(self, schema: Mapping[str, Any]) -> str:
        return f"{SPACE} {self._rule(json_expression(schema))}"

    def calls(
        self, calls: CallFormat, tools: Sequence[Tool], several: bool, or_text: bool, checked: bool
    ) -> str:
        """With `or_text`, any text, which calls may end. Unless `checked`, arguments may be any object."""
        if not calls.opener and not or_text:
            # As JSON, because a lexeme for the head would lose out to a schema's opening brace.
            options = (self._rule(json_expression(_whole_call(t, checked), lenient=True)) for t in tools)
            return f"{self._marker(PYTHON_TAG)}? {SPACE} ({' | '.join(options)})"
        one = self._rule(" | ".join(self._call(calls, tool, checked) for tool in tools))
        if not calls.opener:
            return f"({self._marker(PYTHON_TAG)}? {one} | {TEXT})"
        following = f"{SPACE} {self._marker(calls.opener)} {one}"
        rest = following if calls.section[0] else one
        rest += f" ({following})*" if several else ""
        rest += f" {SPACE} {self._marker(calls.section[1])}"
        if or_text:
            return f"({TEXT} | {self._through(ANY, TEXT, calls.trigger)} {rest})"
        return f"{SPACE} {self._marker(calls.trigger)} {rest}"

    def _call(self, calls: CallFormat, tool: Tool, checked: bool) -> str:
        kind = f'"function" {self._marker(calls.kind)}' if calls.kind else ""
        head = self._rule(f"/{calls.head_for([tool.name])}/", lazy=not (calls.separator or calls.name_end))
        if calls.own_id:
            head += f" ({self._marker(calls.own_id)} /[0-9A-Za-z]{{1,64}}/)?"
        if isinstance(tags := calls.arguments, Tags):
            arguments = f"{self._parameters(tool, tags, checked)} {SPACE} {_text(tags.last)}"
        elif calls.arguments == "quoted":
            arguments = self._quoted_object(_arguments(tool, checked))
        else:
            arguments = self._json_arguments(tool, checked)
        tail = SPACE if calls.tail == GAP else f"{SPACE} /{calls.tail.removeprefix(GAP)}/"
        return (
            f"{kind} {head} {self._marker(calls.separator)} {arguments} {tail} {self._marker(calls.closer)}"
        )

    def _json_arguments(self, tool: Tool, checked: bool) -> str:
        return f"{SPACE} {self._rule(json_expression(_arguments(tool, checked), lenient=True))}"

    def _parameters(self, tool: Tool, tags: Tags, checked: bool) -> str:
        """The required ones in order, and the others anywhere among them."""
        schemas, required = parameter_schemas(tool), tool.parameters.get("required")
        after_key = f" {SPACE} ".join(map(self._marker, tags.after_key))

        def element(key: str, schema: Mapping[str, Any]) -> str:
            return self._rule(
                f"{SPACE} {self._marker(tags.before_key)} {key} {after_key} {self._value(schema, tags)}"
            )

        elements = {name: element(_text(name), schema if checked else {}) for name, schema in schemas.items()}
        needed = [elements.pop(name) for name in schemas if isinstance(required, list) and name in required]
        if "properties" not in tool.parameters or tool.parameters.get("additionalProperties"):
            elements[""] = element(r'/[^<>"\n]{1,128}/', {})
        others = f" {self._rule(' | '.join(elements.values()))}* " if elements else " "
        return others.join(["", *needed, ""])

    def _value(self, schema: Mapping[str, Any], tags: Tags) -> str:
        types, values, end = json_types(schema), schema.get("enum"), self._marker(tags.end)
        if "string" not in types:
            return f"{SPACE} {self._rule(json_expression(schema, lenient=True))} {SPACE} {end}"
        if types == {"string"} and isinstance(values, list) and values:
            listed = (f"{_text(f'{tags.line_break}{value}{tags.line_break}')} {end}" for value in values)
            return f"({' | '.join(listed)})"
        return self._through(ANY, TEXT, tags.end)

    def _quoted_object(self, schema: Mapping[str, Any], depth: int = 0) -> str:
        """The template sorts keys, so the required ones come in that order, with the others anywhere."""
        schemas, required = parameter_schemas(Tool("", "", schema)), schema.get("required")
        members = {
            name: f"{_text(name + ':')} {self._quoted_value(each, depth)}" for name, each in schemas.items()
        }
        needed = [
            members.pop(name)
            for name in sorted(schemas, key=str.lower)
            if isinstance(required, list) and name in required
        ]
        if "properties" not in schema or schema.get("additionalProperties"):
            members[""] = rf"/[^\[\]{{}},:<]{{1,128}}:/ {self._quoted_value({}, _DEEPEST_SCHEMA)}"
        other = self._rule(" | ".join(members.values())) if members else ""
        before, after = (f'({other} ",")*', f'("," {other})*') if other else ("", "")
        if not needed:
            return f'"{{" ({other} {after})? "}}"' if other else '"{" "}"'
        return f'"{{" {before} ' + f' "," {before} '.join(needed) + f' {after} "}}"'

    def _quoted_value(self, schema: Mapping[str, Any], depth: int) -> str:
        types, values, options = json_types(schema), schema.get("enum"), []
        if not schema or depth >= _DEEPEST_SCHEMA:
            self._needs_any_value = True
            return _ANY_VALUE
        if (scalars := types - {"string", "array", "object"}) == types:
            options.append(self._rule(json_expression(schema, lenient=True)))
        elif scalars:
            options.append(self._rule(json_expression({"type": sorted(scalars)}, lenient=True)))
        if "null" in types:
            options.append('"None"')  # as the template writes it
        if types == {"string"} and isinstance(values, list) and values:
            options += (
                f"{self._marker(QUOTE)} {_text(str(value))} {self._marker(QUOTE)}" for value in values
            )
        elif "string" in types:
            options.append(self._quoted_string())
        if "array" in types:
            item = self._quoted_value(
                definitions(Tool("", "", schema)) | items
                if isinstance(items := schema.get("items"), dict)
                else {},
                depth + 1,
            )
            options.append(f'"[" ({item} ("," {item})*)? "]"')
        if "object" in types:
            options.append(self._quoted_object(schema, depth + 1))
        return self._rule(" | ".join(options))

    def _quoted_string(self) -> str:
        return f"{self._marker(QUOTE)} {self._through(ANY, TEXT, QUOTE)}"

    def _any_value(self) -> str:
        scalar = self._rule(json_expression({"type": ["number", "boolean", "null"]}))
        array = f'"[" ({_ANY_VALUE} ("," {_ANY_VALUE})*)? "]"'
        return (
            f'{_ANY_VALUE}: {scalar} | "None" | {self._quoted_string()} | {array} | {self._quoted_object({})}'
        )
