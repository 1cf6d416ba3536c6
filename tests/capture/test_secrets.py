"""Every secret here has `hidden` in it."""

import html
import json
from urllib.parse import quote

import pytest

from tests.capture.conftest import entries_of, refusal
from tests.support import script
from tests.support.promises import Seen
from tests.support.script import call, real_turn, request, say, stream

KEY = "sk-a/b+c&hidden-0123456789-hidden"
BEARER = [("authorization", f"Bearer {KEY}")]
MCP = {
    "type": "mcp",
    "server_url": "https://mail.example/s/hidden0123456789abcdef/mcp?sig=hidden-sig",
    "authorization": "hidden-token",
    "headers": {"X-Team": "hidden-team-1", "X-Key": "hidden"},
}
POLICY = {"type": "allowlist", "domain_secrets": [{"domain": "a.example", "name": "PASS", "value": "hiddenpass"}]}
SHELL = {"type": "shell", "environment": {"type": "container_auto", "network_policy": POLICY}}


def reply_in(path):
    return entries_of(path)[1]["response"]["content"]["text"]


def sent_in(path):
    return json.loads(entries_of(path)[1]["request"]["postData"]["text"])


@pytest.mark.parametrize(
    ("source", "echo"),
    [
        ({"headers": BEARER}, KEY),
        ({"headers": [("x-pass", "hidden-1")]}, "hidden-1"),
        ({"headers": [("cookie", "a=1; id=hidden")]}, "hidden"),
        ({"headers": [("sec-websocket-protocol", "realtime, openai-insecure-api-key.hidden-2")]}, "hidden-2"),
        ({"query": "api-version=1&key=hidden%2F3"}, "hidden/3"),
        ({}, "hidden-in-upstream"),
        ({"request": request(tools=[MCP])}, "hidden-token hidden-team-1 hidden-sig hidden0123456789abcdef"),
        ({"request": request(tools=[SHELL])}, "hiddenpass"),
        ({"request": request({"type": "additional_tools", "tools": [MCP]})}, "hidden-token"),
        ({"sent": [request(tools=[MCP])]}, "hidden-token"),
        ({"request": request(api_key="hidden-4", aws_secret_access_key="hidden-5")}, "hidden-4 hidden-5"),
        ({"request": request(extra_headers={"Authorization": "Bearer hidden-6"})}, "hidden-6"),
    ],
)
def test_a_secret_is_blanked_where_it_came_from_and_where_it_is_echoed(capturing, source, echo):
    path = capturing.turn(refusal(f"Wrong: {echo}."), **source)
    assert "hidden" not in path.read_text()
    assert json.loads(reply_in(path))["error"]["message"].startswith("Wrong: [blanked]")


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"error": KEY}).replace("/", "\\/").replace("&", "\\u0026"),
        json.dumps({"error": json.dumps({"raw": KEY}).replace("/", "\\/").replace("-", "\\u002D")}),
        json.dumps({KEY: 1}),
        f'{{"error": "{KEY}", "error": "again"}}',
        f'{{"error": "{KEY[:20]}',
        f"<p>{html.escape(KEY)}</p>",
        f"no route for {quote(KEY, safe='')}",
        f": {KEY}\ndata: {{}}\n\n",
    ],
)
def test_an_echo_is_blanked_however_it_is_spelled(capturing, body):
    assert "hidden" not in capturing.turn((502, body.encode()), headers=BEARER).read_text()


@pytest.mark.parametrize("on_socket", [False, True])
@pytest.mark.parametrize("secret", [KEY, "https://a.example/x?hidden=1"])
def test_a_secret_that_is_split_between_deltas_is_blanked(capturing, secret, on_socket):
    events = stream(say(f"It is {secret} now"), call(json.dumps({"key": secret})), piece=3)
    events = [event | {"logprobs": [{"token": event["delta"]}]} if "delta" in event else event for event in events]
    kept = Seen(reply_in(capturing.turn(events, headers=BEARER, on_socket=on_socket)).encode()).events
    text = "".join(event.get("delta", "") for event in kept)
    tokens = "".join(each["token"] for event in kept for each in event.get("logprobs", []))
    assert "[blanked] now" in text
    assert "hidden" not in text + tokens + json.dumps(kept)
    assert len(kept) == len(events)


def test_the_query_and_the_password_of_any_url_are_blanked(capturing):
    asked = script.ask('See (https://a.example/x?s=hidden&t=hidden) and "postgres://me:hidden@db/x". Why? Now.')
    kept = json.dumps(sent_in(capturing.turn(refusal("No."), request=request(asked))))
    assert 'See (https://a.example/x?[blanked]) and \\"postgres://[blanked]@db/x\\". Why? Now.' in kept


def test_a_tool_that_only_the_reply_shows_is_blanked(capturing):
    assert "hidden" not in capturing.turn(stream(say(), tools=[MCP])).read_text()


def test_a_body_that_cannot_be_searched_is_left_out(capturing):
    deltas = b'{"delta": "sk-a/b+c&"}\n{"delta": "hidden"}\n'
    path = capturing.turn((200, deltas), request=json.dumps(request(tools=[MCP])).encode()[:-1], headers=BEARER)
    assert "hidden" not in path.read_text()


def test_what_is_no_secret_keeps_its_bytes(capturing):
    schema = {"type": "object", "properties": {"headers": {"type": "string"}, "authorization": {"type": "string"}}}
    body = request(script.ask("The latest Customer news"), tools=[{"type": "function", "parameters": schema}])
    events = stream(*real_turn())
    path = capturing.turn(events, request=body, headers=[("api-key", "test"), ("x-title", "Customer Care")])
    assert entries_of(path)[0]["request"]["postData"]["text"] == json.dumps(body)
    assert reply_in(path) == script.sse(events).decode()


def test_only_listed_headers_are_kept(capturing):
    _, entry = entries_of(capturing.turn(refusal("No."), headers=[("user-agent", "a/1"), ("x-other", "b")]))
    assert entry["request"]["headers"] == [{"name": "user-agent", "value": "a/1"}]
    assert entry["response"]["headers"] == [{"name": "x-request-id", "value": "req_1"}]


def test_a_tools_header_is_blanked_however_short_it_is(capturing):
    tool = {"type": "mcp", "server_label": "mail", "headers": {"X-Pin": "123"}}
    (kept,) = sent_in(capturing.turn(refusal("No."), request=request(tools=[tool])))["tools"]
    assert kept == tool | {"headers": {"X-Pin": "[blanked]"}}


def test_the_logprobs_of_a_text_do_not_spell_its_secret(capturing):
    part = {"type": "output_text", "text": KEY, "logprobs": [{"token": "sk-a/b+c&"}, {"token": "hidden"}]}
    body = json.dumps(script.whole(say() | {"content": [part]})).encode()
    assert "hidden" not in capturing.turn((200, body), headers=BEARER).read_text()
