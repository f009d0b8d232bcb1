"""Calls as models really write them, and schemas as clients really send them."""

import functools
import json

import pytest
from support.chats import QUESTION, parse_in_any_pieces
from support.grammars import passes
from support.templates import TEMPLATES

from spec.chat.conversation import ChatFormat, Conversation
from spec.chat.formats import QWEN_JSON, Tool
from spec.chat.history import in_turns
from spec.target.tokenizer.chat_template import ChatTemplate

TEXT, COUNT = {"type": "string"}, {"type": "integer"}


def schema(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


@pytest.fixture
def read(model):
    """The arguments of each call in a reply, or None if the grammar refuses it."""

    def read(form, reply, *schemas):
        template = TEMPLATES[form].replace("assistant\n<think>\n", "assistant\n")
        chat = ChatFormat(ChatTemplate(template, model.vocabulary), model.tokenizer)
        tools = [Tool(name, "", each) for name, each in zip("fg", schemas, strict=False)]
        prompt = chat.prompt(conversation := Conversation(QUESTION, tools, tools))
        if not passes(model.tokenizer, chat.constraint(conversation, prompt, None), reply):
            return None
        message = parse_in_any_pieces(lambda: chat.parser(conversation, prompt), reply)
        assert message["content"] in ("", "Now.")
        return [json.loads(arguments) for _, arguments in message["calls"]]

    return read


A, N, END = "<parameter=a>\nx\n", "<parameter=n>\n7\n", "</parameter>\n"
OPEN, CLOSE = "<tool_call>\n<function=f>\n", "</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        ("Qwen XML", OPEN + N + END + A + END + CLOSE),
        ("Qwen XML", OPEN + N + END + A + CLOSE),
        ("Qwen XML", OPEN + A + N + CLOSE),
        ("Qwen XML", OPEN + N + A + "</function>"),
        ("Qwen XML", "<function=f>\n" + A + END + N + END + "</function>"),
        ("Qwen XML", "Now.\n<function=f>\n" + A + END + N + END + CLOSE),
        ("Qwen XML", OPEN + "<parameter=a>x</parameter><parameter=n>7</parameter>" + CLOSE),
        (
            "GLM",
            "<tool_call>f<arg_key>n</arg_key><arg_value>7</arg_value><arg_key>a</arg_key><arg_value>x</tool_call>",
        ),
        ("Qwen JSON", QWEN_JSON.write([("f", {"n": 7, "a": "x"})])),
        ("Gemma 4", '<|tool_call>call:f{n:7,a:<|"|>x<|"|>}<tool_call|>'),
    ],
)
def test_any_order_and_missing_tags(read, form, reply):
    assert read(form, reply, schema(a=TEXT, n=COUNT)) == [{"a": "x", "n": 7}]
    assert read(form, reply.replace("7", "seven"), schema(a=TEXT, n=COUNT)) is None
    assert read(form, reply, schema(a=TEXT, n=COUNT, more=COUNT)) is None
    assert read(form, reply, schema(a=TEXT)) in (None, [{"a": "x\n" + N.strip()}])


@pytest.mark.parametrize(
    ("written", "kind", "value"),
    [
        ("True", {"type": "boolean"}, True),
        ("None", {"type": ["integer", "null"]}, None),
        ("['a', \"b'\"]", {"type": "array", "items": TEXT}, ["a", "b'"]),
        (
            "{'z': False, 'y': [None, null]}",
            schema(y={}, z={"type": "boolean"}),
            {"z": False, "y": [None] * 2},
        ),
        ("2024", {"$ref": "#/properties/a"}, "2024"),
        ("2024", {"allOf": [{"$ref": "#/properties/a"}, {"description": "A year."}]}, "2024"),
        ("\n</parameter>\n</job>\n</function>\n.", TEXT, "\n</parameter>\n</job>\n</function>\n."),
    ],
)
def test_values_between_tags(read, written, kind, value):
    reply = f"{OPEN}{A}{END}<parameter=v>\n{written}\n{END}{CLOSE}"
    assert read("Qwen XML", reply, schema(a=TEXT, v=kind)) == [{"a": "x", "v": value}]


TREE = schema(n=COUNT, kids={"type": "array", "items": {"$ref": "#"}})


@pytest.mark.parametrize(
    ("parameters", "good", "bad"),
    [
        (schema(v={"type": "string", "pattern": "^(?!a)", "maxLength": 2}), {"v": "bc"}, {"v": "bcd"}),
        (schema(v={"type": "integer", "minimum": 3, "maximum": 2**64}), {"v": 3}, {"v": 2}),
        (schema(v={"type": "integer", "minimum": 3, "exclusiveMinimum": True}), {"v": 4}, {"v": 3}),
        (schema(v={"items": COUNT, "uniqueItems": True, "minItems": 2}), {"v": [1, 2]}, {"v": [1]}),
        (schema(v={"type": "object", "propertyNames": {"pattern": "^a"}}), {"v": {"ab": 1}}, {"v": {"b": 1}}),
        (schema(v={"type": "string", "minLength": 3, "maxLength": 2}), {"v": ""}, {"v": 1}),
        ({"anyOf": [schema(a=TEXT), schema(n=COUNT)]}, {"n": 1, "a": ""}, {}),
        ({"allOf": [schema(a=TEXT), schema(n=COUNT)]}, {"n": 1, "a": ""}, {"n": 1}),
        (TREE, {"kids": [{"kids": [], "n": 2}], "n": 1}, {"kids": [{"kids": []}], "n": 1}),
        (schema(a=TEXT) | {"additionalProperties": COUNT}, {"z": 1, "a": ""}, {"a": 1}),
        ({"properties": {f"k{i}": {"maximum": i} for i in range(300)}}, {"k299": 299, "k1": 1}, {"k9": 10}),
    ],
)
def test_a_schema_keeps_what_can_be_kept_and_so_do_the_others(read, parameters, good, bad):
    def call(name, arguments):
        return read("Qwen JSON", QWEN_JSON.write([(name, arguments)]), parameters, schema(n=COUNT))

    assert [call("f", good), call("f", bad), call("g", {"n": "x"})] == [[good], None, None]


def test_schemas_that_would_take_for_ever_are_cut_short(read):
    deep = functools.reduce(lambda inner, _: {"a": [inner]}, range(90), 1)
    either = {"anyOf": [{"minimum": 1}, {"maximum": 0}]}
    parameters = schema(v={"const": deep}, n={"allOf": [COUNT, *[either] * 500]})
    arguments = {"v": deep, "n": 1}
    assert read("Qwen JSON", QWEN_JSON.write([("f", arguments)]), parameters) == [arguments]


def test_a_compacted_history_is_put_in_turns():
    call = {"role": "assistant", "content": "", "tool_calls": [{}]}
    system, user, result = ({"role": role, "content": role} for role in ("system", "user", "tool"))
    for history, roles in [
        ([system], "system user"),
        ([system, call, result, user, user], "system user assistant tool assistant user"),
        ([result, user, call, result, result], "user assistant tool tool"),
    ]:
        rewritten = in_turns(history)
        assert [each["role"] for each in rewritten] == roles.split()
        assert all(any(old["content"] in new["content"] for new in rewritten) for old in history)
