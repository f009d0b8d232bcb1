"""gpt-oss's replies are runs of messages."""

import json
from dataclasses import replace

import pytest
from gguf import TokenType
from support.chats import ARGUMENTS, ASKED, QUESTION, parse_in_any_pieces, tokenizer_with
from support.grammars import accepts

from spec.chat.conversation import ChatFormat
from spec.chat.formats import HARMONY_THINKING
from spec.target.tokenizer.chat_template import ChatTemplate

# Like the published one, it shows only a message's first call, and refuses a call with content and thinking.
TEMPLATE = (
    "Reasoning: {{ reasoning_effort }} {{ tools | tojson }}{% for m in messages %}"
    "{% if m.thinking and m.content and m.tool_calls %}{{ raise_exception('both') }}{% endif %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{% if 'tool_calls' in m %}{% set f = m.tool_calls[0].function %}"
    "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json"
    "<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}"
    "{% endfor %}<|start|>assistant"
)
NEXT = "<|end|><|start|>assistant"
THOUGHT = f"<|channel|>analysis<|message|>Hm <b>.{NEXT}"
FINAL = "<|channel|>final<|message|>"
HEADERS = [
    "<|channel|>commentary to=functions.write <|constrain|>json<|message|>",
    " to=functions.write<|channel|>commentary json<|message|>",
    "<|channel|>analysis to=functions.write<|message|>",
]


@pytest.fixture(scope="module", params=[TokenType.USER_DEFINED, TokenType.CONTROL], ids=["added", "control"])
def tokenizer(request, gguf_file):
    ends = dict.fromkeys(("<|call|>", "<|return|>"), TokenType.CONTROL)
    return tokenizer_with(gguf_file, dict.fromkeys(HARMONY_THINKING.tokens, request.param) | ends)


@pytest.fixture(scope="module")
def chat(tokenizer):
    return ChatFormat(ChatTemplate(TEMPLATE, tokenizer.vocabulary), tokenizer)


def read(chat, text, conversation=ASKED, reasoning=True):
    prompt = chat.prompt(conversation)
    return parse_in_any_pieces(lambda: chat.parser(conversation, prompt, reasoning), prompt.lead + text)


def allows(chat, tokenizer, text, schema=None, **changes):
    conversation = replace(ASKED, **changes)
    return accepts(tokenizer, chat.constraint(conversation, chat.prompt(conversation), schema), text)


def test_a_call_and_a_final_answer_end_a_reply_and_a_message_does_not(tokenizer):
    ends = [
        tokenizer.encode(text)[0] in tokenizer.vocabulary.end_tokens
        for text in ("<|call|>", "<|return|>", "<|end|>")
    ]
    assert ends == [True, True, False]


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("preamble", ["", "I will look."])
def test_calls_are_allowed_and_read_back(chat, tokenizer, header, preamble):
    before = preamble and f"<|channel|>commentary<|message|>{preamble}{NEXT}"
    text = THOUGHT + before + header + json.dumps(ARGUMENTS, ensure_ascii=False)
    message = read(chat, text)
    assert (message["reasoning"], message["content"]) == ("Hm <b>.", preamble)
    assert [(name, json.loads(values)) for name, values in message["calls"]] == [("write", ARGUMENTS)]
    assert allows(chat, tokenizer, text)
    assert allows(chat, tokenizer, text, must_call=True) != bool(preamble)
    assert not allows(chat, tokenizer, text.replace("7", "700"))
    assert not allows(chat, tokenizer, text.replace("functions.write", "functions.other"))


def test_an_answer(chat, tokenizer):
    text = f"{THOUGHT}{FINAL}Yes <i>."
    assert read(chat, text) == {"reasoning": "Hm <b>.", "content": "Yes <i>.", "calls": []}
    assert read(chat, text, reasoning=False)["content"] == "<think>Hm <b>.</think>Yes <i>."
    assert chat.for_history(text) == "Yes <i>."
    assert allows(chat, tokenizer, text)
    assert not allows(chat, tokenizer, text, must_call=True)
    schema = {"type": "object", "properties": {"ok": {"const": 1}}, "required": ["ok"]}
    assert [allows(chat, tokenizer, f'{THOUGHT}{FINAL}{{"ok": {n}}}', schema) for n in (1, 2)] == [
        True,
        False,
    ]


def test_a_prefill_starts_the_final_message(chat):
    conversation = replace(ASKED, messages=[*QUESTION, {"role": "assistant", "content": "Well,"}])
    assert chat.prompt(conversation).text.endswith(f"<|start|>assistant{FINAL}Well,")
    assert read(chat, " yes", conversation)["content"] == "Well, yes"


@pytest.mark.parametrize(
    ("variables", "effort"),
    [
        ({}, "medium"),
        ({"reasoning_effort": "high"}, "high"),
        ({"reasoning_effort": "minimal"}, "low"),
        ({"enable_thinking": False}, "low"),
    ],
)
def test_the_effort_is_one_that_it_knows(chat, variables, effort):
    assert chat.prompt(replace(ASKED, variables=variables)).text.startswith(f"Reasoning: {effort} ")


def test_a_history_with_two_calls_at_once_loses_nothing(chat):
    calls = [{"id": key, "function": {"name": f"N{key}", "arguments": {}}} for key in "12"]
    said = {"role": "assistant", "content": "C1", "reasoning_content": "T1", "tool_calls": calls}
    results = [{"role": "tool", "content": f"R{key}", "tool_call_id": key} for key in "21"]
    text = chat.prompt(replace(ASKED, messages=[*QUESTION, said, *results])).text
    places = [text.index(mark) for mark in ("T1", "C1", "N1", "R1", "N2", "R2")]
    assert places == sorted(places)
