"""What agents send reaches the model, or is named, and what the model writes comes back in their forms."""

import json
from types import SimpleNamespace

import pytest
from support.serving import events, post, reciting, serving
from support.templates import TEMPLATES

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
HI = {"role": "user", "content": "Hi"}
STRICT = "{% if 'user' not in messages | map(attribute='role') %}{{ raise_exception('no user') }}{% endif %}"


@pytest.fixture(scope="module")
def script():
    return SimpleNamespace(reply="", prompt="")


@pytest.fixture(scope="module")
def api(make_engine, script):
    def reply_to(prompt):
        script.prompt = prompt
        return script.reply

    engine = reciting(make_engine(context_size=3000), reply_to)
    with serving(engine, chat_template=STRICT + TEMPLATES["Qwen XML"]) as api:
        yield api


def result(*blocks):
    use = {"type": "tool_use", "id": "1", "name": "f", "input": "odd"}
    answer = {"type": "tool_result", "tool_use_id": "1", "content": blocks}
    return {"messages": [HI, {"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]}


def called(arguments, content):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"messages": [asked, {"role": "tool", "tool_call_id": "1", "content": content}]}


PDF = {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}}
NOTES = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Tides."}}
PICTURE = {"type": "image", "source": {"type": "url", "url": "picture.png"}}
PATCH = {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "+ x"}
SHELL = {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}}
FOUND = {"type": "function_call", "call_id": "1", "namespace": "notes", "name": "find", "arguments": "[1]"}


@pytest.mark.parametrize(
    ("path", "body", "shown", "named"),
    [
        (MESSAGES, result(PDF, NOTES), "[document omitted]\nNotes\nTides.", "content.document"),
        (MESSAGES, result(PICTURE), "[image omitted]", "content.image"),
        (MESSAGES, result({"type": "tool_reference", "tool_name": "ls"}), "tool ls is", None),
        (MESSAGES, result({"type": "new", "content": {"id": 1}, "text": 2}), "\nodd\n", "content.new"),
        (CHAT, called("a=b", None), "<parameter=arguments>\na=b\n", None),
        (CHAT, called('{"a": "\\ud83c"}', "cut \ud83c \\ud83c 🎉"), "cut \ufffd \\ud83c 🎉", None),
        (CHAT, called("", {"rows": 2}), '{"rows": 2}', None),
        (CHAT, {"messages": [HI], "samplers": ["tfs_z", "top_k"]}, "Hi", "samplers.tfs_z"),
        (CHAT, {"messages": [HI], "tools": [{"type": "web_search"}]}, "Hi", "tools.web_search"),
        (
            RESPONSES,
            {"input": [PATCH, {"type": "compaction"}]},
            "<parameter=input>\n+ x",
            "content.compaction",
        ),
        (
            RESPONSES,
            {"input": [HI, SHELL, SHELL | {"type": "shell_call_output", "output": "a.txt"}]},
            "a.txt",
            None,
        ),
        (RESPONSES, {"input": [HI, FOUND, {"id": "x"}]}, "<function=notes__find>", "content.item_reference"),
    ],
)
def test_any_history_is_taken(api, script, path, body, shown, named):
    response = api.post(path, content=json.dumps(body | {"max_tokens": 1}))
    assert (response.status_code, response.headers.get("x-spec-ignored")) == (200, named), response.text
    assert shown in script.prompt


def test_a_billing_stamp_does_not_reach_the_prompt(api, script):
    system = "x-anthropic-billing-header: cc_version=2.1.0.e51; cch=fa690;Be brief."
    post(api, MESSAGES, system=system, messages=[HI], max_tokens=1)
    assert script.prompt.startswith("<|im_start|>system\nBe brief.")


@pytest.mark.parametrize("size", [4000, 300_000])
@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES, "/completion", "/v1/completions"])
def test_an_overflow_has_the_words_that_agents_look_for(api, path, size):
    body = {"messages": [HI | {"content": "~" * size}], "input": "~" * size, "prompt": "~" * size}
    error = api.post(path, json=body).json()["error"]
    assert (error["code"], error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 3000)
    for words in (
        "exceeds the available context size",
        "prompt is too long",
        "maximum context length is 3000",
    ):
        assert words in error["message"]
    to_codex = api.post(path, json=body, headers={"originator": "codex_exec"}).text
    assert (
        json.loads(to_codex.partition("data: ")[2])["response"]["error"]["code"] == "context_length_exceeded"
    )


def test_namespaces_and_custom_tools_come_back_as_they_were_offered(api, script):
    find = {"type": "function", "name": "find"}
    tools = [
        {"type": "namespace", "name": "mcp__notes__", "tools": [find]},
        {"type": "custom", "name": "patch"},
    ]
    calls = "<function=mcp__notes__find>\n</function>\n"
    calls += "<function=patch>\n<parameter=input>\n+ x\n</parameter>\n</function>"
    script.reply = "abc</think>" + calls
    streamed = events(api, RESPONSES, input="Hi", tools=tools)
    done = [each["item"] for each in streamed if each["type"] == "response.output_item.done"]
    whole = post(api, RESPONSES, input="Hi", tools=tools)
    for _, first, second in (done, whole["output"]):
        assert first.items() >= {"type": "function_call", "namespace": "mcp__notes__", "name": "find"}.items()
        assert second.items() >= {"type": "custom_tool_call", "name": "patch", "input": "+ x"}.items()
    assert (
        whole["usage"]["output_tokens_details"] == streamed[-1]["response"]["usage"]["output_tokens_details"]
    )
    assert 3 <= whole["usage"]["output_tokens_details"]["reasoning_tokens"] <= len("abc</think>")
    only = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "patch"}]}
    allowed = post(api, RESPONSES, input="Hi", tools=tools, tool_choice=only)["output"]
    assert [each["name"] for each in allowed if "name" in each] == ["patch"]


def message(api, **fields):
    return post(api, CHAT, messages=[HI], max_tokens=90, **fields)["choices"][0]["message"]


def test_stop_strings_wait_for_the_end_of_reasoning(api, script):
    script.reply = "Task: add.</think>42 Task: next"
    assert message(api, stop="Task:") == {
        "role": "assistant",
        "content": "42 ",
        "reasoning_content": "Task: add.",
    }
    assert message(api, stop="</think>")["content"] == ""


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({"thinking_budget_tokens": 3}, "~^|"),
        ({"thinking": {"budget_tokens": 0}}, None),
        ({"reasoning_budget_tokens": 1, "reasoning_budget_message": " Enough."}, "~ Enough."),
        ({"thinking_budget_tokens": 2, "tools": [{"function": {"name": "f"}}], "mirostat": 2}, "~^"),
    ],
)
def test_a_budget_closes_the_reasoning(api, script, fields, reasoning):
    script.reply = "~^|~^|~"
    reply = message(api, **fields)
    assert reply.get("reasoning_content") == reasoning
    assert (reasoning or "").removesuffix(" Enough.") + reply["content"] == script.reply


def test_a_budget_gives_the_same_tokens_with_speculation(make_engine):
    with serving(make_engine(), chat_template=TEMPLATES["Qwen XML"], reasoning_budget=9) as api:
        plain, drafted = (message(api, seed=1, ignore_eos=True, speculative={"n_max": n}) for n in (0, 4))
    assert plain == drafted
    assert plain["content"]
