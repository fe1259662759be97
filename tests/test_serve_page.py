"""The server's page, in Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from served_models import CHAT
from servers import Server

MARKUP = "<img src=x onerror=alert(1)><b>bold<b>"
FIGURE = re.compile(r"^\d[\d.]*$")
MIB = 1 << 20

expect.set_options(timeout=60_000)


def say(page, message):
    page.get_by_label("Message").fill(message)
    page.keyboard.press("Enter")


def test_a_chat_in_which_all_text_stays_text_beside_the_plan(plimsoll, served, page, tmp_path):
    model = shutil.copy(served["hybrid"][0], tmp_path / f"{MARKUP}.gguf")
    sent = []

    def make_the_model_write_markup(route):
        sent.append(route.request.post_data_json)
        form = {"type": "json_schema", "json_schema": {"name": "markup", "schema": {"const": MARKUP}}}
        no_escapes = {ord("\\") - ord("!"): -100}  # The vocabulary starts with the printable bytes.
        route.continue_(post_data=json.dumps(sent[-1] | {"response_format": form, "logit_bias": no_escapes}))

    with Server(plimsoll.path, model, *served["hybrid"][1:], "--ctx", 1024) as server:
        page.route(f"**{CHAT}", make_the_model_write_markup)
        page.goto(server.url)
        for turn, message in enumerate([MARKUP, "and then?"]):
            say(page, message)
            expect(page.locator(".assistant").nth(turn)).to_contain_text(MARKUP)
            expect(page.get_by_role("button", name="Send")).to_be_visible()
        memory, cached = server.json("/v1/plan")["memory"], server.metrics()["prompt_tokens_cached_total"]

        assert [each["content"].strip() for each in sent[1]["messages"]] == [MARKUP, f'"{MARKUP}"', "and then?"]
        expect(page.locator("#model")).to_have_text(model.name)
        assert page.locator("img, b").count() == 0
        for part in ("prefill", "decode", "first"):
            expect(page.locator(f"#predicted-{part}")).to_have_text(FIGURE)
            expect(page.locator(f"#measured-{part}")).to_have_text(FIGURE)
        expect(page.locator("#workload")).to_contain_text(f"after {cached:.0f} from the cache")

        shown = float(page.locator("#planned").inner_text().removesuffix(" MiB"))
        assert shown == pytest.approx(memory["peak_bytes"] / MIB, rel=0.01)
        widths = [page.locator(each).bounding_box()["width"] for each in ("#map > [title^=Program]", "#map")]
        assert widths[0] / widths[1] == pytest.approx(memory["runtime_bytes"] / memory["peak_bytes"], abs=0.03)
        assert page.problems == [] and all(url.startswith(server.url) for url in page.fetched)


def test_it_asks_for_the_key_and_keeps_a_message_that_was_refused(plimsoll, served, page):
    with Server(plimsoll.path, *served["plain"], "--ctx", 256, "--api-key", "s3cret") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator(".error")).to_have_text("That is not the key.")
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")

        say(page, "a" * 300)
        expect(page.locator(".assistant .error")).to_contain_text("256")
        expect(page.get_by_label("Message")).to_have_value("a" * 300)
        page.get_by_role("button", name="New chat").click()
        say(page, "hello")
        expect(page.locator("#measured-prefill")).to_have_text(FIGURE)
        assert page.locator(".user").all_inner_texts() == ["hello"] and page.locator(".error").count() == 0
