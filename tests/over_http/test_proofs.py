"""A model and an upstream that do not cooperate, through real sockets."""

from tests.support.script import TEXT, TOOLS, ask, call, cut_call, error_body, real_turn, result, say, stream, think
from tests.support.upstream import plain
from tests.turn.test_resuming import START, answer, cut_after_the_start

DEVELOPER = {"type": "message", "role": "developer", "content": "Never deploy."}


def a_session():
    *items, made = real_turn()[:3]
    return [DEVELOPER, ask(), *items, made, result(made)]


def test_a_lost_call_does_not_become_a_success(proxy, upstream):
    upstream.will_send(stream(think(), cut_call(), cut_by="max_output_tokens"), stream(say("I saved the whole list.")))
    reply = proxy.turn()
    assert reply.response["status"] == "failed"
    assert reply.text == ""
    assert reply.record["dropped_calls"] == ["save_note"]


def test_chance_errors_do_not_wear_a_session_down(proxy, upstream):
    history = a_session()
    for words in ("The model produced invalid content.", "Template error in messages."):
        upstream.will_send(plain(error_body(words), 500), stream(say()))
        history.append(ask("Go on."))
        proxy.turn(*history)
        assert [received.json["input"] for received in upstream.received[-2:]] == [history] * 2


def test_an_imitated_quote_is_not_delivered(start_proxy, upstream):
    upstream.answer = lambda received: stream(say(received.json["input"][-2]["content"]), model="local")
    reply = start_proxy(tools_as_text=True).turn(*a_session(), tools=[], model="local")
    assert reply.response["status"] == "failed"
    assert b"Earlier call" not in reply.bytes


def test_a_turn_with_a_hosted_mcp_tool_is_sent_once_after_a_500(proxy, upstream):
    upstream.answer = lambda received: plain(error_body("Template error in messages."), 500)
    proxy.turn(*a_session(), tools=[*TOOLS, {"type": "mcp", "server_label": "mail"}])
    assert len(upstream.received) == 1


def test_a_tool_that_only_the_chain_declares_is_called_at_once(proxy, upstream):
    loaded = {"type": "additional_tools", "tools": [{"type": "function", "name": "send_invoice"}]}
    upstream.will_send(stream(say()), stream(made := call(name="send_invoice")))
    parent = proxy.turn(loaded, ask()).response["id"]
    assert proxy.turn(previous_response_id=parent).calls == [made]
    assert len(upstream.received) == 2


def test_a_call_that_the_completed_response_lists_whole_is_delivered(proxy, upstream):
    events = stream(think(), made := call())
    upstream.will_send([event for event in events if not event["type"].endswith(".done")])
    assert proxy.turn().calls == [made]


def test_half_an_answer_and_a_full_stop_is_no_whole_answer(proxy, upstream):
    upstream.will_send(cut_after_the_start(), stream(answer(f"{START}.")))
    assert proxy.turn().response["status"] == "failed"


def test_a_request_that_always_fails_is_waited_for_once(start_proxy, upstream):
    def answer_all_but_one(received):
        return plain(error_body("Oops.", "server_error"), 500) if b"poison" in received.body else stream(say())

    proxy = start_proxy(max_wait_seconds=0.5)
    upstream.answer = answer_all_but_one
    proxy.turn(ask("poison"))
    assert proxy.turn().text == TEXT
    assert proxy.record_of(proxy.turn(ask("poison")))["upstream_requests"] == 1
