"""What a template writes for a message, the grammar must allow and the parser must read back."""

import functools
import json
import random
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from gguf import TokenType
from support import tiny
from support.calls import random_call
from support.chats import (
    ARGUMENTS,
    ASKED,
    PROPERTIES,
    QUESTION,
    TOOLS,
    parse,
    parse_in_any_pieces,
    tokenizer_with,
)
from support.grammars import accepts, passes
from support.templates import TEMPLATES

from spec import Sampling, SpecError
from spec.chat.conversation import ChatFormat, Conversation
from spec.chat.formats import GEMMA, QWEN_JSON, QWEN_XML, THINK_TAGS, Tool, detect_format, detect_thinking
from spec.chat.parser import ReplyParser
from spec.engine.grammar.schema import note_unenforced
from spec.engine.sampler import Sampler
from spec.target.tokenizer.chat_template import ChatTemplate

PUBLISHED = {
    "Qwen-Qwen2.5-7B-Instruct": "Qwen JSON",
    "Qwen-Qwen3-0.6B": "Qwen JSON",
    "Qwen3-Coder": "Qwen XML",
    "Qwen3.5-4B": "Qwen XML",
    "meta-llama-Llama-3.1-8B-Instruct": "Llama 3.1",
    "deepseek-ai-DeepSeek-V3.1": "DeepSeek-V3.1",
    "Kimi-K2-Thinking": "Kimi K2",
}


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
    markers = [*detect_format(source).markers, *(detect_thinking(source) or THINK_TAGS).tokens]
    return tokenizer_with(gguf_file, dict.fromkeys(markers if request.param else [], request.param))


@pytest.fixture(scope="module")
def chat(source, tokenizer):
    return ChatFormat(ChatTemplate(source, tokenizer.vocabulary), tokenizer)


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
    reply = f"{chat.thinking.start}\n{thought}\n{chat.thinking.end}\n\n" if prompt.thinks else ""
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


def test_any_valid_call_passes_and_is_read_back(chat, tokenizer):
    # Where tags are control tokens, a text cannot hold one.
    tags = tokenizer.vocabulary.control.keys().isdisjoint(chat.calls.markers)
    for seed in range(4):
        choices = random.Random(f"{seed} {chat.calls.name} {len(tokenizer.vocabulary)} {tags}")
        made = [random_call(choices, name, tags) for name in ("edit", "edit.all")]
        tools, calls = [tool for tool, _ in made], [(tool.name, values) for tool, values in made]
        for tool, values in made:
            jsonschema.validate(values, tool.parameters)
        calls, conversation = (
            calls[: 1 + bool(chat.calls.opener)],
            replace(ASKED, tools=tools, callable=tools),
        )
        prompt = chat.prompt(conversation)
        reply = ("Hm" + chat.thinking.end) * bool(prompt.lead) + as_written(chat, "", calls)
        assert passes(tokenizer, chat.constraint(conversation, prompt, None), reply), (tools, reply)
        message = parse_in_any_pieces(
            functools.partial(chat.parser, conversation, prompt), prompt.lead + reply
        )
        assert [(name, json.loads(text)) for name, text in message["calls"]] == calls


def test_a_call_may_begin_in_reasoning_and_prose_may_mention_its_tag(chat, tokenizer):
    prompt, (start, end, *_) = chat.prompt(ASKED), chat.thinking
    constraint, call = chat.constraint(ASKED, prompt, None), as_written(chat, "", [("write", {"path": "a"})])
    mention = f"See `{chat.calls.trigger}`, or {chat.calls.trigger} tags."
    replies = {(f"{start}{mention}{end}" if prompt.thinks else "") + mention: []}
    if prompt.thinks and chat.calls.opener:
        replies |= {f"{start}{mention}\n{call}{closing}": ["write"] for closing in ("", f"\n{end}")}
    for reply, called in replies.items():
        assert passes(tokenizer, constraint, reply.removeprefix(prompt.lead.strip())), reply
        message = parse_in_any_pieces(lambda: chat.parser(ASKED, prompt), reply)
        assert [name for name, _ in message["calls"]] == called
        assert (message["reasoning"], message["content"]) == (mention * prompt.thinks, mention * (not called))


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
        thought = (
            f"{chat.thinking.start}\n{{not json{chat.thinking.end}\n\n"[len(prompt.lead) :]
            if prompt.thinks
            else ""
        )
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


def test_a_historys_ids_take_the_form_that_the_model_writes(model):
    """Kimi's own template shows a call's id alone, and the same id above its result."""
    source = TEMPLATES["Kimi K2"].replace("functions.{{ f.name }}:{{ loop.index0 }}", "{{ c.id }}")
    source = source.replace("{{ m.content }}", "{{ m.tool_call_id }} {{ m.content }}")
    chat = ChatFormat(ChatTemplate(source, model.vocabulary), model.tokenizer)
    calls = [
        {"id": key, "function": {"name": name, "arguments": {}}} for key, name in (("x", "ls"), ("y", "cat"))
    ]
    results = [{"role": "tool", "content": key.upper(), "tool_call_id": key} for key in "yx"]
    messages = [*QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
    text = chat.prompt(replace(ASKED, messages=messages)).text
    wanted = ("begin|>functions.ls:0<|", "begin|>functions.cat:1<|", "functions.cat:1 Y", "functions.ls:0 X")
    assert all(each in text for each in wanted)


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
    note_unenforced.cache_clear()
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
        (
            GEMMA,
            '<|tool_call>call:write{a:{b:[1.5,None,<|"|>},<|"|>]}, c d : x}',
            "",
            "",
            '{"a":{"b":[1.5,null,"},"]},"c d":"x"}',
        ),
        (GEMMA, '<|tool_call>call:write{path:<|"|>half', "", "", '{"path":"half'),
        (
            QWEN_JSON,
            '<tool_call>{"name":"write","arguments":{"T":[True,None,1e3]}}',
            "",
            "",
            '{"T":[true,null,1e3]}',
        ),
        (QWEN_XML, xml("<parameter=path>\nwhole\n</parameter>\n<par"), "", "", '{"path": "whole"'),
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
