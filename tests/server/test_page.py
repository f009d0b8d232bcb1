"""The chat page, in Chromium."""

import json
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import chromium
from support.families import picture
from support.grammars import forcing
from support.serving import busy_slots, reciting, serving, wait_for

import spec
from spec import Sampling

expect.set_options(timeout=20_000)
SHORT = Sampling(grammar=forcing("the lazy dog " * 4 + "."))
MARKDOWN = """# Title

**the lazy dog** the lazy dog <img src=x onerror=alert(1)>
![far](http://example.invalid/a.png) [bad](javascript:alert(1))

<script>alert(1)</script>

```python
print('the lazy dog')
```

| a |
|---|
| 1 |"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog)
        )
        yield page
    assert not errors


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def send(page, text):
    expect(page.locator("#send")).to_be_enabled()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def answered(page, replies):
    expect(page.locator(".assistant .actions button", has_text="Copy")).to_have_count(replies)
    expect(page.locator("#send")).to_be_enabled()


def configure(page, **fields):
    click(page, "Settings")
    for name, value in fields.items():
        field = page.locator(f"#{name}")
        field.set_checked(value) if isinstance(value, bool) else field.fill(value)
    click(page, "Done")


def bodies_of(page):
    bodies = []
    page.on("request", lambda request: request.post_data and bodies.append(request.post_data_json))
    return bodies


def test_markdown_is_shown_and_coloured_but_never_runs_or_fetches(page, make_engine):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.context.grant_permissions(["clipboard-read"])
    with serving(make_engine(), sampling=Sampling(grammar=forcing(MARKDOWN)), api_prefix="/llm") as api:
        page.goto(str(api.base_url))
        send(page, "<b>Hi</b>")
        answered(page, 1)
        reply = page.locator(".content")
        for selector, text in (
            ("h1", "Title"),
            ("strong", "the lazy dog"),
            (".hljs-built_in", "print"),
            ("td", "1"),
        ):
            expect(reply.locator(selector)).to_have_text(text)
        expect(reply).to_contain_text("<img src=x onerror=alert(1)>")
        assert page.locator("#messages :is(img, b, script, [href^=java])").count() == 0
        reply.get_by_role("button", name="Copy").click()
        assert page.evaluate("navigator.clipboard.readText()") == "print('the lazy dog')"

        before = reply.locator("p").all_inner_texts()
        page.get_by_label("Colour by drafter").check()
        expect(page.locator("#legend")).to_contain_text("ngram copies from earlier text")
        assert reply.locator("p").all_inner_texts() == before
        assert reply.locator(".hljs-string [title='Guessed by ngram']").count() > 0
        # Only what a drafter guessed is coloured, whatever markup comes before it.
        coloured = page.evaluate(
            """async () => {
                const view = new (await import("./modules/markdown.js")).MarkdownView();
                const text = "[a](http://x.y/a) **a**\\n\\n```python\\npass on\\n```";
                const sources = [[20, null], [21, "d"], [40, null], [42, "d"], [99, null]];
                view.update({ text, sources }, true);
                return [...view.element.querySelectorAll("[class^=source]")].map((each) => each.textContent);
            }"""
        )
        assert coloured == ["a", "on"]
    assert all(url.startswith(str(api.base_url)) for url in requests)


def test_chats_and_settings_outlast_a_reload_and_can_be_exported_and_deleted(page, make_engine):
    bodies = bodies_of(page)
    with serving(make_engine(), sampling=SHORT) as api:
        page.goto(str(api.base_url))
        configure(page, system="Be brief.", temperature="0,7")
        send(page, "First")
        answered(page, 1)
        assert (bodies[0]["temperature"], bodies[0]["messages"][0]) == (
            0.7,
            {"role": "system", "content": "Be brief."},
        )
        click(page, "New chat")
        page.get_by_label("Message", exact=True).fill("Second")
        page.get_by_role("button", name="Send").dblclick()
        answered(page, 1)
        expect(page.locator(".content")).to_contain_text("dog .")
        page.get_by_label("Message", exact=True).fill("Unsent")
        page.reload()
        expect(page.locator("nav .title")).to_have_text(["Second", "First"])
        expect(page.locator(".figures summary")).to_contain_text("a round")
        expect(page.locator("#prompt")).to_have_value("Unsent")
        expect(page.locator("#temperature")).to_have_value("0,7")

        with page.expect_download() as download:
            click(page, "Export all")
        exported = json.loads(Path(download.value.path()).read_text())
        assert [each["messages"][0]["content"] for each in exported["conversations"]] == ["Second", "First"]
        page.get_by_role("button", name="Delete").first.click()
        expect(page.locator("article")).to_have_count(0)
        page.reload()
        expect(page.locator("nav .title")).to_have_text(["First"])

        configure(page, temperature="warm")
        send(page, "Third")
        expect(page.get_by_role("alert")).to_contain_text('The temperature "warm" is not a number')
    assert len(bodies) == 2


def test_a_chat_that_version_1_stored_opens(page, api):
    page.goto(str(api.base_url))
    stored = json.loads((Path(__file__).parents[1] / "data/page-chat-v1.json").read_text())
    page.evaluate("async (chat) => (await import('./modules/store.js')).saveChat(chat)", stored)
    page.reload()
    click(page, "Hi")
    expect(page.locator(".content")).to_have_text("Hello there")
    expect(page.locator(".figures summary")).to_have_text("3 tokens · 20.0 a second · 2.00 a round")


def test_failures_name_their_cause_and_lose_nothing_on_a_phone(page, make_engine):
    page.set_viewport_size({"width": 360, "height": 640})
    alert, held = page.get_by_role("alert"), []
    with serving(make_engine(), sampling=SHORT, api_keys=["k"]) as api:
        page.goto(str(api.base_url))
        expect(alert).to_contain_text("needs an API key")
        click(page, "Enter the key")
        expect(page.get_by_label("API key")).to_be_in_viewport(ratio=1)
        page.keyboard.type("wrong\n")
        expect(alert).to_contain_text("The API key is wrong")
        configure(page, key="k")
        expect(alert).to_be_hidden()

        page.route("**/completions", lambda route: held.append(route), times=1)
        send(page, "Sent")
        expect(page.get_by_text("Waiting for the model")).to_be_visible()
        page.get_by_label("Message", exact=True).fill("Typed meanwhile")
        held[0].abort()
        expect(alert).to_contain_text("does not answer")
        expect(page.locator(".user .text")).to_have_text("Sent")
        expect(page.locator("#prompt")).to_have_value("Typed meanwhile")
        click(page, "Try again")
        answered(page, 1)
        click(page, "Chats")
        expect(page.locator("nav .title")).to_be_in_viewport(ratio=1)
        click(page, "Chats")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    click(page, "Regenerate")
    expect(alert).to_contain_text('Check that "spec serve" is still running')
    expect(page.locator(".content")).to_contain_text("dog .")


def test_a_full_context_says_so_and_offers_a_way_on(page, make_engine):
    bodies, alert = bodies_of(page), page.get_by_role("alert")
    with serving(make_engine(context_size=120), sampling=Sampling(ignore_eos=True)) as api:
        page.goto(str(api.base_url))
        send(page, "One")
        expect(alert).to_contain_text("cut short, because the context is full")
        expect(page.locator("#context")).to_contain_text("120 of 120")
        send(page, "Two")
        expect(alert).to_contain_text("The context is full: this takes")
        click(page, "Leave out older messages and try again")
        answered(page, 2)
        assert bodies[-1]["messages"] == [{"role": "user", "content": "Two"}]
        click(page, "Go on without these messages")
        expect(page.locator(".left-out")).to_have_count(4)
        send(page, "Three")
        answered(page, 3)


def test_each_reply_keeps_its_figures_and_can_be_compared(page, gguf_file):
    bodies = bodies_of(page)
    with serving(spec.load(gguf_file), sampling=Sampling(ignore_eos=True, max_tokens=30)) as api:
        page.goto(str(api.base_url))
        send(page, "One")
        answered(page, 1)
        expect(page.get_by_role("alert")).to_contain_text("limit on tokens")
        click(page, "Compare with and without speculation")
        expect(page.locator(".comparison")).to_contain_text("The text is the same")
        expect(page.locator(".comparison label")).to_contain_text(["s for 30 tokens"] * 2)
        assert [(each["seed"], each.get("speculative.n_max")) for each in bodies[1:]] == [
            (bodies[0]["seed"], n) for n in (None, 0)
        ]
        configure(page, speculate=False)
        send(page, "Two")
        answered(page, 2)
        expect(page.locator(".figures summary")).to_contain_text(
            ["× the speed without speculation", "speculation off"]
        )
        expect(page.locator(".figures ul")).to_contain_text(
            ["The adaptive controller decides", "Nothing was guessed"]
        )


def test_an_edit_of_an_earlier_message_keeps_the_later_ones(page, make_engine):
    bodies = bodies_of(page)
    with serving(make_engine(), sampling=SHORT) as api:
        page.goto(str(api.base_url))
        for count, text in enumerate(("One", "Two"), 1):
            send(page, text)
            answered(page, count)
        click(page, "Regenerate")
        answered(page, 2)
        assert bodies[2]["messages"] == bodies[1]["messages"]
        page.get_by_role("button", name="Edit").first.click()
        page.get_by_label("Edited message").fill("Other")
        click(page, "Send again")
        answered(page, 1)
        assert bodies[-1]["messages"] == [{"role": "user", "content": "Other"}]
        click(page, "One")
        expect(page.locator(".user .text")).to_have_text(["One", "Two"])


def test_an_image_is_sent_and_reasoning_folds_away(page, hybrid):
    prompts = []
    engine = reciting(
        spec.load(hybrid.folder), lambda prompt: prompts.append(prompt) or "<think>Hm</think>A cat"
    )
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{# <think></think> #}"
    with serving(engine, chat_template=template) as api:
        page.goto(str(api.base_url))
        expect(page.locator("#attach")).to_be_visible()
        page.locator("#files").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": picture(0)}
        )
        expect(page.locator("#attachments img")).to_be_visible()
        send(page, "What is it?")
        expect(page.locator(".content")).to_have_text("A cat")
        assert "<|image_pad|>" in prompts[0]
        expect(page.get_by_text("Hm", exact=True)).to_be_hidden()
        page.locator(".reasoning summary").click()
        expect(page.get_by_text("Hm", exact=True)).to_be_visible()


def test_a_long_prompt_shows_progress_and_stop_frees_the_slot(page, make_engine):
    engine, may_go_on = make_engine(), threading.Semaphore(1)
    step = engine.step
    engine.step = lambda: may_go_on.acquire(timeout=30) and step()
    with serving(engine, sampling=Sampling(ignore_eos=True)) as api:
        page.goto(str(api.base_url))
        send(page, "word " * 300)
        expect(page.get_by_text("Reading the prompt: 256 of")).to_be_visible()
        may_go_on.release(1 << 20)
        expect(page.locator(".figures")).to_be_visible()
        click(page, "Stop")
        wait_for(lambda: busy_slots(api) == 0)
        expect(page.locator(".figures summary")).to_contain_text("stopped early")
        expect(page.get_by_role("alert")).to_be_hidden()
