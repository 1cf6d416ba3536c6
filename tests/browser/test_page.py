"""The page in headless Chromium, which must be on the PATH. `SCREENSHOTS=folder` keeps a picture of each view."""

import os
import random
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.record.ledger import Ledger
from proxy.record.record import Record, timestamp
from tests.support.script import cut_call, stream

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SAMPLE_TURNS = [
    {"finish_reason": "max_output_tokens", "dropped_calls": ["deploy"]},
    {"finish_reason": "tool_calls", "retried": ["stream_cut"], "attempts": 2},
    {"finish_reason": "stop", "repairs": {"orphan_call": 1}},
    {"finish_reason": "tool_calls", "retried": ["scaffolding_leak"], "attempts": 2},
    {"finish_reason": "upstream_error", "error_code": "rate_limit_exceeded"},
    *[{"finish_reason": "tool_calls"}, {"finish_reason": "stop"}] * 10,
]


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens the page, which must load nothing from elsewhere and cause no complaint."""
    surprises = []

    def open_page(proxy, **options):
        page = browser.new_page(**{"viewport": {"width": 1100, "height": 800}} | options)
        page.on("request", lambda request: request.url.startswith(proxy.address) or surprises.append(request.url))
        page.on("console", surprises.append)
        page.on("dialog", surprises.append)
        page.goto(f"{proxy.address}/_turnguard")
        return page

    yield open_page
    assert surprises == []


@pytest.fixture
def busy_proxy(start_proxy, tmp_path):
    chance, now = random.Random(3), datetime.now(UTC)
    ages = sorted((chance.triangular(0, 22, 7) for _ in range(20 * len(SAMPLE_TURNS))), reverse=True)
    turns = chance.sample(SAMPLE_TURNS * 19, 19 * len(SAMPLE_TURNS)) + SAMPLE_TURNS[::-1]
    records = [
        Record(
            time=timestamp(now - timedelta(hours=age)), model="gpt-5.4", duration_ms=chance.randint(900, 20_000), **turn
        )
        for age, turn in zip(ages, turns, strict=True)
    ]
    with closing(Ledger(tmp_path / "turns.db")) as ledger:
        ledger.write(records)
    return start_proxy(ledger=tmp_path / "turns.db")


def keep(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_the_empty_page_says_how_to_begin(start_proxy, visit):
    proxy = start_proxy()
    page = visit(proxy)
    expect(page.locator("pre")).to_have_text(f"export OPENAI_BASE_URL={proxy.url}")
    keep(page, "empty")


def test_a_lost_call_is_two_clicks_away(busy_proxy, visit):
    page = visit(busy_proxy)
    expect(page.locator(".tile strong")).to_have_text(["500", "40", "20", "20", "20"])
    assert page.locator("rect.lost").first.bounding_box()["height"] > 0
    keep(page, "page")
    page.get_by_role("link", name="Problems").click()
    expect(page.locator("td.outcome.ok")).to_have_count(0)
    page.locator("tr", has_text="deploy").first.get_by_role("link").click()
    expect(page.locator("main")).to_contain_text("These calls were lost and did not run: deploy.")
    keep(page, "turn")


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(busy_proxy, visit):
    light, dark = (
        visit(busy_proxy, color_scheme=scheme, viewport={"width": 390, "height": 800}) for scheme in ("light", "dark")
    )
    background = "getComputedStyle(document.body).backgroundColor"
    assert light.evaluate(background) != dark.evaluate(background)
    assert dark.evaluate("document.documentElement.scrollWidth") <= 390
    keep(dark, "dark")


def test_with_a_token_the_browser_signs_in_and_names_stay_text(start_proxy, upstream, visit):
    proxy, name = start_proxy(admin_token="open-up"), "<img src=x onerror=alert(1)>"
    upstream.will_send(stream(cut_call(name=name), cut_by="max_output_tokens"))
    proxy.turn(model=name)
    page = visit(proxy, http_credentials={"username": "", "password": "open-up"})
    expect(page.locator("tbody tr")).to_contain_text(f"lost: {name}")
    page.locator("tbody a").click()
    expect(page.locator("dl")).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)
