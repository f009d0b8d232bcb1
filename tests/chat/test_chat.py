"""What a template writes for a message, the grammar must allow and the parser must read back."""

import json
import random
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from gguf import TokenType
from support import tiny
from support.grammars import accepts
from support.templates import TEMPLATES

from spec import Sampling, SpecError
from spec.chat.conversation import ChatFormat, Conversation
from spec.chat.formats import QWEN_JSON, QWEN_XML, Tool, detect_format
from spec.chat.parser import ReplyParser
from spec.engine.sampler import Sampler
from spec.target.files.model_file import Settings
from spec.target.tokenizer.chat_template import ChatTemplate
from spec.target.tokenizer.tokenizer import Tokenizer

PUBLISHED = {
    "Qwen-Qwen2.5-7B-Instruct": "Qwen JSON",
    "Qwen-Qwen3-0.6B": "Qwen JSON",
    "Qwen3-Coder": "Qwen XML",
    "Qwen3.5-4B": "Qwen XML",
    "meta-llama-Llama-3.1-8B-Instruct": "Llama 3.1",
    "deepseek-ai-DeepSeek-V3.1": "DeepSeek-V3.1",
    "Kimi-K2-Thinking": "Kimi K2",
}
PROPERTIES = {
    "path": {"type": "string"},
    "count": {"type": "integer", "minimum": 0, "maximum": 99},
    "mode": {"enum": ["a", "b"]},
    "lines": {"$ref": "#/$defs/lines"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
LINES = {"type": "array", "items": {"type": "boolean"}, "maxItems": 2}
WRITE = Tool(
    "write",
    "Writes.",
    {"type": "object", "properties": PROPERTIES, "required": ["path"], "$defs": {"lines": LINES}},
)
LOOK = Tool("write.all", "", {"type": "object", "properties": {}})
TOOLS = [WRITE, LOOK]
ARGUMENTS = {"path": ' é🦩 "}" \\ <b>\n\n', "count": 7, "mode": "b", "lines": [True], "note": "12"}
QUESTION = [{"role": "user", "content": "Go."}]
ASKED = Conversation(QUESTION, TOOLS, TOOLS, variables={"enable_thinking": True})


@pytest.fixture(scope="module", params=[*TEMPLATES, *PUBLISHED])
def source(request):
    if request.param in TEMPLATES:
        text = TEMPLATES[request.param]
    else:
        folder = request.getfixturevalue("shared") / "reference" / "templates"
        text = (folder / f"{request.param}.jinja").read_text(encoding="utf-8")
    assert detect_format(text).name == PUBLISHED.get(request.param, request.param)
    return text


@pytest.fixture(
    scope="module",
    params=[None, TokenType.USER_DEFINED, TokenType.CONTROL],
    ids=["spelled", "added", "control"],
)
def tokenizer(request, source, gguf_file):
    """Markers are tokens of their own in some vocabularies, and not in others."""
    file = tiny.open_model(gguf_file)
    values = dict(file.metadata.values)
    markers = [*detect_format(source).markers, "<think>", "</think>"] if request.param else []
    values["tokenizer.ggml.tokens"] = [*values["tokenizer.ggml.tokens"][: tiny.TOKENS], *markers]
    types = [*values["tokenizer.ggml.token_type"][: tiny.TOKENS], *[request.param] * len(markers)]
    values["tokenizer.ggml.token_type"] = np.array(types, np.int32)
    return Tokenizer(replace(file, metadata=Settings("test", values)))


@pytest.fixture(scope="module")
def chat(source, tokenizer):
    return ChatFormat(ChatTemplate(source, tokenizer.vocabulary), tokenizer)


def parse(parser, pieces):
    parts = [part for piece in pieces for part in parser.feed(piece)] + parser.feed("", last=True)
    message = {"reasoning": "", "content": "", "calls": []}
    for kind, text in parts:
        if kind == "call":
            message["calls"].append([text, ""])
        elif kind == "arguments":
            message["calls"][-1][1] += text
        else:
            message[kind] += text
    return message


def parse_in_any_pieces(make_parser, text):
    whole = parse(make_parser(), [text])
    assert parse(make_parser(), text) == whole
    for seed in range(5):
        cuts = sorted(random.Random(seed).choices(range(len(text) + 1), k=6))
        assert (
            parse(make_parser(), [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]) == whole
        )
    return whole


def as_written(chat, content, calls):
    """A reply, after its reasoning, as the template writes it into a history."""
    tool_calls = [{"id": "x", "function": {"name": name, "arguments": values}} for name, values in calls]
    said = {"role": "assistant", "content": "@@" + content, "tool_calls": tool_calls}
    text = chat.prompt(replace(ASKED, messages=[*QUESTION, said], prompts_reply=False)).text
    text = text.partition("@@")[2] if "@@" in text else text.rpartition("<|end_header_id|>\n\n")[2]
    for end in ("<|im_end|>", "<|eot_id|>", "<｜end▁of▁sentence｜>"):
        text = text.partition(end)[0]
    return text


@pytest.mark.parametrize("required", [False, True])
def test_calls_are_allowed_and_read_back(chat, tokenizer, required):
    several = bool(chat.calls.opener)
    calls = [("write", ARGUMENTS), ("write.all", {}), ("write", {"path": ""})][: 3 if several else 1]
    content = "Here <b>goes." if several and not required else ""
    conversation = replace(ASKED, must_call=required)
    prompt = chat.prompt(conversation)
    thought = (
        f"Use {chat.calls.trigger} now"
        if prompt.thinks and chat.calls.trigger not in tokenizer.vocabulary.control
        else "Hm"
    )
    reply = f"<think>\n{thought}\n</think>\n\n" if prompt.thinks else ""
    reply = (reply + as_written(chat, content, calls))[len(prompt.lead) :]

    assert "Writes." in prompt.text
    message = parse_in_any_pieces(lambda: chat.parser(conversation, prompt), prompt.lead + reply)
    assert (message["reasoning"], message["content"]) == (thought if prompt.thinks else "", content)
    assert [(name, json.loads(text)) for name, text in message["calls"]] == calls
    constraint = chat.constraint(conversation, prompt, None)
    assert accepts(tokenizer, constraint, reply)
    assert not accepts(tokenizer, constraint, reply.replace("7", "700"))
    single = chat.constraint(replace(conversation, several_calls=False), prompt, None)
    assert accepts(tokenizer, single, reply) != several
    plain = "Hm</think>No call." if prompt.lead else "No call."
    assert accepts(tokenizer, constraint, plain) != required


def test_random_draws_under_a_required_call_are_valid_calls(chat, tokenizer):
    short = {
        "type": "object",
        "properties": {k: PROPERTIES[k] for k in ("count", "mode")},
        "required": ["mode"],
    }
    tools, vocabulary = [Tool("pick", "", short)], tokenizer.vocabulary
    conversation = Conversation(QUESTION, tools, tools, True, False, {"enable_thinking": False})
    prompt = chat.prompt(conversation)
    prompt = prompt._replace(lead=prompt.lead and prompt.lead + "</think>", thinks=bool(prompt.lead))
    shown = chat.marker_tokens(conversation)
    for seed in range(4):
        sampler = Sampler(Sampling(seed=seed), vocabulary, [], 0, chat.constraint(conversation, prompt, None))
        while sampler.text[-1:] != [tiny.END]:
            sampler.accept(sampler.draw(np.zeros(len(vocabulary), np.float32)))
        text = b"".join(vocabulary.piece(token, token in shown) for token in sampler.text).decode()
        message = parse(chat.parser(conversation, prompt), [prompt.lead, text])
        ((name, arguments),) = message["calls"]
        assert (name, message["content"].strip()) == ("pick", "")
        jsonschema.validate(json.loads(arguments), short)


def test_a_schema_applies_after_the_reasoning_and_beside_tools(chat, tokenizer):
    schema = {"type": "object", "properties": {"ok": {"const": 1}}, "required": ["ok"]}
    for conversation in (replace(ASKED, callable=[]), ASKED):
        prompt = chat.prompt(conversation)
        thought = "<think>\n{not json</think>\n\n"[len(prompt.lead) :] if prompt.thinks else ""
        constraint = chat.constraint(conversation, prompt, schema)
        assert accepts(tokenizer, constraint, thought + '{"ok": 1}')
        assert not accepts(tokenizer, constraint, thought + '{"ok": 2}')
        call = as_written(chat, "", [("write.all", {})])
        assert accepts(tokenizer, constraint, thought + call) == bool(conversation.callable)


def test_an_agents_history_renders(chat):
    call = {"id": "x", "type": "function", "function": {"name": "write", "arguments": {"path": "P1"}}}
    messages = [
        {"role": "system", "content": "S1"},
        {"role": "system", "content": "S2"},
        *QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "R1", "tool_call_id": "x"},
        {"role": "system", "content": "S3"},
    ]
    text = chat.prompt(replace(ASKED, messages=messages)).text
    assert all(text.count(mark) == 1 for mark in ("S1", "S2", "P1", "R1", "S3"))
    assert messages[0]["content"] == "S1"


def test_a_prefill_is_content_even_where_the_template_opens_reasoning(chat):
    conversation = replace(ASKED, messages=[*QUESTION, {"role": "assistant", "content": "Well,"}])
    prompt = chat.prompt(conversation)
    assert prompt.text.startswith(chat.prompt(ASKED).text)
    assert parse(chat.parser(conversation, prompt), [prompt.lead, " yes"]) == {
        "reasoning": "",
        "content": "Well, yes",
        "calls": [],
    }


@pytest.fixture
def chatml(model):
    return ChatFormat(model.chat_template, model.tokenizer)


def test_a_template_without_tools_has_them_written_in(chatml):
    call = {"function": {"name": "write", "arguments": {"path": "P"}}}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "R"},
    ]
    text = chatml.prompt(replace(ASKED, messages=messages)).text
    assert '"description": "Writes."' in text
    assert '<tool_call>\n{"name": "write", "arguments": {"path": "P"}}\n</tool_call>' in text
    assert "user\n<tool_response>\nR\n" in text


def test_an_unusable_tool_schema_costs_only_its_checks(chatml, model, caplog):
    tools = [Tool("odd", "", {"properties": {"a": {"type": "colour"}}})]
    conversation = Conversation(QUESTION, tools, tools, must_call=True)
    constraint = chatml.constraint(conversation, chatml.prompt(conversation), None)
    assert "colour" in caplog.text
    assert accepts(model.tokenizer, constraint, QWEN_JSON.write([("odd", {"a": 1})]))
    with pytest.raises(SpecError, match=r"^json_schema .*colour"):
        chatml.constraint(conversation, chatml.prompt(conversation), {"type": "colour"})


def xml(body):
    return f"<tool_call>\n<function=write>\n{body}"


@pytest.mark.parametrize(
    ("calls", "text", "reasoning", "content", "arguments"),
    [
        (QWEN_JSON, " <thin", "", " <thin", None),
        (QWEN_JSON, "<think> a </think", "a </think", "", None),
        (QWEN_JSON, "a <think>b</think> ", "", "a <think>b</think> ", None),
        (QWEN_JSON, "Write <tool_call> like so. \n", "", "Write <tool_call> like so. \n", None),
        (
            QWEN_JSON,
            '<tool_call>{"name": "other", "arguments": {}}',
            "",
            '<tool_call>{"name": "other", "arguments": {}}',
            None,
        ),
        (
            QWEN_JSON,
            '<tool_call>{"name":"write","arguments":{"a":"</tool_call>',
            "",
            "",
            '{"a":"</tool_call>',
        ),
        (QWEN_JSON, '<tool_call>{"name":"write","arguments":{}}</tool_call>\nDone.', "", "Done.", "{}"),
        (QWEN_XML, xml("<parameter=path>\nhalf"), "", "", '{"path": "half'),
        (
            QWEN_XML,
            xml("<parameter=path>12</parameter><parameter=note>\nNone\n</parameter></function>"),
            "",
            "",
            '{"path": "12", "note": null}',
        ),
        (
            QWEN_XML,
            xml("<parameter=count>\nmany\n</parameter><parameter=new>True</parameter></function>"),
            "",
            "",
            '{"count": "many", "new": true}',
        ),
    ],
)
def test_odd_replies(calls, text, reasoning, content, arguments):
    message = parse_in_any_pieces(lambda: ReplyParser(True, calls, TOOLS), text)
    assert message == {
        "reasoning": reasoning,
        "content": content,
        "calls": [["write", arguments]] if arguments else [],
    }


def test_any_cut_of_any_reply_streams_the_same_message(chat):
    text = "<think>a </think> b\n" + as_written(chat, "", [("write", ARGUMENTS)]) * 2 + " c "
    for seed in range(40):
        first, last = sorted(random.Random(seed).choices(range(len(text)), k=2))
        mangled = text[:first] + text[last:] if seed % 2 else text[:last]
        parse_in_any_pieces(lambda: ReplyParser(True, chat.calls, TOOLS), mangled)
