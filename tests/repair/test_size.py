"""A repair peaks below four times its body, and a turn keeps little more than the body that it sends."""

import gc
import json
import tracemalloc

import pytest

from proxy.repair.pending import PendingRequest
from proxy.wire.errors import ApiError
from proxy.wire.request import Request
from tests.repair.healing import NOT_AN_IMAGE, PNG_BYTES, image, quoted, too_long, words
from tests.support.script import ask, call, request, result

SIZE = 2_000_000
PAGE = "a" * 9_999 + "😀"
BOOK = PAGE * (4 * SIZE // len(PAGE))
ORPHAN, C = call(), call()


def pairs(count, output):
    calls = (
        {"type": "function_call", "call_id": f"call_{n:019d}", "name": "f", "arguments": "{}"} for n in range(count)
    )
    return [item for each in calls for item in (each, result(each, output))]


def tiny_messages(**fields):
    return [{"role": "user", "content": "a" * 60, **fields}] * (SIZE // 100)


def body_of(history):
    return json.dumps(request() | {"input": history}, ensure_ascii=False, separators=(",", ":")).encode()


def measured(history, work):
    """The peak, and what is left once only the pending is held, as multiples of the body. Both count the body."""
    source = body_of(history)
    gc.collect()
    tracemalloc.start()
    try:
        pending = PendingRequest(Request(bytearray(source)))
        work(pending)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return pending, peak / len(source), kept / len(source)


def refused(message):
    return lambda pending: pending.heal(ApiError.from_http(400, message.encode()))


def simplified(pending):
    pending.simplify(ApiError.from_http(400, b"Invalid input"))
    pending.accepted()


def searched(pending):
    error = ApiError.from_http(400, b"Invalid input")
    while pending.simplify(error):
        pass


REPAIRS = {
    "tiny items": (lambda: [*pairs(SIZE // 200, "a" * 25), ORPHAN], None),
    "tiny items that all change": (lambda: tiny_messages(status=1), refused("Unknown parameter: 'input[0].status'")),
    "emoji": (lambda: [*pairs(SIZE // len(PAGE), PAGE), ORPHAN], None),
    "one long output": (lambda: [*pairs(1, BOOK), ORPHAN], None),
    "one long output that is quoted": (lambda: [result(C, BOOK)], None),
    "one long output that is cut": (lambda: pairs(1, BOOK), refused(too_long("input[1].output", 99_999))),
    "a long result that is quoted as JSON": (lambda: [result(C, [{"stdout": BOOK}])], None),
    "long arguments": (lambda: [call(f'"{BOOK}"')], None),
    "a long string as input": (lambda: BOOK, simplified),
    "tiny items that are respelled": (lambda: tiny_messages(type="message", id=None), simplified),
    "one long output that is respelled": (lambda: pairs(1, [words(BOOK)]), simplified),
    "a whole search": (lambda: [ask(), *pairs(SIZE // len(PAGE), [words(PAGE)])], searched),
    "a long image": (lambda: [ask([image(PNG_BYTES * 99_999), image(b"?")]), ask()], refused(NOT_AN_IMAGE)),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_a_repair_peaks_below_four_times_its_body_and_lets_the_original_go(name):
    make, work = REPAIRS[name]
    pending, peak, kept = measured(make(), work or bool)
    assert pending.changed
    assert peak < 4
    assert kept < 1.3


def test_a_healthy_turn_keeps_only_its_body():
    pending, peak, kept = measured(pairs(SIZE // 200, "a"), bool)
    assert not pending.changed
    assert peak < 4
    assert kept < 1.05


def test_long_text_comes_through_a_quote_whole():
    text = '"\\\n😀é' * 99_999
    history = [
        result(call(), [{"stdout": text}]),
        call(text, call_id="c"),
        {"type": "function_call_output", "call_id": "c"},
    ]
    pending = PendingRequest(Request(json.dumps(request(*history, tools=[])).encode()), tools_as_text=True)
    output, made, _ = map(quoted, json.loads(pending.body)["input"])
    assert json.loads(output) == {"stdout": text}
    assert made == text
