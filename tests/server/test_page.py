import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.grammars import forcing
from support.serving import busy_slots, serving, wait_for

from spec import Sampling


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("SPEC_TEST_REQUIRE_BROWSER")
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page()


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_reply_is_text_coloured_by_its_drafters_and_plotted(page, make_engine):
    text, requests, errors = "<img src=x onerror=alert(1)> the lazy dog " * 6, [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    settings = {"sampling": Sampling(grammar=forcing(text), seed=0), "api_keys": ["k"], "api_prefix": "/llm"}
    with serving(make_engine(), **settings) as api:
        page.goto(str(api.base_url))
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill("k")
        send(page, "<b>Hi</b>")
        expect(page.locator(".assistant")).to_have_text(text)
        expect(page.locator("#legend span")).to_have_text(["target", "ngram", "draft"])
        expect(page.locator("#send")).to_have_text("Send")
        assert page.locator("#messages img, #messages b").count() == 0
        assert page.locator(".assistant .source-0[title=ngram]").count() > 10
        for plot in ("speed", "depth", "acceptance"):
            points = page.locator(f"#{plot} polyline").get_attribute("points")
            assert points.count(",") > 3
            assert "NaN" not in points

        page.get_by_label("Speculate").uncheck()
        send(page, "Again")
        expect(page.locator(".assistant").last).to_have_text(text)
        expect(page.locator(".assistant")).to_have_count(2)
        assert page.locator(".assistant").last.locator("[class*=source]").count() == 0
    assert not errors
    assert all(url.startswith(str(api.base_url)) for url in requests)


def test_stop_frees_the_slot(page, make_engine):
    with serving(make_engine(), sampling=Sampling(ignore_eos=True)) as api:
        page.goto(str(api.base_url))
        send(page, "Hi")
        expect(page.locator(".assistant span").first).to_be_attached()
        page.get_by_role("button", name="Stop").click()
        wait_for(lambda: busy_slots(api) == 0)
        expect(page.get_by_role("alert")).to_be_hidden()
