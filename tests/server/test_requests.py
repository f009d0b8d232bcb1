"""What each field does, and what a wrong one gets."""

import json
import socket
import time

import pytest
from support.grammars import forcing
from support.serving import client, events, post, serving
from support.templates import TEMPLATES

from spec import Engine, Sampling
from spec.drafters.ngram import NgramDrafter
from spec.server.listener import Server, exposure_warning
from spec.server.settings import MAX_BODY_BYTES, MAX_NESTING, ServerSettings

HI = [{"role": "user", "content": "Hi"}]
SHORT = {"prompt": [20, 30, 40], "n_predict": 24, "ignore_eos": True, "seed": 1}


def test_speculation_is_set_for_one_request_at_a_time(api, target):
    plain = Engine(target).generate([20, 30, 40], max_tokens=24, ignore_eos=True, seed=1, logprobs=2)
    for fields, depth, sources in [
        ({"speculative.n_max": 0}, 0, {None}),
        ({}, 3, {None, "ngram", "draft"}),
        ({"speculative": {"n_max": 1, "type": "draft-simple"}}, 1, {None, "draft"}),
        ({"speculative.types": "none"}, 0, {None}),
        ({"speculative.n_max": 6}, 6, {None, "ngram", "draft"}),
    ]:
        *parts, last = events(
            api, "/completion", **SHORT, **fields, n_probs=2, timings_per_token=True, return_sources=True
        )
        steps = [step for part in parts for step in part["completion_probabilities"]]
        assert [(step["id"], step["logprob"]) for step in steps] == [(t.id, t.logprob) for t in plain.tokens]
        assert max(part["timings"]["draft_depth"] for part in parts) <= depth
        # A stream that lags sees only the latest round, so the totals show that the depth was reached.
        assert depth - 1 < last["timings"]["draft_n"] / last["timings"]["rounds"] <= depth
        assert sources - {"ngram"} <= {part["source"] for part in parts} <= sources


def test_timings_give_the_depth_of_the_latest_round(make_engine):
    engine, depths = make_engine(), []
    engine.submit(reply := engine.stream([20, 30, 40], max_tokens=24, ignore_eos=True, seed=1))
    while engine.step():
        depths.append(reply.statistics.timings()["draft_depth"])
    assert max(depths) == 3


def test_drafts_are_reported_everywhere(make_engine):
    with serving(make_engine(slots=1), metrics=True) as api:
        timings = post(api, "/completion", **SHORT)["timings"]
        counts = timings["draft_n"], timings["draft_n_accepted"]
        summary = api.get("/props").json()["speculative"]
        metrics = dict(line.split() for line in api.get("/metrics").text.splitlines() if line[0] != "#")
        assert api.get("/slots").json()[0]["timings"] == timings
    assert 0 < counts[1] < counts[0]
    assert (summary["draft_n"], summary["draft_n_accepted"], summary["types"]) == (
        *counts,
        ["ngram", "draft"],
    )
    assert tuple(float(metrics[f"llamacpp:draft_tokens{name}_total"]) for name in ("", "_accepted")) == counts
    assert float(metrics["llamacpp:draft_depth"]) == summary["depth"] == timings["draft_depth"]


def test_llama_servers_defects_are_not_copied(api):
    assert post(api, "/completion", prompt="a", n_predict=0)["tokens_predicted"] == 0
    assert (
        post(api, "/v1/completions", prompt="a b", grammar=forcing("c"), echo=True)["choices"][0]["text"]
        == "a bc"
    )
    *parts, last = events(api, "/completion", prompt="a", grammar=forcing("Ж"))
    assert sum(len(part["tokens"]) for part in parts) == last["tokens_predicted"] == 3
    reply = post(api, "/v1/completions", **SHORT, n=3)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (3, 72)
    assert len({choice["text"] for choice in reply["choices"]}) == 3


def test_llama_cpps_spellings_of_off(api):
    loose = {
        "top_k": -1,
        "temperature": -1,
        "seed": -1,
        "grammar": "",
        "stop": [""],
        "mirostat": 0.0,
        "min_p": None,
    }
    fields = [f"generation_settings/{name}" for name in ("top_k", "temperature", "min_p", "stop")]
    reply = post(api, "/completion", **SHORT | loose, response_fields=fields)
    assert reply == dict(zip(fields, (0, 0, 0.05, []), strict=True))


def test_prompt_progress(api):
    parts = events(
        api, "/completion", prompt=[7] * 600, n_predict=1, return_progress=True, cache_prompt=False
    )
    assert [part["prompt_progress"]["processed"] for part in parts if "prompt_progress" in part][-1] == 600


def test_ignored_fields_are_named(api, caplog):
    response = api.post(
        "/completion", json=SHORT | {"temprature": 1, "speculative": {"p_min": 1}, "a\r\nb": 1}
    )
    assert response.headers["x-spec-ignored"] == "temprature, a%0D%0Ab, speculative.p_min"
    assert "temprature" in caplog.text
    used = {"speculative.n_max": 1, "speculative.types": "none", "top_k": 3, "lora": [], "max_tokens": 1}
    assert "x-spec-ignored" not in api.post("/completion", json={"prompt": "a", **used}).headers


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "picture.png"}}]}]
CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("path", "fields", "status", "words"),
    [
        ("/completion", {"n_predict": "x"}, 400, "n_predict must be"),
        ("/completion", {"temperature": "hot"}, 400, "temperature must be"),
        ("/completion", {"top_k": 1.5}, 400, "top_k must be a whole"),
        ("/completion", {"stream": "yes"}, 400, "stream must be"),
        ("/completion", {"stop": [3]}, 400, "stop[0] must be"),
        ("/completion", {"grammar": "root ::= ("}, 400, "grammar needs"),
        ("/completion", {"grammar": 'root ::= "a"', "json_schema": {}}, 400, "grammar cannot be combined"),
        ("/completion", {"logit_bias": [[999, 1]]}, 400, "logit_bias holds 999"),
        ("/completion", {"logit_bias": [[t, False] for t in range(380)], "stream": True}, 400, "is banned"),
        ("/completion", {"n": 129}, 400, "n must be less than or equal to 128"),
        ("/completion", {"prompt": ["a"] * 100, "n": 6}, 400, "over 512 replies"),
        ("/completion", {"prompt": ""}, 400, "prompt is empty"),
        ("/completion", {"id_slot": 2}, 400, "id_slot must be"),
        ("/completion", {"speculative.types": "dflash"}, 400, "speculative.types names dflash"),
        ("/completion", {"speculative": {"n_max": -1}}, 400, "speculative.n_max must be"),
        ("/completion", {"lora": [{"id": 0}]}, 501, "lora"),
        ("/v1/completions", {"echo": True, "logprobs": 1}, 501, "log-probabilities"),
        (CHAT, {"messages": []}, 400, "messages is empty"),
        (CHAT, {"messages": [{"role": "user", "content": 5}]}, 400, "messages[0].content must be"),
        (CHAT, {"messages": IMAGE}, 501, "image_url"),
        (CHAT, {"tool_choice": "required"}, 400, "tool_choice requires a call"),
        (CHAT, {"tools": [{"function": {"name": "a\nb"}}]}, 400, "tools[0].function.name must"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": 1}}},
            400,
            "json_schema must",
        ),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, 400, "chat_template_kwargs cannot"),
        ("/v1/messages", {"messages": None}, 400, "messages is required"),
        ("/v1/messages", {"n": 2}, 400, "n has no place"),
        ("/v1/responses", {"input": "a", "previous_response_id": "r"}, 501, "previous_response_id"),
        ("/tokenize", {"content": ["a" * (1 << 20)] * 9}, 400, "content is over the limit"),
        ("/detokenize", {"tokens": [-1]}, 400, "tokens holds -1"),
        ("/slots/9?action=erase", {}, 400, "from 0 to 1"),
        ("/slots/0?action=save", {"filename": "a"}, 501, "--slot-save-path"),
        ("/infill", {"input_prefix": "", "input_suffix": ""}, 501, "no token for the prefix"),
        ("/v1/embeddings", {"input": "a"}, 501, "--embeddings"),
        ("/health", {}, 405, "no route POST /health"),
    ],
)
def test_a_bad_request_is_told_why(api, path, fields, status, words):
    response = api.post(path, json={"prompt": "a", "messages": HI, "max_tokens": 1} | fields)
    assert (response.status_code, response.json()["error"]["code"]) == (status, status)
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"[1]", b"{", b'{"prompt": "\xff"}', b'{"top_p": NaN}'])
def test_a_body_that_is_no_json_object(api, body):
    assert "the body " in api.post("/completion", content=body).json()["error"]["message"]


def test_nesting_is_limited_where_the_manual_says(api):
    def nested(depth):
        schema = '{"items":' * (depth - 5) + "{}" + "}" * (depth - 5)
        tools = f'[{{"function": {{"name": "a", "parameters": {schema}}}}}]'
        return api.post(CHAT, content=f'{{"messages": {json.dumps(HI)}, "max_tokens": 1, "tools": {tools}}}')

    assert nested(MAX_NESTING).status_code == 200
    for depth in (MAX_NESTING + 2, 100_000):
        assert f"nested over {MAX_NESTING}" in nested(depth).text


def test_a_large_body_is_refused_before_it_is_sent(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), 10) as connection:
        connection.sendall(
            b"POST /completion HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1)
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert api.post("/tokenize", content=(b" " * (1 << 20) for _ in range(65))).status_code == 413


CALLED = {"id": "1", "function": {"name": "a", "arguments": "{}"}}
TOOL = {
    "name": "a",
    "parameters": {"properties": {"b": {"type": "string", "enum": ["c"]}}, "required": ["b"]},
}
VALID = {
    "/completion": SHORT
    | {
        "logit_bias": [[5, 1]],
        "samplers": ["top_k"],
        "stop": ["a"],
        "json_schema": TOOL["parameters"],
        "speculative": {"types": ["ngram"]},
    },
    CHAT: {
        "messages": [
            *HI,
            {"role": "assistant", "tool_calls": [CALLED]},
            {"role": "tool", "content": [{"type": "text", "text": "a"}]},
        ],
        "tools": [{"function": TOOL}],
        "tool_choice": {"type": "function", "function": {"name": "a"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "chat_template_kwargs": {"enable_thinking": True},
        "logit_bias": {"5": 1},
    },
    "/v1/messages": {
        "messages": [{"role": "user", "content": [{"type": "tool_result", "content": "a"}]}],
        "system": "a",
        "tools": [{"name": "a", "input_schema": TOOL["parameters"]}],
        "tool_choice": {"type": "any"},
    },
    "/v1/responses": {
        "input": [*HI, {"type": "function_call", "name": "a", "arguments": "{}"}],
        "tools": [{"type": "function", **TOOL}],
        "text": {"format": {"type": "json_object"}},
    },
}
ODD = [None, True, -1, 1e308, 10**30, "", "\0", [], [[]], [None], {}, {"": {}}]


def mutants(value):
    """Every way of replacing one part with an odd value."""
    yield from ODD
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        for part in mutants(value[key]):
            changed = value.copy()
            changed[key] = part
            yield changed


@pytest.mark.parametrize("template", ["Qwen XML", "Llama 3.1"])
@pytest.mark.parametrize("path", VALID)
def test_no_odd_value_anywhere_is_a_server_error(make_engine, path, template):
    valid = VALID[path] | {"n_predict": 2}
    with serving(
        make_engine(context_size=2000), chat_template=TEMPLATES[template], sampling=Sampling(max_tokens=2)
    ) as api:
        post(api, path, **valid)
        for body in mutants(valid):
            if not isinstance(body, dict) or body.get("n_predict") == 2:
                assert api.post(path, json=body).status_code in (200, 400), body


@pytest.mark.parametrize(
    "name", ["../a", "/a", "a/b", "..", "a\\b", "C:a", "a\0", "", "nul.bin", "a" * 300, "link", "sub"]
)
def test_slot_files_stay_in_their_folder(make_engine, tmp_path, name):
    (folder := tmp_path / "slots" / "sub").mkdir(parents=True)
    (folder.parent / "link").symlink_to(tmp_path / "a")
    with serving(make_engine(), slot_save_path=folder.parent) as api:
        for action in ("save", "restore"):
            assert (
                api.post(f"/slots/0?action={action}", json={"filename": name})
                .json()["error"]["message"]
                .startswith("filename")
            )
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["link", "slots", "sub"]


def test_a_slot_survives_a_restart_and_a_bad_file(make_engine, tmp_path):
    with serving(make_engine(slots=1), slot_save_path=tmp_path) as api:
        before = post(api, "/completion", **SHORT)
        post(api, "/slots/0?action=save", filename="é.bin")
    (tmp_path / "cut").write_bytes((tmp_path / "é.bin").read_bytes()[:-9])
    with serving(make_engine(slots=1), slot_save_path=tmp_path) as api:
        post(api, "/slots/0?action=restore", filename="é.bin")
        assert api.post("/slots/0?action=restore", json={"filename": "cut"}).status_code == 400
        after = post(api, "/completion", **SHORT)
    assert (after["content"], after["timings"]["cache_n"]) == (before["content"], 2)


def test_a_slot_that_cannot_be_written_is_the_servers_fault(make_engine, tmp_path):
    with serving(make_engine(), slot_save_path=tmp_path / "gone") as api:
        error = api.post("/slots/0?action=save", json={"filename": "a"}).json()["error"]
    assert (error["code"], "No such file" in error["message"]) == (500, True)


def test_only_the_listed_origins_may_read_replies(make_engine):
    with serving(make_engine(), cors_origins=["app://a"]) as api:
        replies = [api.get("/health", headers={"origin": origin}) for origin in ("app://a", "app://b")]
    assert [each.headers.get("access-control-allow-origin") for each in replies] == ["app://a", None]


def test_a_client_that_stops_reading_does_not_hold_up_the_end(make_engine):
    server, body = Server(ServerSettings(port=0)), json.dumps({"content": "~" * 400_000, "with_pieces": True})
    server.start(make_engine())
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
        connection.sendall(
            f"POST /tokenize HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        connection.recv(1)
        deadline = time.monotonic() + 30
        server.close(hurry=lambda: time.monotonic() > deadline and pytest.fail("it waited for the client"))


def test_keys_guard_all_but_the_public_routes(make_engine):
    with serving(make_engine(), api_keys=["one", "twö"], api_prefix="/llm") as api:
        for headers in ({"authorization": "Bearer one"}, {"x-api-key": "twö".encode()}):
            assert api.get("/props", headers=headers).status_code == 200
        for headers in (
            {},
            {"authorization": "Bearer "},
            {"authorization": "Bearer on"},
            {"x-api-key": b"\xff"},
        ):
            assert (
                api.post("/tokenize", headers={k: v.strip() for k, v in headers.items()}).status_code == 401
            )
        assert [api.get(path).status_code for path in ("/", "/health", "/v1/models", "/slots")] == [
            200,
            200,
            200,
            401,
        ]


@pytest.mark.parametrize(
    ("key", "share", "copies"), [("a", False, True), ("b", False, False), ("b", True, True)]
)
def test_replies_are_drafted_from_only_under_their_own_key(target, key, share, copies):
    engine = Engine(target, [NgramDrafter(history=999)], "fixed", draft_max=8)
    body = {"prompt": [5, 6], "n_predict": 40, "seed": 1, "temperature": 9, "ignore_eos": True, "_owner": "0"}
    with serving(engine, api_keys=["a", "b"], share_ngrams=share) as api:
        replies = [api.post("/completion", json=body, headers={"x-api-key": each}) for each in ("a", key)]
    first, second = (reply.json()["timings"]["draft_n_accepted"] for reply in replies)
    assert second > 25 > first if copies else second == first


def test_it_is_private_by_default_and_warns_otherwise():
    assert exposure_warning(ServerSettings().host, ServerSettings()) is None
    assert "--api-key" in exposure_warning("0.0.0.0", ServerSettings())
    assert exposure_warning("0.0.0.0", ServerSettings(api_keys=["k"])) is None


def test_health_is_503_while_the_model_loads():
    server = Server(ServerSettings(port=0))
    with client(server.url) as api:
        assert api.get("/health").json()["error"] == {
            "code": 503,
            "message": "Loading model",
            "type": "unavailable_error",
        }
    server.close()
