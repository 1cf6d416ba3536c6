"""The page in headless Chromium, which must be on the PATH. `SCREENSHOTS=folder` keeps a picture of each view."""

import os
import random
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.record.causes import CAUSES
from proxy.record.ledger import Ledger
from proxy.record.record import Record, timestamp
from proxy.wire.reasons import Reason
from tests.support.running import wait_for
from tests.support.script import LEAK, TEXT, call, cut_call, paced, say, stream, think, whole
from tests.support.upstream import plain

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 390, "height": 800}
SOON = {"timeout": 15_000}
CODEX = {"label": "ci-review", "model": "gpt-5.4", "client": "codex_exec/0.130.0", "upstream": "api.openai.com:443"}
BOT = {
    "label": "support-bot",
    "model": "gpt-5.4-mini",
    "client": "OpenAI/Python 2.31.0",
    "upstream": "llm.internal:8080",
}
RESUMED = {"retried": ["stream_cut"], "attempts": 2, "resumed": True, "unmetered_attempts": 1, "extra_ms": 3100}
CUT = {"extra_usage": {"input_tokens": 9200, "output_tokens": 512}, "extra_ms": 5000}
SAMPLE_TURNS = [
    CODEX | {"finish_reason": "max_output_tokens", "dropped_calls": ["deploy"]} | CUT,
    CODEX | {"finish_reason": "tool_calls", "waited_ms": 800, "extra_ms": 800, "waited_for": "429 rate_limit_exceeded"},
    BOT | {"finish_reason": "stop", "repairs": {"orphan_call": 1}},
    CODEX | {"finish_reason": "stop"} | RESUMED,
    BOT | {"finish_reason": "upstream_error", "status": 429, "error_code": "rate_limit_exceeded"},
    *[CODEX | {"finish_reason": "tool_calls"}, BOT | {"finish_reason": "stop"}] * 10,
]


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens the page, which must load nothing from elsewhere and cause no complaint but of a status."""
    surprises, pages = [], []

    def open_page(proxy, path="/_turnguard", **options):
        pages.append(page := browser.new_page(**{"viewport": {"width": 1200, "height": 900}} | options))
        page.on("request", lambda request: request.url.startswith(proxy.address) or surprises.append(request.url))
        page.on("console", lambda entry: "Failed to load resource" in entry.text or surprises.append(entry))
        page.on("pageerror", surprises.append)
        page.on("dialog", surprises.append)
        page.goto(f"{proxy.address}{path}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert surprises == []


@pytest.fixture
def proxy_with(start_proxy, tmp_path):
    def start(*records, **settings):
        with closing(Ledger(tmp_path / "turns.db")) as ledger:
            ledger.write(records)
        return start_proxy(ledger=tmp_path / "turns.db", **settings)

    return start


@pytest.fixture
def busy_proxy(proxy_with):
    chance, now = random.Random(3), datetime.now(UTC)
    ages = sorted((chance.triangular(0, 22, 5) for _ in range(20 * len(SAMPLE_TURNS))), reverse=True)
    turns = chance.sample(SAMPLE_TURNS * 19, 19 * len(SAMPLE_TURNS)) + SAMPLE_TURNS[::-1]
    records = [
        Record(time=timestamp(now - timedelta(hours=age)), duration_ms=chance.randint(900, 20_000), **turn)
        for age, turn in zip(ages, turns, strict=True)
    ]
    return proxy_with(*records)


def keep(page, name, **options):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", **options)


def rows(page):
    return page.locator("#turns tbody tr")


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_empty_page_says_how_to_begin_and_fills_by_itself(start_proxy, upstream, visit):
    proxy = start_proxy()
    page = visit(proxy)
    expect(page.locator("pre")).to_have_text(f"export OPENAI_BASE_URL={proxy.url}")
    keep(page, "empty")
    page.get_by_role("searchbox").fill("half typed")
    upstream.will_send(whole(say()))
    proxy.turn(stream=False)
    expect(rows(page)).to_have_count(1, **SOON)
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    proxy.kill()
    expect(page.get_by_role("alert")).to_contain_text("The proxy does not answer", **SOON)


def test_a_lost_call_is_two_clicks_away(busy_proxy, visit):
    page = visit(busy_proxy)
    expect(page.locator(".tile strong")).to_have_text(["500", "20", "20", "0", "0", "0", "40", "20"])
    assert page.locator(".plot .lost").first.bounding_box()["height"] > 0
    keep(page, "page", full_page=True, clip={"x": 0, "y": 0, "width": 1200, "height": 1290})
    page.locator(".tile.lost").click()
    expect(page.locator("td.outcome")).to_have_text(["lost"] * 20)
    keep(page, "lost")
    rows(page).first.get_by_role("link").first.click()
    for sentence in ("were lost and did not run: deploy.", "Raise max_output_tokens"):
        expect(page.locator("main")).to_contain_text(sentence)
    keep(page, "turn")


def test_problems_are_counted_by_cause_and_owner_and_each_count_leads_to_its_turns(busy_proxy, visit):
    page = visit(busy_proxy)
    expect(page.locator("#causes a")).to_contain_text(["rate limit", "token limit", "needed repair", "stream broke"])
    for name, counts in [("ci-review", "20 60 260"), ("gpt-5.4-mini", "20 40 240"), ("OpenAI/Python", "20 40 240")]:
        expect(page.locator("#whom tr", has_text=name).locator(".count")).to_have_text(counts.split())
    page.locator("#whom tr", has_text="support-bot").get_by_role("link", name="40").click()
    expect(rows(page)).to_have_count(40)
    link(page, "Upstream's rate limit was reached").click()
    expect(page.locator("td.outcome")).to_have_text(["failed"] * 20)
    keep(page, "filtered")
    link(page, "Upstream's rate limit was reached ✕").click()
    expect(rows(page)).to_have_count(40)


def test_pages_reach_every_turn_once(busy_proxy, visit):
    page, seen = visit(busy_proxy, "/_turnguard/?label=ci-review"), []
    while True:
        seen += page.locator("td.time a").evaluate_all("links => links.map(link => link.href)")
        if not link(page, "Older →").count():
            break
        with page.expect_navigation():
            link(page, "Older →").click()
    assert len(seen) == 260
    assert len(set(seen)) == 260


def test_the_period_and_the_bars_choose_the_list(proxy_with, visit):
    times = [timestamp(datetime.now(UTC) - timedelta(days)) for days in (20, 3, 0)]
    page = visit(proxy_with(*(Record(time=time, finish_reason="stop") for time in times)))
    for period, count in [("24 hours", 1), ("7 days", 2), ("30 days", 3)]:
        link(page, period).click()
        expect(rows(page)).to_have_count(count)
    page.locator(".plot a[href]").first.click()
    expect(page.locator("td.time")).to_have_text([times[0][:19].replace("T", " ")])


def test_notices_do_not_bury_a_loss_and_no_trouble_is_drawn_as_healthy(proxy_with, visit):
    troubles = [
        Record(finish_reason="max_output_tokens", dropped_calls=["deploy"]),
        Record(finish_reason="client_closed"),
        Record(finish_reason="content_filter"),
        Record(finish_reason="tool_calls", suspect_calls=["write"]),
    ]
    page = visit(proxy_with(*troubles, *(Record(finish_reason="stop", repairs={"notice": 1}) for _ in range(105))))
    expect(page.locator(".tile strong")).to_have_text(["109", "1", "0", "1", "1", "1", "0", "0"])
    colours = page.locator(".plot span").evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert len(set(colours)) == 5
    link(page, "Problems").click()
    expect(page.locator("td.outcome")).to_have_text(["suspect", "truncated", "abandoned", "lost"])


def test_any_id_finds_its_turn(proxy_with, visit):
    turn = Record(
        finish_reason="stop", response_id="resp_1", upstream_request_id="req_1", session="s 1&", trace_id="ab"
    )
    page = visit(proxy_with(turn, Record(finish_reason="stop")))
    for key in (turn.id, " resp_1 ", "req_1", '"resp_1",', "`req_1`", f"“{turn.id}”"):
        search(page, key)
        expect(page.locator("dl")).to_contain_text(turn.id)
    for key in (turn.session, turn.trace_id):
        search(page, key)
        expect(rows(page)).to_have_count(1)
    search(page, "resp_none")
    expect(page.locator("main h2")).to_have_text("Nothing has the id resp_none")


def test_a_held_turn_is_seen_while_it_is_open(start_proxy, upstream, visit):
    proxy, events, go_on = start_proxy(), stream(think(), call()), threading.Event()
    upstream.will_send([*events[:-3], go_on, *events[-3:]])
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.turn)
        try:
            page = visit(proxy)
            expect(page.locator("#open tbody")).to_contain_text("held until it has been checked", **SOON)
            keep(page, "open")
            page.locator("#open td.time a").click()
            expect(page.locator("main")).to_contain_text("The turn is still open")
        finally:
            go_on.set()
    expect(page.locator("main h2")).to_have_text("Outcome: ok", **SOON)


def test_an_open_turn_is_shown_waiting_and_then_streaming(start_proxy, upstream, visit):
    proxy, events, go_on = start_proxy(), stream(say(TEXT * 2)), threading.Event()
    upstream.answer = lambda received: plain(b"{}", 503, [("retry-after", "1")])
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.turn)
        try:
            page = visit(proxy)
            expect(page.locator("#open td.what")).to_contain_text("waiting out an outage", **SOON)
            upstream.answer = lambda received: [*events[:-8], go_on, *events[-8:]]
            expect(page.locator("#open td.what")).to_contain_text("streaming", **SOON)
        finally:
            go_on.set()


def test_observing_and_unguarded_traffic_are_pointed_out(start_proxy, upstream, visit):
    proxy = start_proxy(mode="observe")
    upstream.will_send(stream(think(), call())[:-4], plain({}))
    proxy.turn()
    proxy.client.post("/v1/chat/completions", json={})
    page = visit(proxy)
    expect(page.locator(".notice:visible")).to_contain_text(["Observing only", "Chat Completions requests ×1"])
    keep(page, "observing")
    link(page, "retried 1 turn").click()
    expect(rows(page)).to_contain_text("guarding would have generated the response again")


def test_a_ledger_that_cannot_be_written_gives_a_warning_with_the_cause(start_proxy, upstream, visit, tmp_path):
    (tmp_path / "file").touch()
    proxy = start_proxy(ledger=tmp_path / "file" / "turns.db")
    upstream.will_send(whole(say()))
    answer = proxy.turn(stream=False)
    page = visit(proxy)
    expect(page.get_by_role("alert")).to_contain_text(f"{tmp_path}/file/turns.db cannot be used")
    expect(page.get_by_role("alert")).to_contain_text("Not a directory")
    expect(page.locator("main")).not_to_contain_text("No turns yet")
    keep(page, "unwritable")
    page.locator("#unwritten td.time a").click()
    expect(page.locator("dl")).to_contain_text(answer.told("id"))


def test_errors_are_pages(start_proxy, visit, tmp_path):
    (tmp_path / "turns.db").write_bytes(b"not a database" * 500)
    proxy = start_proxy(ledger=tmp_path / "turns.db")
    for path, words in [
        ("", "file is not a database"),
        ("turn?id=x", "move it away"),
        ("?period=year", "Period: Input should be"),
        ("no/such/page", "no such page"),
    ]:
        page = visit(proxy, f"/_turnguard/{path}")
        expect(page.locator("main")).to_contain_text(words)
    keep(page, "error")


def test_the_proxys_address_leads_a_browser_to_the_page(start_proxy, upstream, visit):
    page = visit(start_proxy(), "/")
    expect(page.locator("main")).to_contain_text("No turns yet")
    assert upstream.received == []


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(busy_proxy, visit):
    light, dark = (visit(busy_proxy, color_scheme=scheme, viewport=PHONE) for scheme in ("light", "dark"))
    background = "getComputedStyle(document.body).backgroundColor"
    assert light.evaluate(background) != dark.evaluate(background)
    assert dark.evaluate("document.documentElement.scrollWidth") <= 390
    keep(dark, "phone")
    link(light, "Problems").click()
    for cell in ("td.outcome", "td.what"):
        expect(rows(light).filter(has_text="lost: deploy").first.locator(cell)).to_be_in_viewport(ratio=1)
    keep(light, "phone-turns")


def test_with_a_token_the_browser_signs_in_and_names_stay_text(start_proxy, upstream, visit):
    proxy, name = start_proxy(admin_token="open-up", on_cut_call="notice"), "<img src=x onerror=alert(1)>" + "w" * 150
    page = visit(proxy, http_credentials={"username": "", "password": "open-up"}, viewport=PHONE)
    upstream.will_send(stream(cut_call(), cut_by="max_output_tokens"))
    proxy.turn(model=name, headers={"user-agent": name, "x-turnguard-label": name})
    expect(rows(page)).to_contain_text("<img src=x", **SOON)
    for _ in range(2):
        expect(page.locator("img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.locator("td.time a, dd a").first.click()
        expect(page.locator("main")).to_contain_text("<img src=x")


def test_a_wrong_token_is_called_wrong_instead_of_being_asked_for_again(start_proxy, visit):
    page = visit(
        start_proxy(admin_token="open-up"), "/_turnguard/", http_credentials={"username": "", "password": "no"}
    )
    expect(page.get_by_role("alert")).to_have_text("The admin token is wrong.")
    keep(page, "wrong-token")
    assert "Basic" not in page.reload().header_value("www-authenticate")
    with page.expect_response("**/sign-in") as asked:
        link(page, "Sign in").click()
    assert "Basic" in asked.value.header_value("www-authenticate")


def test_observing_says_which_calls_were_lost_and_what_guarding_would_have_done(proxy_with, visit):
    def observed(days_ago=0, **fields):
        return Record(mode="observe", time=timestamp(datetime.now(UTC) - timedelta(days_ago)), **fields)

    proxy = proxy_with(
        observed(3, finish_reason="stream_cut", dropped_calls=["deploy"], would=["retry"]),
        observed(finish_reason="stream_cut", dropped_calls=["deploy", "edit"], would=["retry"]),
        observed(finish_reason="max_output_tokens", dropped_calls=["deploy"], would=["drop"]),
        observed(finish_reason="upstream_error", status=429, would=["wait"]),
        Record(finish_reason="stream_cut", dropped_calls=["deploy"]),
        mode="observe",
    )
    page = visit(proxy)
    expect(page.locator("#observing")).to_contain_text("In the last 24 hours, guarding would have")
    expect(page.locator("#observing")).to_contain_text("waited out an outage in 1 turn")
    expect(page.locator("#observing")).to_contain_text("lost 3 calls, and guarding would have tried again for 2.")
    expect(page.locator("#by-tool td")).to_have_text(["deploy", "3", "1", "edit", "1", "1"])
    keep(page, "observed", full_page=True)
    link(page, "7 days").click()
    expect(page.locator("#observing")).to_contain_text("In the last 7 days")
    expect(page.locator("#by-tool td")).to_have_text(["deploy", "4", "2", "edit", "1", "1"])


def test_every_label_model_client_and_cause_can_be_reached(proxy_with, visit):
    healthy = [
        Record(finish_reason="stop", label=f"team-{n}", model=f"model-{n}", client=f"agent{n}/{version}.0")
        for n in range(12)
        for version in (1, 2)
    ]
    causes = [reason for reason in Reason if reason in CAUSES]
    page = visit(
        proxy_with(*healthy, *(Record(finish_reason=r, dropped_calls=[r], output_released=True) for r in causes))
    )
    for dimension, count in [
        ("label", 13),
        ("model", 13),
        ("cause", len(causes)),
        ("tool", len(causes)),
        ("client", 13),
    ]:
        link(page, f"Show all {count} {dimension}s").click()
        expect(page.locator(f"#by-{dimension} tr:has(td.count)")).to_have_count(count)
    page.locator("#whom").get_by_role("link", name="agent9").click()
    expect(rows(page)).to_have_count(2)


@contextmanager
def open_turns(proxy, upstream, *headers):
    """One turn for each set of headers, each stopped inside a call."""
    events, go_on = stream(think(), call()), threading.Event()
    upstream.answer = lambda received: [*events[:-3], go_on, *events[-3:]]
    with ThreadPoolExecutor() as pool:
        try:
            for each in headers:
                pool.submit(proxy.turn, headers=each)
            wait_for(lambda: len(upstream.received) == len(headers))
            yield
        finally:
            go_on.set()


def test_a_filter_applies_to_open_turns_and_outlasts_a_visit_to_a_turn(start_proxy, upstream, visit):
    proxy = start_proxy()
    with open_turns(proxy, upstream, {"x-turnguard-label": "billing"}, {"x-turnguard-label": "search"}):
        page = visit(proxy)
        expect(page.locator("#open td.who")).to_have_count(2)
        link(page, "billing").click()
        expect(page.locator("#open td.who")).to_have_text(["billing"])
        page.locator("#open td.time a").click()
        link(page, "All turns").click()
        expect(page.locator("nav.chosen a")).to_have_text(["label: billing ✕"])
        expect(page.locator("#open td.who")).to_have_text(["billing"])
        expect(visit(proxy, "/_turnguard/?outcome=lost").locator("#open")).to_have_count(0)


def test_filters_are_named_in_the_pages_own_words(busy_proxy, visit):
    page = visit(busy_proxy, "/_turnguard/?problems=true&outcome=lost&cause=scaffolding_leak&would=drop&trace_id=ab")
    expect(page.locator("nav.chosen a")).to_have_text(
        [
            "only problems ✕",
            "only lost ✕",
            "The model wrote a call as text ✕",
            "guarding would have kept back a broken call in the turn ✕",
            "trace: ab ✕",
        ]
    )


def test_a_session_is_found_while_its_only_turn_is_open(start_proxy, upstream, visit):
    proxy = start_proxy()
    with open_turns(proxy, upstream, {"session-id": "s-1"}, {"session-id": "s-2"}):
        page = visit(proxy)
        search(page, "s-1")
        expect(page.locator("#open tbody tr")).to_have_count(1)


def test_the_focus_stays_on_its_link_through_an_update(busy_proxy, upstream, visit):
    page = visit(busy_proxy)
    chosen = page.locator(f"#{rows(page).nth(30).get_attribute('id')} td.model a")
    chosen.focus()
    top = chosen.bounding_box()["y"]
    upstream.will_send(whole(say()))
    busy_proxy.turn(stream=False)
    expect(page.locator(".tile strong").first).to_have_text("501", **SOON)
    expect(chosen).to_be_focused()
    assert chosen.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_a_focused_link_that_an_update_would_remove_stays_and_the_page_says_so(busy_proxy, upstream, visit):
    page = visit(busy_proxy)
    oldest = page.locator(f"#{rows(page).last.get_attribute('id')} td.time a")
    oldest.focus()
    upstream.will_send(whole(say()))
    busy_proxy.turn(stream=False)
    expect(page.get_by_text("kept as it is while you read it")).to_be_visible(**SOON)
    expect(oldest).to_be_focused()
    oldest.blur()
    expect(page.locator(".tile strong").first).to_have_text("501", **SOON)


def test_updates_can_be_paused(busy_proxy, upstream, visit):
    page = visit(busy_proxy)
    page.clock.install()
    page.reload()
    page.get_by_role("button", name="Pause").click()
    page.evaluate("() => { const real = fetch; window.fetches = 0; fetch = (...all) => (fetches++, real(...all)); }")
    upstream.will_send(whole(say()))
    busy_proxy.turn(stream=False)
    page.clock.run_for(10_000)
    assert page.evaluate("fetches") == 0
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".tile strong").first).to_have_text("501", **SOON)


def test_a_reader_far_down_the_page_sees_that_it_is_stale(busy_proxy, visit):
    page = visit(busy_proxy)
    rows(page).last.scroll_into_view_if_needed()
    busy_proxy.kill()
    expect(page.get_by_text("this page is stale")).to_be_in_viewport(**SOON)
    keep(page, "stale")


def test_the_list_is_in_the_order_of_the_times_that_it_shows_and_calls_a_leak_a_leak(proxy_with, visit):
    short = Record(time="2999-01-01T10:05:00.000Z", finish_reason="stop")
    long = Record(
        time="2999-01-01T10:00:00.000Z",
        duration_ms=600_000,
        finish_reason="scaffolding_leak",
        error_code="server_error",
    )
    page = visit(proxy_with(short, long))
    expect(page.locator("#turns th").first).to_have_text("Ended (UTC)")
    expect(page.locator("td.time")).to_have_text(["2999-01-01 10:10:00", "2999-01-01 10:05:00"])
    expect(page.locator("td.what").first).to_have_text("the model wrote a call as text")


def test_advice_gives_a_setting_that_can_be_pasted(proxy_with, visit):
    turn = Record(finish_reason="stalled", retried=["stalled"], not_retried="budget")
    page = visit(proxy_with(turn), f"/_turnguard/turn?id={turn.id}")
    expect(page.locator("code")).to_have_text(["TURNGUARD_IDLE_SECONDS=1200", "TURNGUARD_MAX_RETRIES=2"])


SPILLING = """() => [...document.querySelectorAll("body, body *:not(input)")]
    .filter((each) => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.outerHTML.slice(0, 80))"""


def test_nothing_spills_from_a_window_of_320_pixels(proxy_with, visit):
    long = dict.fromkeys(("label", "model", "client", "session"), "w" * 200)
    turns = [Record(**turn) for turn in SAMPLE_TURNS * 60]
    turns.append(Record(**long, finish_reason="stalled", mode="observe", would=["retry"], dropped_calls=["w" * 200]))
    proxy = proxy_with(*turns)
    for name, path in [("overview", ""), ("filtered", f"?label={long['label']}"), ("turn", f"turn?id={turns[-1].id}")]:
        page = visit(proxy, f"/_turnguard/{path}", viewport={"width": 320, "height": 1900})
        keep(page, f"narrow-{name}")
        assert page.evaluate(SPILLING) == []


def test_the_cost_of_recovering_follows_the_filters(busy_proxy, visit):
    page = visit(busy_proxy)
    expect(page.locator("#cost")).to_contain_text(
        "saved 40 turns, and cost 178.0 s, 184,000 input tokens and 10,240 output tokens; 20 attempts reported no usage"
    )
    page.locator(".tile.saved").click()
    expect(page.locator("#cost")).to_contain_text("saved 40 turns, and cost 78.0 s; 20 attempts reported no usage")
    expect(visit(busy_proxy, "/_turnguard/?label=support-bot").locator("#cost")).to_have_count(0)


def test_the_failing_upstream_is_named_and_leads_to_its_turns(busy_proxy, visit):
    page = visit(busy_proxy)
    row = page.locator("#by-upstream tr", has_text="llm.internal:8080")
    expect(row.locator(".count")).to_have_text(["20", "40", "240"])
    row.get_by_role("link", name="40", exact=True).click()
    expect(page.locator("#turns td.who")).to_have_text(["support-bot"] * 40)


def test_drills_are_set_apart_and_get_no_advice(proxy_with, visit):
    drill = Record(finish_reason="upstream_error", status=503, injected="outage", extra_ms=900)
    page = visit(proxy_with(drill, Record(finish_reason="stop")))
    expect(page.locator(".tile.failed strong")).to_have_text("0")
    expect(page.locator("#causes")).to_contain_text("None of these turns had a problem")
    expect(page.locator("#cost")).to_have_count(0)
    link(page, "1 drill").click()
    expect(rows(page)).to_contain_text(["drill: outage"])
    expect(page.locator("main")).not_to_contain_text("provider")
    keep(page, "drills", full_page=True)
    page.locator("td.time a").click()
    expect(page.locator("main")).to_contain_text("injected as a drill")
    expect(page.locator("main")).not_to_contain_text("provider")


def test_a_leak_that_was_retried_is_said_to_have_been_delivered(proxy_with, visit):
    turn = Record(finish_reason="tool_calls", retried=["scaffolding_leak"], leaked_calls=["deploy"])
    page = visit(proxy_with(turn), f"/_turnguard/turn?id={turn.id}")
    expect(page.locator("li").last).to_contain_text("the call was delivered")


def test_what_was_tried_in_vain_is_told(proxy_with, visit):
    resumed = Record(finish_reason="stream_cut", failed_resumes=1)
    searched = Record(finish_reason="upstream_error", status=400, simplified_in_vain=["respell", "quote_calls"])
    page = visit(proxy_with(resumed, searched))
    expect(page.locator("td.what")).to_contain_text(["failed to resume the answer"])
    search(page, searched.id)
    expect(page.locator("li").first).to_contain_text("did not help, and none is in effect")


def test_may_drop_is_given_ready_to_paste(proxy_with, visit):
    turns = [Record(finish_reason="upstream_error", status=400, may_drop=[name]) for name in ("metadata", "<b> c")]
    page = visit(proxy_with(*turns))
    expect(page.locator("#causes code")).to_have_text("TURNGUARD_MAY_DROP='<b> c,metadata'")
    search(page, turns[0].id)
    expect(page.locator("code")).to_have_text("TURNGUARD_MAY_DROP=metadata")


@pytest.mark.parametrize(("period", "days"), [("day", 1), ("week", 7), ("month", 30)])
def test_a_period_is_whole_and_says_when_it_starts(proxy_with, visit, period, days):
    oldest = Record(time=timestamp(datetime.now(UTC) - timedelta(days, minutes=-2)), finish_reason="stop")
    page = visit(proxy_with(oldest, retention_days=0), f"/_turnguard/?period={period}")
    expect(rows(page)).to_have_count(1)
    expect(page.locator("#since")).to_have_text(re.compile(r"since \d\d \w+ \d\d:00 UTC"))


def test_a_tools_lost_calls_and_a_first_attempt_are_found(proxy_with, visit):
    leak = Record(finish_reason="scaffolding_leak", leaked_calls=["edit"], earlier_request_ids=["req_first"])
    page = visit(proxy_with(leak, Record(finish_reason="stream_cut", dropped_calls=["deploy"])))
    link(page, "deploy").click()
    expect(page.locator("td.what")).to_have_text([re.compile("lost: deploy")])
    search(page, "edit")
    expect(page.locator("td.what")).to_have_text([re.compile("lost: edit")])
    search(page, "req_first")
    expect(page.locator("dl")).to_contain_text(leak.id)


@pytest.mark.parametrize("what", [".tile.lost", ".tile >> nth=0", "#causes a >> nth=0", ".plot a[href] >> nth=3"])
def test_the_turns_that_a_click_chooses_are_in_view(busy_proxy, visit, what):
    page = visit(busy_proxy, viewport={"width": 1200, "height": 650})
    page.locator(what).click()
    expect(rows(page).first).to_be_in_viewport()


def test_the_keyboard_reaches_the_first_turn_in_four_tabs_even_across_an_update(busy_proxy, upstream, visit):
    page = visit(busy_proxy)
    page.keyboard.press("Tab")
    expect(link(page, "Skip to the turns")).to_be_in_viewport()
    page.keyboard.press("Enter")
    upstream.will_send(whole(say()))
    busy_proxy.turn(stream=False)
    expect(page.locator(".tile strong").first).to_have_text("501", **SOON)
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.locator("#turns td.time a").first).to_be_focused()


def test_open_turns_are_at_the_top_and_do_not_move_what_is_being_read(busy_proxy, upstream, visit):
    reader = visit(busy_proxy)
    row = rows(reader).nth(30)
    row.scroll_into_view_if_needed()
    top = row.bounding_box()["y"]
    with open_turns(busy_proxy, upstream, {}):
        expect(reader.locator("#open")).to_have_count(1, **SOON)
        assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
        page = visit(busy_proxy, viewport={"width": 1200, "height": 650})
        expect(page.locator("#open tbody tr")).to_be_in_viewport()
        keep(page, "open-on-top")


BROKEN_WORDS = """(cells) => cells.flatMap((cell) => {
    const broken = [], texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
})"""


@pytest.mark.parametrize("width", [390, 760, 1000])
def test_rows_are_in_plain_and_unbroken_words(proxy_with, visit, width):
    turn = Record(
        finish_reason="scaffolding_leak",
        retried=["scaffolding_leak", "stream_cut"],
        not_retried="budget",
        repairs={"orphan_call": 2},
        model="gpt-5.4-mini",
        client="AsyncAzureOpenAI/Python 2.31.0",
    )
    page = visit(proxy_with(turn), viewport={"width": width, "height": 900})
    keep(page, f"row-{width}", full_page=True)
    expect(rows(page)).to_contain_text("gave up because it had no retries left")
    expect(rows(page)).not_to_contain_text("_")
    assert page.locator("td").evaluate_all(BROKEN_WORDS) == []
    assert page.evaluate(SPILLING) == []


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_an_observed_leak_counts_every_call_however_it_was_split(start_proxy, upstream, visit, piece):
    proxy = start_proxy(mode="observe")
    leak = "\n".join([LEAK, LEAK.replace("save_note", "deploy"), LEAK])
    upstream.will_send(paced(stream(think(), say(leak), piece=piece)) if piece == 7 else stream(say(leak), piece=piece))
    proxy.turn()
    page = visit(proxy)
    expect(page.locator("#by-tool td")).to_have_text(["save_note", "2", "2", "deploy", "1", "1"])


def test_a_wait_shows_a_rising_figure_and_each_cause(start_proxy, upstream, visit):
    proxy = start_proxy()
    upstream.will_send(plain(b"{}", 429, [("retry-after-ms", "10")]), plain(b"{}", 503, [("retry-after", "40")]))
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.turn)
        try:
            what = visit(proxy).locator("#open td.what")
            expect(what).to_contain_text(re.compile(r"rate limit.*\(429\), then .* \(503\)"), **SOON)
            first = float(re.search(r"waited (\S+) s", what.inner_text())[1])
            expect(what).not_to_contain_text(f"waited {first} s", **SOON)
            assert float(re.search(r"waited (\S+) s", what.inner_text())[1]) > first
        finally:
            proxy.kill()
