import pytest

from proxy.capture.diff import differences
from proxy.capture.explain import explain
from tests.capture.conftest import refusal
from tests.support.script import ask, call, error_event, request, result, say, stream, unfinished


def told(capturing, *replies, **options):
    capturing.turn(*replies, **options)
    return explain(capturing.folder, capturing.record.id)[1:]


def test_each_change_and_each_error_is_told(capturing):
    made = call()
    paired = request(ask(), made, result(made), top_p=1)
    sent = [None, None, paired, {name: value for name, value in paired.items() if name != "top_p"}]
    replies = [refusal("No output."), refusal("No output."), refusal("No top_p."), stream(say())]
    lines = told(capturing, *replies, request=request(ask(), made, top_p=1), sent=sent)
    assert lines.pop(3).startswith('  + input[2]: {"type":"function_call_output"')
    assert lines == [
        "Requests 1 to 2, as the client sent it",
        "  Upstream answered 400: No output. (invalid_request_error)",
        "Request 3, changed from the client's:",
        "  Upstream answered 400: No top_p. (invalid_request_error)",
        "Request 4, changed from the one before:",
        "  - top_p: 1",
    ]


@pytest.mark.parametrize(
    ("reply", "line"),
    [
        ([*unfinished(say()), error_event("server_error", "Oops.")], "Upstream failed: Oops. (server_error)"),
        (unfinished(say()), "It broke off: the line went dead"),
        ((502, b"<h1>Bad\n gateway</h1>"), "Upstream answered 502: <h1>Bad gateway</h1>"),
    ],
)
def test_any_kind_of_failure_is_told(capturing, reply, line):
    assert told(capturing, reply)[1] == f"  {line}"


def test_nothing_can_act_on_a_terminal(capturing):
    nasty = "\x1b[2J\x9b\n\u202e"
    lines = told(capturing, refusal(nasty), sent=[request(**{nasty: nasty})])
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)


def test_a_long_value_is_shown_where_it_differs():
    old, new = ({"input": [{"text": "a" * 900 + word + "z" * 900}]} for word in ("OLD", "NEW"))
    removed, added = differences(old, new)
    assert removed.startswith(f"- input[0].text: …{'a' * 30}OLD")
    assert added.endswith("z… (1,805 characters)")


def test_a_turn_with_no_capture_has_no_lines(tmp_path):
    assert explain(tmp_path, "turn_1") == []


def test_a_damaged_capture_is_named(tmp_path):
    (tmp_path / "turn_1.har").write_text("{")
    assert "turn_1.har cannot be read" in explain(tmp_path, "turn_1")[0]
