"""Images and the prompt cache, over HTTP."""

import base64

import pytest
from support.families import picture
from support.serving import events, post, serving

from spec import Engine
from spec.target.vision.encoder import MARKER

CHAT = "/v1/chat/completions"
GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
TEXT = {"type": "text", "text": "What is this?"}


def encoded(seed):
    return base64.b64encode(picture(seed)).decode()


def with_image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, TEXT]}]


@pytest.fixture(scope="module")
def api(hybrid, tmp_path_factory):
    engine = Engine(hybrid.model, hybrid.drafters(), "fixed", draft_max=3)
    with serving(engine, slot_save_path=tmp_path_factory.mktemp("slots")) as api:
        yield api


def test_each_format_takes_an_inline_image(api, hybrid):
    wanted = Engine(hybrid.model).generate(TEXT["text"], images=[picture(0)], **GREEDY)
    url, size = f"data:image/png;base64,{encoded(0)}", len(wanted.request.prompt)
    chat = post(api, CHAT, messages=with_image(url), **GREEDY)
    assert (chat["choices"][0]["message"]["content"], chat["usage"]["prompt_tokens"]) == (wanted.text, size)

    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(0)}}
    messages = [{"role": "user", "content": [block, TEXT]}]
    assert post(api, "/v1/messages", messages=messages, **GREEDY)["content"][0]["text"] == wanted.text
    assert post(api, "/v1/messages/count_tokens", messages=messages)["input_tokens"] == size

    parts = [{"type": "input_image", "image_url": url}, TEXT | {"type": "input_text"}]
    response = post(api, "/v1/responses", input=[{"role": "user", "content": parts}], **GREEDY)
    assert response["output"][0]["content"][0]["text"] == wanted.text
    assert response["prompt_cache"]["computed"] == 1
    assert api.get("/props").json()["modalities"]["vision"]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("{server}/health", "spec fetches nothing"),
        ("file:picture.png", "spec fetches nothing"),
        ("picture.png", "not valid base64"),
        ("data:image/png;base64,é", "not valid base64"),
        ("data:image/png;base64,AAAA", "is not a PNG"),
        (None, "has no data"),
    ],
)
def test_a_bad_image_is_a_400(api, url, words):
    response = api.post(CHAT, json={"messages": with_image(url and url.format(server=api.base_url))})
    assert (response.status_code, words in response.json()["error"]["message"]) == (400, True)


def test_responses_say_what_was_reused_even_after_a_restore(api):
    def report(seed):
        return events(api, CHAT, messages=with_image(encoded(seed)), **GREEDY)[-1]["prompt_cache"]

    first = report(5)
    post(api, "/slots/0?action=save", filename="chat")
    post(api, "/slots/0?action=erase")
    assert report(5)["computed"] > 1
    post(api, "/slots/0?action=erase")
    post(api, "/slots/0?action=restore", filename="chat")
    size = first["reused"] + first["computed"]
    assert list(report(5).values())[:3] == [size, size - 1, 1]
    changed = report(6)
    assert changed["reason"] == f"the image at token {changed['reused']} has changed"


def test_a_history_may_quote_an_images_marker_and_hold_a_bad_image(api):
    earlier = [*with_image("AAAA"), {"role": "assistant", "content": MARKER}]
    response = api.post(CHAT, json={"messages": [*earlier, *with_image(encoded(7))], **GREEDY})
    assert (response.status_code, response.headers["x-spec-ignored"]) == (200, "content.image")
    changed = post(api, CHAT, messages=[*earlier, *with_image(encoded(8))], **GREEDY)["prompt_cache"]
    before_image = post(api, "/apply-template", messages=[*earlier, *with_image(encoded(8))])[
        "prompt"
    ].rpartition(MARKER)[0]
    place = len(post(api, "/tokenize", content=before_image)["tokens"]) + 1
    assert changed["reason"].startswith(f"the image at token {place} has changed")
