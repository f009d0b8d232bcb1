"""The official clients, against a model that a grammar forces to reason and to call tools."""

import json

import anthropic
import openai
import pytest
from support.grammars import forcing
from support.serving import events, post, serving
from support.templates import TEMPLATES

CALL = '<tool_call>\n{"name": "lamp", "arguments": {"on": %s, "room": "é🦩"}}\n</tool_call>'
REPLY = f"<think>\nIt is dark.\n</think>\n\nOne moment.\n{CALL % 'true'}\n{CALL % 'false'}"
ARGUMENTS = [{"on": on, "room": "é🦩"} for on in (True, False)]
FORCED = {"extra_body": {"grammar": forcing(REPLY)}, "model": "any"}
SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
LAMP = {"name": "lamp", "parameters": SCHEMA}
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def api(make_engine):
    with serving(make_engine(), chat_template=TEMPLATES["Qwen JSON"], api_keys=["k"]) as api:
        api.headers["x-api-key"] = "k"
        yield api


@pytest.fixture(scope="module")
def gpt(api):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{api.base_url}/v1", api_key="k", max_retries=0, http_client=http)


@pytest.fixture(scope="module")
def claude(api):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=str(api.base_url), api_key="k", max_retries=0, http_client=http)


def test_chat_completions(gpt):
    request = {"messages": HI, "tools": [{"type": "function", "function": LAMP}], "n": 2, **FORCED}
    with gpt.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    choices = [*gpt.chat.completions.create(**request).choices, *streamed.choices]
    assert [choice.index for choice in choices] == [0, 1, 0, 1]
    for choice in choices:
        message = choice.message
        assert (message.reasoning_content, message.content) == ("It is dark.", "One moment.")
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS
        assert (choice.finish_reason, len({call.id for call in message.tool_calls})) == ("tool_calls", 2)


def test_messages(claude):
    request = {
        "messages": HI,
        "tools": [{"name": "lamp", "input_schema": SCHEMA}],
        "max_tokens": 999,
        **FORCED,
    }
    with claude.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (claude.messages.create(**request), streamed):
        thinking, text, *calls = message.content
        assert (thinking.thinking, text.text, message.stop_reason) == (
            "It is dark.",
            "One moment.",
            "tool_use",
        )
        assert [call.input for call in calls] == ARGUMENTS
    counted = claude.messages.count_tokens(model="any", messages=HI, tools=request["tools"]).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_responses(gpt):
    request = {"input": "Hi", "tools": [{"type": "function", **LAMP}], **FORCED}
    with gpt.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        streamed = stream.get_final_response()
    for response in (gpt.responses.create(**request), streamed):
        reasoning, _, *calls = response.output
        assert (reasoning.content[0].text, response.output_text) == ("It is dark.", "One moment.")
        assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
    assert "".join(deltas) == "".join(call.arguments for call in calls)


def test_a_replys_own_form_goes_back_in_as_the_same_prompt(api, gpt, claude):
    tools = [{"type": "function", "function": LAMP}]
    message = gpt.chat.completions.create(messages=HI, tools=tools, **FORCED).choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
    usage = gpt.chat.completions.create(
        model="", messages=[*HI, message, *results], tools=tools, max_tokens=0
    ).usage

    tools = [{"name": "lamp", "input_schema": SCHEMA}]
    blocks = claude.messages.create(messages=HI, tools=tools, max_tokens=999, **FORCED).content
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": "ok"} for block in blocks[2:]]
    history = [*HI, {"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    again = claude.messages.create(model="", messages=history, tools=tools, max_tokens=0).usage
    assert (again.input_tokens, again.cache_read_input_tokens) == (1, usage.prompt_tokens - 1)

    tools = [{"type": "function", **LAMP}]
    items = gpt.responses.create(input="Hi", tools=tools, **FORCED).output
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "ok"} for item in items[2:]
    ]
    again = gpt.responses.create(
        model="", input=[*HI, *items, *results], tools=tools, max_output_tokens=0
    ).usage
    assert (again.input_tokens, again.input_tokens_details.cached_tokens) == (
        usage.prompt_tokens,
        usage.prompt_tokens - 1,
    )


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "lamp"}}])
def test_a_required_call_is_made_even_by_a_random_model(make_engine, choice):
    tools = [{"type": "function", "function": LAMP}]
    with serving(make_engine()) as api:
        reply = post(
            api,
            "/v1/chat/completions",
            messages=HI,
            tools=tools,
            tool_choice=choice,
            parallel_tool_calls=False,
        )
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})


def test_endings_are_told_apart(api, claude, gpt):
    forced = {"extra_body": {"grammar": forcing("one two")}, "model": ""}
    stopped = claude.messages.create(messages=HI, max_tokens=99, stop_sequences=[" t"], **forced)
    assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text) == (
        "stop_sequence",
        " t",
        "one",
    )
    cut = gpt.responses.create(input="Hi", max_output_tokens=1, **forced)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (
        events(api, "/v1/responses", input="Hi", max_output_tokens=1, ignore_eos=True)[-1]["type"]
        == "response.incomplete"
    )
    prefilled = claude.messages.create(
        messages=[*HI, {"role": "assistant", "content": "So,"}], max_tokens=99, **forced
    )
    assert prefilled.content[0].text == "one two"


def test_reasoning_can_stay_in_the_content(api):
    reply = post(api, "/v1/chat/completions", messages=HI, grammar=forcing(REPLY), reasoning_format="none")
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": REPLY}


def test_errors_reach_the_clients_as_their_own_kinds(gpt, claude):
    with pytest.raises(openai.BadRequestError, match="top_p must be"):
        gpt.chat.completions.create(model="", messages=HI, top_p=7)
    with pytest.raises(anthropic.AuthenticationError):
        claude.with_options(api_key="wrong").messages.create(model="", messages=HI, max_tokens=1)
