import json

import pytest

from proxy.repair.pending import PendingRequest
from proxy.wire.request import Request
from tests.support.script import ask, custom_call, cut_call


def pending_of(**fields):
    return PendingRequest(Request(json.dumps(fields).encode()))


@pytest.mark.parametrize(("given", "before"), [({"input": [ask()]}, 1), ({"input": "Go."}, 1), ({}, 0)])
def test_the_model_is_told_behind_whatever_input_there_is(given, before):
    pending, cut = pending_of(type="response.create", stream_id="a", **given), cut_call(namespace="notes")
    assert pending.tell_of_cut(cut)
    sent = json.loads(pending.body)
    *history, emptied, told = sent.pop("input")
    assert (len(history), sent, pending.repairs) == (before, {"type": "response.create", "stream_id": "a"}, {})
    assert emptied == {name: cut[name] for name in ("type", "call_id", "name", "namespace")} | {"arguments": "{}"}
    assert (told["type"], told["call_id"], "limit" in told["output"]) == ("function_call_output", cut["call_id"], True)


def test_a_custom_call_is_emptied_too():
    pending = pending_of()
    pending.tell_of_cut(custom_call("half a pat"))
    emptied, told = json.loads(pending.body)["input"]
    assert (emptied["input"], told["type"]) == ("", "custom_tool_call_output")


@pytest.mark.parametrize("call", [cut_call(call_id=None), cut_call(name=""), cut_call(type="shell_call")])
def test_a_call_that_cannot_stand_in_a_history_is_not_told_of(call):
    pending = pending_of(input="Go.")
    assert (pending.tell_of_cut(call), pending.changed) == (False, False)
